"""`auto` beside toulbar2 alone on UAI files, with the same time each, and the speed of our UAI reader.

toulbar2 has its defaults plus virtual arc consistency in preprocessing, and its clock starts when it begins to read
the file. The service computes the energies of both.
A file named *.LG holds logarithms; evidence is read from a file of the same name ending in .evid.
"""

import gzip
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.harness import header, ms, multipart, post, row, service, timed
from tests.support.oracle import grid_edges

SECONDS = 10
_PEER = f"""
import sys, pytoulbar2
problem = pytoulbar2.CFN(verbose=0, vac=1)
print("start", flush=True)
try:
    problem.Read(sys.argv[1])
    problem.Solve(showSolutions=1, timeLimit={SECONDS})
except problem.Contradiction:
    print("No solution")
"""


def uai_text(counts, factors):
    lines = ["MARKOV", len(counts), " ".join(map(str, counts)), len(factors)]
    lines += [" ".join(map(str, (len(scope), *scope))) for scope, _ in factors]
    lines += [f"{table.size}\n" + " ".join(f"{entry:.6g}" for entry in table.flat) for _, table in factors]
    return "\n".join(map(str, lines)).encode() + b"\n"


def uai_files(options):
    if options.uai:
        for path in sorted(options.uai.iterdir()):
            name = path.name.removesuffix(".gz")
            if name.endswith((".uai", ".LG")) and options.only in name:
                evidence = path.with_name(f"{name}.evid")
                content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
                yield name, content, evidence.read_bytes() if evidence.exists() else b"0"
        return
    rng = np.random.default_rng(0)
    for side in (12, 30):
        edges = [((a, b), np.exp(rng.uniform(-5, 5) * (2 * np.eye(2) - 1))) for a, b, _ in grid_edges((side, side))]
        fields = [((site,), np.exp(rng.uniform(-1, 1) * np.array([1, -1]))) for site in range(side * side)]
        yield f"Grids_{side}.uai", uai_text([2] * side * side, fields + edges), b"0"
    for sites in (60, 120):
        factors = [
            (rng.choice(sites, 3, replace=False), rng.random((3, 3, 3)) * (rng.random((3, 3, 3)) > 0.3))
            for _ in range(sites)
        ]
        yield f"Triples_{sites}.uai", uai_text([3] * sites, factors), b"0"


def _peer(name, content, evidence):
    """Each labeling that toulbar2 found and when, and the seconds to its proof if it had one."""
    with tempfile.TemporaryDirectory() as folder:
        path, found, proved = Path(folder, name), [], None
        path.write_bytes(content)
        path.with_name(f"{name}.evid").write_bytes(evidence)
        with subprocess.Popen(
            [sys.executable, "-c", _PEER, path], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as child:
            for line in child.stdout:
                if line == "start\n":
                    started = time.perf_counter()
                elif line.startswith("New solution"):
                    found.append((time.perf_counter() - started, np.array(next(child.stdout).split(), int)))
                elif line.startswith(("Optimum", "No solution")) and time.perf_counter() - started < SECONDS:
                    proved = time.perf_counter() - started
    return found, proved


def _compare(client, name, content, evidence):
    model = {
        "uai": {"part": "uai"},
        "evidence": {"part": "evidence"},
        "scale": "logits" if name.endswith(".LG") else "probs",
    }

    def call(path, **request):
        return post(client, multipart({"model": model, **request}) | {"uai": content, "evidence": evidence}, path)

    found, their_proof = _peer(name, content, evidence)
    their_time, theirs = (
        (found[-1][0], float(call("/v1/energy", labeling=found[-1][1])["energy"])) if found else (None, None)
    )
    if theirs == np.inf:
        # It gives forbidden entries a high finite cost, so its answer may hold some.
        found, their_time, theirs, their_proof = [], None, None, None
    seconds, result = timed(lambda: call("/v1/solve", stop={"seconds": SECONDS, "gap": 0}), 1)
    our_proof = seconds if result["status"] in ("optimal", "infeasible") else None
    matched = timed(lambda: call("/v1/solve", stop={"energy": theirs + 1e-6}), 1)[0] if found else None
    energies = ("none" if energy is None else f"{energy:.4f}" for energy in (result["energy"], theirs))
    row(name, *energies, *(ms(time) if time else "" for time in (matched, their_time, our_proof, their_proof)))
    return our_proof, their_proof


def _reading(client):
    rng = np.random.default_rng(0)
    for name, count, labels in (("large tables", 3000, 40), ("small tables", 400_000, 2)):
        factors = [((site % 999, 999 + site % 1000), rng.random((labels, labels))) for site in range(count)]
        content = uai_text([labels] * 2000, factors)
        files = multipart({"model": {"uai": {"part": "uai"}}, "labeling": np.zeros(2000)}) | {"uai": content}
        seconds, _ = timed(lambda files=files: post(client, files, "/v1/energy"))
        print(f"Reading {len(content) / 1e6:.0f} MB of {name}, whole call: {len(content) / 1e6 / seconds:.0f} MB/s")


def run(options):
    families = defaultdict(list)
    with service() as server, server.client() as client:
        if not options.only:
            _reading(client)
        print()
        header("File", "Our energy", "toulbar2's", "We reach toulbar2's", "toulbar2 does", "Our proof", "toulbar2's")
        for name, content, evidence in uai_files(options):
            family = re.match(r"(?:[a-z]+\d\d_)?([A-Za-z]*)", name)[1] or "other"
            families[family].append(_compare(client, name, content, evidence))
    print()
    header("Family", "Files", "We prove", "toulbar2 proves", "Our time, where both do", "toulbar2's")
    for family, proofs in sorted(families.items()):
        both = [pair for pair in proofs if all(pair)]
        counts = (sum(map(bool, side)) for side in zip(*proofs, strict=True))
        row(family, len(proofs), *counts, *(map(ms, np.sum(both, axis=0)) if both else ("", "")))
