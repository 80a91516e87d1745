"""Every solver on shapes that nobody tuned for, and every route and interface, at three sizes.

The sizes are a hundredth of the usual one, the usual one, and ten times that. Solvers run until they converge or have
done a few iterations, so that the work asked for grows with the size. The last table ranks the worst growth and cost.
"""

import base64
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from labelfield_client import Client

from benchmarks.harness import header, ms, multipart, npy, peak_memory, post, row, service, timed
from tests.support.servers import LABELFIELD

SCALES = (0.01, 1, 10)
SECONDS = 8
# An iteration of these moves only some sites.
_UNBOUNDED = ("hcf", "local_hcf")
_POTTS = {"type": "potts", "weight": 0.3}
rng = np.random.default_rng(0)


def _costs(*shape):
    return {"costs": rng.random([max(2, round(size)) for size in shape], np.float32)}


def _grid(*shape, pairwise=_POTTS, **graph):
    return {"unary": _costs(*shape), "graph": {"type": "grid", **graph}, "pairwise": pairwise}


def _edges(first, second, sites, labels, pairwise=_POTTS):
    graph = {"type": "edges", "edges": np.stack(np.broadcast_arrays(first, second), 1).astype(np.int32)}
    return {"unary": _costs(sites, labels), "graph": graph, "pairwise": pairwise}


def _tree(sites, parent_of):
    children = np.arange(1, int(sites))
    return _edges(parent_of(children), children, int(sites), 4)


def _local_graph(sites, labels, tables):
    first = np.arange(int(sites)).repeat(3)
    second = (first + rng.integers(1, 20, len(first))) % int(sites)
    return _edges(first, second, int(sites), labels, {"type": "table", "costs": tables((len(first), labels, labels))})


def _masked(side):
    model = _grid(side, side, 4)
    y, x = np.indices(model["unary"]["costs"].shape[:2])
    model["graph"]["mask"] = (y % 40 < 8) & (x % 40 < 12)
    return model


def _factors(count):
    sites = int(count / 2) + 9
    scopes = (
        rng.integers(sites - 9, size=(int(count), 1)) + rng.integers(3, size=(int(count), 3)) + (0, 3, 6)
    ).tolist()
    tables = rng.integers(9, size=(len(scopes), 2, 2, 2)).tolist()
    return {
        "sites": sites,
        "labels": 2,
        "factors": [{"sites": s, "costs": t} for s, t in zip(scopes, tables, strict=True)],
    }


def _mixed(sites):
    counts = rng.integers(2, 12, int(sites)).tolist()
    unary = {"costs": [rng.integers(9, size=count).tolist() for count in counts]}
    return _local_graph(sites, 2, lambda shape: 0) | {"labels": counts, "unary": unary, "pairwise": {"type": "linear"}}


def _forbidding(shape):
    tables = np.where(rng.random(shape) < 0.7, np.inf, rng.random(shape)).astype(np.float32)
    tables[:, 0, 0] = 1
    return tables


def _named(sites):
    names = {"sites": [f"site {index}" for index in range(int(sites))], "labels": list("abcde")}
    return {"unary": _costs(int(sites), 5), "graph": {"type": "chain"}, "pairwise": _POTTS} | names


SHAPES = {
    "picture": lambda k: _grid(300 * k**0.5, 300 * k**0.5, 8),
    "two labels": lambda k: _grid(300 * k**0.5, 300 * k**0.5, 2),
    "thin strip": lambda k: _grid(3, 30_000 * k, 8),
    "8 neighbours": lambda k: _grid(300 * k**0.5, 300 * k**0.5, 6, connectivity=8),
    "26 neighbours": lambda k: _grid(
        *[35 * k ** (1 / 3)] * 3, 4, connectivity=26, pairwise={"type": "potts", "weight": 0.05}
    ),
    "sparse mask": lambda k: _masked(500 * k**0.5),
    "star": lambda k: _tree(300_001 * k, lambda children: 0),
    "deep tree": lambda k: _tree(
        100_000 * k, lambda children: np.maximum(0, children - rng.integers(1, 4, len(children)))
    ),
    "dense graph": lambda k: _edges(
        *np.triu_indices(int(500 * k**0.5), 1), int(500 * k**0.5), 4, {"type": "potts", "weight": 1e-3 / k**0.5}
    ),
    "per-edge tables": lambda k: _local_graph(20_000 * k, 6, lambda shape: rng.random(shape, np.float32)),
    "small factors": lambda k: _factors(20_000 * k),
    "1,000 labels": lambda k: _grid(
        40 * k**0.5, 40 * k**0.5, 1000, pairwise={"type": "quadratic", "weight": 1e-4, "cap": 5e4}
    ),
    "mixed label counts": lambda k: _mixed(20_000 * k),
    "all tied": lambda k: _grid(2, 2, 2) | {"unary": {"costs": np.zeros((int(300 * k**0.5),) * 2 + (4,), np.uint8)}},
    "mostly forbidden": lambda k: _local_graph(10_000 * k, 6, _forbidding),
    "long name lists": lambda k: _named(50_000 * k),
    "large include": lambda k: {
        "unary": _costs(20_000 * k, 16),
        "graph": {"type": "chain"},
        "pairwise": {"type": "linear"},
    },
}
_INCLUDES = {
    "dp": ["min_marginals", "marginals", "messages"],
    "trws": ["messages"],
    "bp": ["marginals"],
    "elimination": ["marginals"],
}


def _solvers(server, client, shape, findings):
    models = [SHAPES[shape](scale) for scale in SCALES]
    for fit in post(client, multipart({"model": models[1]}), "/v1/inspect")["solvers"]:
        solver, cells, seconds = fit["name"], [], []
        if not fit["applies"] or (shape == "large include" and solver not in _INCLUDES):
            continue
        stop = {"seconds": SECONDS} | ({} if solver in _UNBOUNDED else {"iterations": 4})
        for model in models:
            include = _INCLUDES[solver] if shape == "large include" else []
            files = multipart({"model": model, "solver": solver, "stop": stop, "include": include, "arrays": "npy"})
            peak, (time, response) = peak_memory(
                server, lambda files=files: timed(lambda: client.post("/v1/solve", files=files), 1)
            )
            if time < 1:
                time = min(
                    time, *(timed(lambda files=files: client.post("/v1/solve", files=files), 1)[0] for _ in range(2))
                )
            answer = response.json()
            cells.append(answer.get("code") or ms(time) + " (stopped)" * (answer["stopped"] == "seconds"))
            seconds.append(time)
        size = int(response.request.headers["content-length"])
        row(shape, solver, *cells, f"{seconds[2] / seconds[1]:.1f}", f"{peak / 1e6:.0f} MB for {size / 1e6:.0f} MB")
        findings.append((seconds[2] / seconds[1], 1e9 * seconds[2] / size, f"{solver} on {shape}"))


def _interfaces(server, client, findings):
    def as_json(request, write):
        body = json.dumps(request, default=write)
        return lambda: client.post("/v1/solve", content=body).raise_for_status().json()

    def as_parts(path, request):
        files = multipart(request)
        return lambda: post(client, files, path)

    def command(request):
        path = Path(folder, f"{request['model']['unary']['costs'].size}.json")
        path.write_text(json.dumps(request, default=as_base64))
        return lambda: subprocess.run([LABELFIELD, "solve", path], capture_output=True, check=True)

    def as_base64(array):
        return {"npy": base64.b64encode(npy(array)).decode()}

    def strips(request):
        return [
            {"model": {"unary": {"costs": strip}}} for strip in np.array_split(request["model"]["unary"]["costs"], 8)
        ]

    ways = {
        "JSON lists": lambda request: as_json(
            request | {"arrays": "json"}, lambda array: array.astype(float).round(3).tolist()
        ),
        "base64": lambda request: as_json(request, as_base64),
        "multipart": lambda request: as_parts("/v1/solve", request),
        "batch of 8": lambda request: as_parts(
            "/v1/batch", request | {"model": request["model"] | {"unary": None}, "items": strips(request)}
        ),
        "job": lambda request: lambda: python.submit(request["model"], solver="icm", stop=request["stop"]).wait(),
        "client": lambda request: lambda: python.solve(request["model"], solver="icm", stop=request["stop"]),
        "command line": command,
        "/v1/energy": lambda request: as_parts(
            "/v1/energy",
            {"model": request["model"], "labeling": np.zeros(request["model"]["unary"]["costs"].shape[:2], np.int32)},
        ),
        "/v1/inspect": lambda request: as_parts("/v1/inspect", {"model": request["model"]}),
    }
    requests = [
        {"model": SHAPES["picture"](k), "solver": "icm", "stop": {"iterations": 0}, "arrays": "npy"} for k in SCALES
    ]
    megabytes = requests[2]["model"]["unary"]["costs"].nbytes / 1e6
    header("Interface (picture, no iterations)", "Small", "Usual", "Ten times", "Growth", "ms per MB of float32")
    with tempfile.TemporaryDirectory() as folder, Client(server.url, trust_env=False) as python:
        for name, way in ways.items():
            seconds = [timed(way(request), 3)[0] for request in requests]
            row(name, *map(ms, seconds), f"{seconds[2] / seconds[1]:.1f}", f"{1000 * seconds[2] / megabytes:.1f}")
            findings.append((seconds[2] / seconds[1], 1000 * seconds[2] / megabytes, name))


def run(options):
    findings = []
    with service() as server, server.client() as client:
        header("Shape", "Solver", "Small", "Usual", "Ten times", "Growth", "Peak memory for the request")
        for shape in SHAPES:
            if options.only in shape:
                _solvers(server, client, shape, findings)
        print()
        if options.only in "interfaces":
            _interfaces(server, client, findings)
    print()
    header("Worst growth", "", "Most ms per MB sent", "")
    by_growth, by_cost = sorted(findings, reverse=True), sorted(findings, key=lambda found: -found[1])
    for (growth, _, steep), (_, cost, slow) in list(zip(by_growth, by_cost, strict=True))[:8]:
        row(steep, f"{growth:.1f}", slow, f"{cost:.0f}")
