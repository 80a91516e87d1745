"""`labelfield solve` and `labelfield compare`, in this process where that will do, and on a real terminal where not."""

import gzip
import json
import lzma
import math
import os
import re
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import pytest
from PIL import Image

from app.cli.main import main
from app.schemas.request import TEXTBOOK_MODEL
from tests.support.servers import LABELFIELD
from tests.support.workloads import endless, grid, grid_energy

UAI = b"MARKOV 2  2 3  1  2 0 1  6  1 2 3 4 9 6"
# Three sites on a cycle. ICM starts from (0, 0, 1), and ends above the optimum, (1, 1, 1) at energy 2.
TRIANGLE = {
    "unary": {"costs": [[0, 1], [0, 1], [3, 0]]},
    "graph": {"type": "edges", "edges": [[0, 1], [1, 2], [2, 0]], "weights": [9, 2, 2]},
    "pairwise": {"type": "potts"},
}


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=["here", "url"])
def where(request):
    return [] if request.param == "here" else ["--url", request.getfixturevalue("server").url]


@pytest.fixture
def run(capsys):
    def run(*words):
        return main(list(words)), *capsys.readouterr()

    return run


def saved(content, name="request.json"):
    Path(name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return name


def test_a_pipe_gets_json_and_options_override_the_request(run, where):
    file = saved({"model": TEXTBOOK_MODEL, "solver": "dp", "include": ["messages"], "stop": {"iterations": 50}})
    code, out, err = run("solve", file, "--include", "min_marginals", *where)
    result = json.loads(out)
    assert (code, err, result["labeling"], result["min_marginals"][0]) == (0, "", [1, 0, 0, 1], [15, 13])
    assert "messages" in result
    file = saved({"model": TRIANGLE, "solver": "dp", "stop": {"iterations": 50}})
    result = json.loads(run("solve", file, "-s", "icm:schedule=coding,tolerance=1", "--iterations", "0", *where)[1])
    assert (result["solver"], result["stopped"], result["labeling"]) == ("icm", "iterations", [0, 0, 1])


def test_a_gzipped_uai_file_finds_its_evidence(run, where):
    file = saved(gzip.compress(UAI), "model.uai.gz")
    assert run("solve", file, "-f", "uai", *where) == (0, "MPE\n2 1 1\n", "")
    saved(b"1 0 0", "model.uai.evid")
    _, out, err = run("solve", file, "-f", "uai", *where)
    assert out == "MPE\n2 0 2\n"
    assert "model.uai.evid" in err
    assert run("solve", file, "-f", "uai", "--no-evidence", *where)[1] == "MPE\n2 1 1\n"
    assert run("solve", file, "-f", "uai", "--evidence", saved(b"1 1 0", "other"), *where)[1] == "MPE\n2 1 0\n"


def test_scales_and_the_other_uai_formats(run):
    assert json.loads(run("solve", saved(UAI, "model.LG"))[1])["energy"] == -9
    assert json.loads(run("solve", "model.LG", "--scale", "costs")[1])["energy"] == 1
    task, *numbers = run("solve", saved(UAI, "model.uai"), "-f", "uai-mar")[1].split()
    assert (task, list(map(float, numbers))) == ("MAR", pytest.approx([2, 2, 0.24, 0.76, 3, 0.2, 0.44, 0.36]))
    assert run("solve", "model.uai", "-f", "uai-pr", "-o", "out") == (0, "", "")
    task, number = Path("out").read_text().split()
    assert (task, float(number)) == ("PR", pytest.approx(math.log10(25)))


@pytest.mark.parametrize("name", ["model.lg", "model.LG.xz"])
def test_a_file_of_logarithms_finds_evidence_named_after_its_stem(run, name):
    saved(b"1 0 0", "model.evid")
    result = json.loads(run("solve", saved(lzma.compress(UAI) if name.endswith("xz") else UAI, name))[1])
    assert (result["labeling"], result["energy"]) == ([0, 2], -3)


def test_a_request_names_the_pictures_beside_it_and_no_others(run, where):
    Path("job/masks").mkdir(parents=True)
    for name in ("job/masks/rough é.png", "outside.png"):
        Image.fromarray(np.eye(2, dtype=np.uint8)).save(name)

    def request(name):
        model = {"labels": 2, "unary": {"labeling": {"part": name}, "confidence": 0.9}}
        return saved({"model": model}, "job/request.json")

    assert json.loads(run("solve", request("masks/rough é.png"), *where)[1])["labeling"] == [[1, 0], [0, 1]]
    assert "no part named '../outside.png'" in run("solve", request("../outside.png"), *where)[2]
    assert "Nothing refers to" in run("solve", request("masks/rough é.png"), "--part", "x=outside.png", *where)[2]


def test_a_summary_counts_the_members_of_a_stack(run):
    file = saved({"model": {"stacked": True, "unary": {"probs": [[[0, 0]], [[0, 1]], [[1, 0]]]}}})
    assert "2 optimal, 1 infeasible" in run("solve", file, "-f", "summary")[1]


def test_parts_stand_for_arrays(run, where):
    np.save("costs.npy", grid()["unary"]["costs"])
    file = saved(gzip.compress(json.dumps({"model": grid() | {"unary": {"costs": {"part": "c"}}}}).encode()), "request")
    result = json.loads(run("solve", file, "--part", "c=costs.npy", "-s", "hcf", *where)[1])
    assert result["energy"] == pytest.approx(grid_energy(grid(), np.array(result["labeling"])))


def test_the_summary_shows_names_as_text(run):
    out = run("solve", saved({"model": TEXTBOOK_MODEL | {"labels": ["\x1b[2J", "ön"]}}), "-f", "summary")[1]
    assert re.search(r"status +optimal.*energy +13\n.*gap +0%", out, re.DOTALL)
    assert r"p=ön q=\x1b[2J" in out


MUST_DIFFER = {"type": "table", "costs": [["inf", 0], [0, "inf"]]}
FORBIDDEN = {"sites": 2, "labels": 1, "factors": [{"sites": [0, 1], "costs": [["inf"]]}]}


@pytest.mark.parametrize(
    ("content", "options", "code", "text"),
    [
        ({"model": FORBIDDEN}, ["-s", "dp"], 4, '"infeasible"'),
        ({"model": FORBIDDEN}, ["-s", "dp", "-f", "uai"], 4, "nothing to write"),
        ({"model": TRIANGLE | {"pairwise": MUST_DIFFER}}, ["-s", "icm"], 5, '"unknown"'),
        ({"model": TRIANGLE}, ["-s", "dp"], 3, "cycle"),
        ({"model": {"sites": 10**10, "labels": 1000}}, [], 3, "labelfield: "),
        ({"model": TRIANGLE}, ["-s", "icn"], 2, "'icn' is not one of"),
        ({"model": TRIANGLE, "stop": 3}, [], 2, "/stop"),
        ({"model": TRIANGLE}, ["--seconds", "nan"], 2, "/stop/seconds"),
        ({"model": TRIANGLE}, ["--scale", "costs"], 2, "go with a UAI file"),
        ({"model": TRIANGLE}, ["--part", "costs.npy"], 2, "NAME=FILE"),
        ({"model": TRIANGLE, "learn": []}, [], 2, "labelfield fit"),
        (TRIANGLE, [], 2, "must hold a request"),
        (b'{"model": {,}}', [], 2, "line 1 column 12"),
        (UAI[:-2], [], 2, "cut short"),
        (UAI, ["--evidence", "absent"], 2, "Cannot read absent"),
        (gzip.compress(UAI, mtime=0)[:-12], [], 2, "broken gzip"),
    ],
)
def test_exit_codes(run, where, content, options, code, text):
    found, out, err = run("solve", saved(content, "file"), *options, *where)
    assert found == code
    assert text in out + err


def test_a_service_that_is_down(run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        code, _, err = run("compare", saved(UAI, "file"), "--url", f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert code == 1
    assert "No answer from" in err


@pytest.mark.parametrize(("outage", "code"), [(3, 0), (1000, 1)])
def test_a_job_outlasts_an_outage_and_is_not_deleted_unread(run, server, monkeypatch, outage, code):
    send, failures = httpx.Client.send, iter(range(outage))

    def flaky(client, request, **options):
        if request.method == "GET" and next(failures, None) is not None:
            raise httpx.ConnectError("down")
        return send(client, request, **options)

    with monkeypatch.context() as patch:
        patch.setattr(httpx.Client, "send", flaky)
        patch.setattr(time, "sleep", lambda seconds: None)
        found, out, err = run("solve", saved(UAI, "file"), "-f", "uai", "--url", server.url)
    assert (found, out) == (code, "" if code else "MPE\n2 1 1\n")
    if code:
        assert httpx.get(server.url + re.search(r"left at (\S+)\.", err)[1]).is_success


def test_a_bad_output_is_refused_before_the_work(run):
    with pytest.raises(SystemExit, match="2"):
        run("solve", saved(endless()), "-o", "absent/result.json")


def test_compare_runs_every_solver_that_applies(run, where, http):
    fits = http.post("/v1/inspect", json={"model": TRIANGLE}).json()["solvers"]
    file = saved({"model": TRIANGLE, "initial": [1, 1, 1]})
    code, out, _ = run("compare", file, "-f", "json", *where)
    report = json.loads(out)
    runs = {run["solver"]: run for run in report["runs"]}
    assert code == 0
    assert runs.keys() == {fit["name"] for fit in fits if fit["applies"]}
    assert "cycle" in report["skipped"]["dp"]
    assert (report["runs"][0]["energy"], report["runs"][0]["gap"]) == (2, 0)
    assert (runs["icm"]["energy"], runs["icm"]["gap"]) == (3, pytest.approx(1 / 3))


def test_compare_prints_a_table_and_draws_the_traces(run):
    code, out, _ = run("compare", saved({"model": TRIANGLE}), "-s", "icm", "-s", "auto", "-s", "dp", "--plot", "a.svg")
    assert code == 0
    assert re.match(r"solver +energy +bound +gap +time +status\nauto +2 +2 +0% .*\nicm +3 +- +33.3% ", out)
    assert "dp was not run" in out
    assert all(f"<!-- {name} -->" in Path("a.svg").read_text() for name in ("icm", "auto", "best bound"))


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("command", [["solve"], ["compare", "-s", "icm:tolerance=0", "-s", "auto"]], ids=lambda c: c[0])
def test_a_terminal_shows_progress_and_ctrl_c_gives_the_best_so_far(where, command, http):
    jobs = http.get("/v1/jobs").json()["jobs"]
    ours, theirs = os.openpty()
    with subprocess.Popen([LABELFIELD, *command, saved(endless()), *where], stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while len(set(energies := re.findall(rb"\r[\d.]+ s +icm\S* +energy ([\d,.]+) ", shown))) < 2:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    last = os.read(ours, 1 << 16).decode().rpartition(" \r")[2]
    os.close(ours)
    assert "stopped: cancelled" in last
    assert "auto" not in last
    best = re.search(r"(?:energy|tolerance=0) +([\d,.]+)", last)[1]
    assert float(best.replace(",", "")) <= float(energies[-1].replace(b",", b""))
    assert len(http.get("/v1/jobs").json()["jobs"]) == len(jobs)


def test_stdin_with_a_byte_order_mark_and_an_ascii_stdout(server):
    request = json.dumps({"model": TEXTBOOK_MODEL | {"labels": ["off", "ön"]}}, ensure_ascii=False).encode("utf-8-sig")
    command, environment = (
        [LABELFIELD, "solve", "-", "-f", "summary", "--url", server.url],
        {"PYTHONIOENCODING": "ascii"},
    )
    assert rb"p=\xf6n q=off" in subprocess.check_output(command, input=request, env=os.environ | environment)


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", LABELFIELD, "--help"], capture_output=True, text=True)
    assert "compare" in done.stdout
    assert not re.search(r"\| +(numpy|numba|pydantic|fastapi|httpx|dbos)$", done.stderr, re.MULTILINE)
