"""The packages as a user gets them: installed outside the checkout, and started among someone else's code."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import servers

ROOT = Path(__file__).parents[2]
UV = os.environ.get("UV") or shutil.which("uv")

pytestmark = pytest.mark.skipif(
    not (UV and os.environ.get("CI")), reason="installs packages with uv, which needs a network; set CI=1 to run it"
)

CALLER = """
import importlib.util, sys
import numpy as np
from labelfield_client import Client

assert not importlib.util.find_spec("numba")
costs = np.zeros((20, 20, 2))
costs[:, :10, 1] = costs[:, 10:, 0] = 1
model = {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts"}}
client = Client(sys.argv[1])
for result in client.solve(model), client.submit(model).wait(60):
    assert result.energy == 20 and (result.labeling == costs.argmin(-1)).all()
"""


def installed(source, project, folder):
    """The scripts folder of a new environment that holds one project, from a wheel or from the last commit."""
    if source == "wheel":
        subprocess.run([UV, "build", "-q", ROOT / project, "-o", folder / "dist"], check=True)
        (package,) = (folder / "dist").glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}" + (project and f"#subdirectory={project}")
    subprocess.run([UV, "venv", "-q", folder / "env"], check=True)
    subprocess.run([UV, "pip", "install", "-q", "-p", folder / "env", package], cwd=folder, check=True)
    return folder / "env" / ("Scripts" if os.name == "nt" else "bin")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_service_answers_the_installed_client(source, tmp_path, monkeypatch):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    service, client = installed(source, "", tmp_path / "service"), installed(source, "client", tmp_path / "client")
    for package in ("app", "solvers"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise SystemExit('Imported from the working directory.')")
    monkeypatch.chdir(tmp_path)
    # Compiling in the test process sets this, and the service must not depend on it.
    monkeypatch.delenv("PYTHONSAFEPATH", raising=False)
    monkeypatch.setattr(servers, "LABELFIELD", str(service / "labelfield"))

    with servers.running_server(tmp_path / "data") as server, server.client() as http:
        subprocess.run([client / "python", "-c", CALLER, server.url], check=True)
        # The command line uses the client's code, which the service's package must bring along.
        remote = [service / "labelfield", "solve", "-", "--url", server.url]
        subprocess.run(remote, input=b"MARKOV 1 2 0", check=True, capture_output=True)
        for page in ("/", "/docs"):
            files = re.findall(r'(?:src|href)="([^"#]+\.\w+)"', http.get(page).raise_for_status().text)
            assert len(files) >= 3
            assert all(not file.startswith("http") and http.get(file).is_success for file in files)
        assert all(http.get(f"/playground/{file.name}").is_success for file in (ROOT / "app/web/playground").iterdir())

    ring = b"MARKOV 3  2 2 2  3  2 0 1  2 1 2  2 2 0  4 1 1 1 2  4 1 1 1 2  4 1 1 1 2"
    solved = subprocess.check_output([service / "labelfield", "solve", "-", "-s", "exact", "-f", "uai"], input=ring)
    assert solved.split() == b"MPE 3 1 1 1".split()
