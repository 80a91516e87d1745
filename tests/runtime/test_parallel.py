"""The pool that solves share."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from solvers.runtime import parallel


def test_a_busy_pool_keeps_nothing_of_a_finished_task(monkeypatch):
    other_solve = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        monkeypatch.setattr(parallel, "THREADS", 2)
        monkeypatch.setattr(parallel, "_pool", pool)
        pool.submit(other_solve.wait, 10)
        array = np.zeros(3)
        results = parallel.in_parallel(lambda index, array=array: array + index, 2)
        references = [weakref.ref(value) for value in (array, *results)]
        del array, results
        alive = [reference() is not None for reference in references]
        other_solve.set()
    assert alive == [False] * 3
