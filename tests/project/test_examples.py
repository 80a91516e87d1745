"""Each example runs as a user would run it, and makes its data better."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.py"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_removes_most_of_the_errors(server, example):
    environment = os.environ | {"LABELFIELD_URL": server.url}
    printed = subprocess.check_output([sys.executable, example], env=environment, text=True)
    before, after = map(float, re.search(r"([\d.]+)%? before, ([\d.]+)%? after", printed).groups())
    assert after < before / 3
