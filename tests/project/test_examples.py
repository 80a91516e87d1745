"""Each example runs as a user would run it, and makes its data better."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


def run_example(name, server, *words):
    command, environment = (
        [sys.executable, EXAMPLES / f"{name}.py", *words],
        os.environ | {"LABELFIELD_URL": server.url},
    )
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize("name", sorted({path.stem for path in EXAMPLES.glob("*.py")} - {"gallery"}))
def test_an_example_removes_most_of_the_errors(server, name):
    printed = run_example(name, server)
    before, after = map(float, re.search(r"([\d.]+)%? before, ([\d.]+)%? after", printed).groups())
    assert after < before / 3
    for confidence, right in re.findall(r"confidence ([\d.]+)%, right ([\d.]+)%", printed):
        assert float(confidence) == pytest.approx(float(right), abs=5)


def test_the_gallery_draws_a_picture(server, tmp_path):
    run_example("gallery", server, tmp_path / "gallery.png")
    assert (tmp_path / "gallery.png").read_bytes().startswith(b"\x89PNG")
