"""Runs every request that README.md and docs/ show, and follows every link between them.

- A `json` block with a `model` is a request: to /v1/batch if it has `items`, to /v1/fit if it has `learn`, to
  /v1/energy if it has a `labeling`, and otherwise to /v1/solve.
- In a `sh` block, each `curl` of the local service is run, unless it needs a file, a variable or a placeholder.
- The `python` blocks of a page that imports the client are one script. A `py` block is a fragment, and is not run.
  A script that prints an error "before" and "after" must have removed most of it.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
ROUTES = {"items": "batch", "learn": "fit", "labeling": "energy"}
LOCAL_SERVICE = re.compile(r"(?:http://)?(?:localhost|127\.0\.0\.1):8000")
# To the end of the line, past quoted text and continued lines, and with any here-document.
CURL = re.compile(r"""^curl (?:'[^']*'|"[^"]*"|\\\n|[^'"\n<]|<(?!<))*(?:<<'?(\w+)'?\n(?s:.*?)\n\1$)?""", re.MULTILINE)
NEEDS_MORE = re.compile(r"@[\w./]|\$|/[{<]|/[A-Z_]+\b")
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
BEFORE_AND_AFTER = re.compile(r"([\d.]+)%? before, ([\d.]+)%? after")


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return list(map(textwrap.dedent, found))


def cases(find):
    return [
        pytest.param(case, id=f"{page.name}-{number}") for page in PAGES for number, case in enumerate(find(page), 1)
    ]


def requests(page):
    documents = [json.loads(block) for block in blocks(page, "json") if re.match(r'\{.*"model":', block, re.DOTALL)]
    return [document for document in documents if "model" in document]


def commands(page):
    found = [match[0] for block in blocks(page, "sh") for match in CURL.finditer(block)]
    return [command for command in found if LOCAL_SERVICE.search(command) and not NEEDS_MORE.search(command)]


def scripts(page):
    script = "\n".join(blocks(page, "python"))
    return [script] if "labelfield_client" in script else []


def anchors(page):
    """The names that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def checkout(tmp_path):
    """A folder with the sample files, as at the root of a checkout."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_somewhere(page):
    for path, anchor in LINK.findall(page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("document", cases(requests))
def test_json_requests(http, document):
    route = next((route for key, route in ROUTES.items() if key in document), "solve")
    response = http.post(f"/v1/{route}", json=document)
    assert response.is_success, response.text
    figure = "objective" if route == "fit" else "energy"
    assert all(result.get(figure) is not None for result in response.json().get("results", [response.json()]))


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("sh")), reason="needs curl and sh")
@pytest.mark.parametrize("command", cases(commands))
def test_curl_commands(server, tmp_path, command):
    # The status goes to stderr, where a pipe in the command cannot hide it.
    command = LOCAL_SERVICE.sub(server.url, command).replace("curl", "curl -s -w '%{stderr}%{http_code}'", 1)
    done = subprocess.run(["sh", "-c", command], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.startswith("20"), done.stdout


@pytest.mark.parametrize("script", cases(scripts))
def test_python_blocks(server, checkout, script):
    command, environment = [sys.executable, "-c", LOCAL_SERVICE.sub(server.url, script)], {"LABELFIELD_URL": server.url}
    done = subprocess.run(command, cwd=checkout, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for before, after in BEFORE_AND_AFTER.findall(done.stdout):
        assert float(after) < float(before) / 3


def test_the_pictures_can_be_drawn_again(server, checkout):
    pictures, drawn = ROOT / "docs/pictures", checkout / "drawn"
    drawn.mkdir()
    command, environment = [sys.executable, pictures / "draw.py", drawn], {"LABELFIELD_URL": server.url}
    subprocess.run(command, cwd=checkout, env=os.environ | environment, check=True)
    shown = {path.name for path in pictures.iterdir() if path.suffix in (".jpg", ".png")}
    assert {path.name for path in drawn.iterdir()} == shown
