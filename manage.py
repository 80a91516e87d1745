"""Sets the project up in `.venv` and runs one of its tasks. Needs only Python 3.11 or later.

python3 manage.py serve [--port 8000]    start the service (any other `labelfield` command works too)
python3 manage.py test [pytest options]  run the tests
python3 manage.py lint                   run ruff and mypy
python3 manage.py bench [NAME ...]       run the benchmarks
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
# The optional dependencies that a command can use.
EXTRAS = {"refine": "nifti", "compare": "plot"}


def find_uv() -> str:
    """uv from the PATH, or else a private copy, installed on first use."""
    home = ROOT / ".uv"
    private = str(home / ("Scripts" if os.name == "nt" else "bin"))
    if not (shutil.which("uv") or shutil.which("uv", path=private)):
        print("Fetching uv, which installs the dependencies.", file=sys.stderr)
        # Debian's Python comes without `venv` support but often with pip, and most others with both.
        if subprocess.call([sys.executable, "-m", "venv", home]) == 0:
            subprocess.check_call([str(Path(private, "python")), "-m", "pip", "install", "--quiet", "uv"])
        else:
            subprocess.check_call(
                [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--target", home, "uv"]
            )
    return shutil.which("uv") or shutil.which("uv", path=private) or "uv"


def main() -> int:
    task, *options = sys.argv[1:] or ["--help"]
    if task in ("-h", "--help"):
        print(__doc__)
        return 0
    run = [find_uv(), "run", "--project", str(ROOT)]
    if task == "lint":
        checks = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"])
        return max(subprocess.call([*run, *check], cwd=ROOT) for check in checks)
    if task in ("test", "bench"):
        os.chdir(ROOT)
        # Many tests wait for a service or an outage, so three at a time pay even on two cores.
        test = [*run, "pytest", "--numprocesses", "3"]
        command = test if task == "test" else [*run, "--group", "bench", "python", "-m", "benchmarks"]
    else:
        extra = ["--extra", EXTRAS[task]] if task in EXTRAS else []
        command = [*run, "--no-dev", *extra, "labelfield", task]
    if os.name != "nt":
        os.execv(command[0], [*command, *options])
    return subprocess.call([*command, *options])


if __name__ == "__main__":
    sys.exit(main())
