"""ICM on continuous labels."""

import numpy as np
import pytest

from solvers.errors import Invalid, Unsupported
from tests.support.oracle import solve


def request(rng, pairwise, sites=12):
    edges = np.array([rng.choice(sites, 2, replace=False) for _ in range(3 * sites)])
    unary = {"observed": rng.normal(0, 3, sites), "sigma": 1.3, "weights": rng.integers(0, 3, sites)}
    graph = {"type": "edges", "edges": edges, "weights": rng.random(len(edges))}
    return {"labels": "continuous", "unary": unary, "graph": graph, "pairwise": pairwise}


def energies(model, values):
    """Of each row of `values`."""
    unary, graph, pairwise = model["unary"], model["graph"], model["pairwise"]
    distance = abs(values[:, graph["edges"][:, 0]] - values[:, graph["edges"][:, 1]])
    penalty = np.minimum(distance ** (2 if pairwise["type"] == "quadratic" else 1), pairwise.get("cap", np.inf))
    return (values - unary["observed"]) ** 2 @ unary["weights"] / 3.38 + pairwise["weight"] * penalty @ graph["weights"]


@pytest.mark.parametrize("schedule", ["serial", "coding"])
@pytest.mark.parametrize(("kind", "cap"), [("quadratic", None), ("quadratic", 2), ("linear", None), ("linear", 1.5)])
def test_no_other_value_of_any_site_is_better(schedule, kind, cap):
    for seed in range(5):
        model = request(np.random.default_rng(seed), {"type": kind, "weight": 0.8} | ({"cap": cap} if cap else {}))
        result = solve(model, {"name": "icm", "schedule": schedule, "tolerance": 1e-10})
        values, trace = np.array([result["labeling"]]), [row["energy"] for row in result["trace"]]
        assert result["energy"] == pytest.approx(energies(model, values)[0])
        assert (np.diff(trace) <= 1e-12).all()
        for site in range(12):
            trials = values.repeat(4001, axis=0)
            trials[:, site] = np.linspace(-10, 10, 4001)
            assert energies(model, trials).min() >= result["energy"] - 1e-8


def test_a_masked_grid_with_a_pinned_value():
    graph = {"type": "grid", "mask": [[1, 1, 1], [0, 0, 0]]}
    unary = {"observed": [[0, np.nan, 9], [np.nan] * 3], "weights": [[1, 0, 1], [1, 1, 1]]}
    model = {
        "labels": "continuous",
        "unary": unary,
        "graph": graph,
        "pairwise": {"type": "quadratic"},
        "evidence": {"2": 4.0},
    }
    assert solve(model)["labeling"] == [pytest.approx([2, 3, 4], abs=1e-4), [-1] * 3]


def test_what_has_no_continuous_meaning_is_refused():
    model = request(np.random.default_rng(0), {"type": "linear", "weight": 1})
    with pytest.raises(Unsupported, match=r"continuous.*icm"):
        solve(model, "hcf")
    with pytest.raises(Invalid, match="negative"):
        solve(model | {"pairwise": {"type": "linear", "weight": -1}})
