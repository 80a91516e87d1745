"""Every solver gives the same answer on any number of threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from solvers.runtime import parallel
from tests.support.oracle import solve


@pytest.mark.parametrize(
    ("solver", "labels"),
    [
        ({"name": "icm", "schedule": "coding"}, 3),
        ("local_hcf", 3),
        ({"name": "local_hcf", "confidence": 0.7}, 3),
        ("graph_cut", 2),
        ("expansion", 3),
        ("trws", 6),
        ("tree_icm", 3),
        ("bp", 6),
        ({"name": "anneal", "seed": 3}, 3),
    ],
)
def test_one_thread_and_five_agree(monkeypatch, solver, labels):
    costs = np.random.default_rng(0).integers(9, size=(260, 200, labels))
    model = {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 3}}
    results, shared = [], []
    with ThreadPoolExecutor(4) as pool:
        submit = pool.submit
        monkeypatch.setattr(pool, "submit", lambda work: shared.append(work) or submit(work))
        monkeypatch.setattr(parallel, "_pool", pool)
        for threads in (1, 5):
            monkeypatch.setattr(parallel, "THREADS", threads)
            result = solve(model, solver, stop={"iterations": 8})
            results.append((result["labeling"], result["lower_bound"], [row["energy"] for row in result["trace"]]))
    assert results[0] == results[1]
    assert shared


def test_an_error_on_any_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        parallel.in_parallel(lambda index: 1 / (index - 7), 50)
