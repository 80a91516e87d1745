"""Peak memory above idle as a multiple of the float32 cost volume, and time per iteration as pictures grow."""

import numpy as np

from benchmarks.harness import header, ms, multipart, peak_memory, post, row, service
from benchmarks.models import cases
from benchmarks.models import volume as volume_case


def _grid(*shape):
    costs = np.random.default_rng(0).random(shape, np.float32)
    return {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 0.2}}


def _peaks(name, model, solvers):
    volume, cells = 4 * next(iter(model["unary"].values())).size, []
    for solver in solvers:
        files = multipart({"model": model, "solver": solver, "arrays": "npy", "stop": {"seconds": 30}})
        # A fresh service holds no memory that an earlier request freed.
        with service() as server, server.client() as client:
            peak, result = peak_memory(server, lambda files=files, client=client: post(client, files))
        cells.append(f"{solver} {peak / volume:.1f} ({ms(result['seconds'])})")
    row(name, f"{volume / 1e6:.0f} MB", ", ".join(cells))


def run(options):
    header("Model", "float32 volume", "Peak ÷ volume (solve time)")
    for case in cases(options):
        if len(case.table) > 2:
            _peaks(f"{case.name}, {case.size}", case.model(), ("icm", "local_hcf", "auto"))
    if options.models or options.only not in "costs":
        return
    plain = volume_case().model() | {"graph": {"type": "grid"}}
    _peaks("volume without weights", plain, ("icm", "local_hcf", "auto"))
    volume = _grid(256, 256, 128, 5)
    _peaks("costs, 256 × 256 × 128 × 5", volume, ("icm", "local_hcf", "auto"))
    channels_first = {"probs": np.moveaxis(volume["unary"]["costs"], -1, 0).copy(), "label_axis": 0}
    _peaks("probabilities, 5 × 256 × 256 × 128", volume | {"unary": channels_first}, ("icm", "local_hcf"))
    print()
    header("Pixels × 16 labels", "trws, per iteration", "bp, per iteration")
    with service() as server, server.client() as client:
        for side in (316, 1000, 2000):
            requests = (
                {
                    "model": _grid(side, side, 16),
                    "solver": solver,
                    "arrays": "npy",
                    "stop": {"iterations": 12, "seconds": 60},
                }
                for solver in ("trws", {"name": "bp", "tolerance": 0})
            )
            traces = (post(client, multipart(request))["trace"] for request in requests)
            row(
                f"{side} × {side}",
                *(ms(np.median(np.diff([line["seconds"] for line in trace[2:]]))) for trace in traces),
            )
