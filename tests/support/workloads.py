"""Models for the tests of the client and the command line."""

import numpy as np


def grid(height=12, width=10, labels=3):
    costs = np.random.default_rng(0).random((height, width, labels))
    return {"graph": {"type": "grid"}, "unary": {"costs": costs}, "pairwise": {"type": "potts", "weight": 0.3}}


def grid_energy(model, labeling):
    data = np.take_along_axis(np.asarray(model["unary"]["costs"], float), labeling[..., None], -1).sum()
    cuts = sum(np.count_nonzero(np.diff(labeling, axis=axis)) for axis in (0, 1))
    return data + model["pairwise"]["weight"] * cuts


def endless():
    """A request that runs until it is stopped: continuous ICM creeps, as its neighbours far outweigh its data."""
    model = {
        "labels": "continuous",
        "graph": {"type": "grid"},
        "unary": {"observed": np.random.default_rng(0).random((150, 150)).round(2).tolist()},
        "pairwise": {"type": "quadratic", "weight": 1e6},
    }
    return {"model": model, "solver": {"name": "icm", "tolerance": 0}, "stop": {"seconds": 60}}
