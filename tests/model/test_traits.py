"""Facts about a model that bounds and proofs rest on."""

import numpy as np
import pytest

from solvers.model.traits import cost_range
from tests.support.oracle import table_of, task_for


@pytest.mark.parametrize("weights", [(0, 1, 3), (0.5, 2), (-2, 1), (0,)])
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    "pairwise",
    [
        {"type": "potts", "weight": 2},
        {"type": "linear", "weight": 0.25},
        {"type": "potts", "weight": -1},
        {"type": "table", "costs": [[1, 4, 2], [3, 1, 2], [2, 2, 5]]},
    ],
)
def test_the_range_of_costs_adds_up_each_terms_own(pairwise, listed, weights):
    rng = np.random.default_rng(0)
    unary = rng.integers(-3, 9, (4, 5, 3))
    graph = {"type": "grid", "weights": [rng.choice(weights, (3, 5)), rng.choice(weights, (4, 4))]}
    model = task_for({"unary": {"costs": unary}, "graph": graph, "pairwise": pairwise}).named.model
    edges = model.edge_list()
    if listed:
        graph = {"type": "edges", "edges": edges.ends, "weights": edges.weights}
        model = task_for({"unary": {"costs": unary.reshape(20, 3)}, "graph": graph, "pairwise": pairwise}).named.model
    terms = [*unary.reshape(20, 3), *(weight * table_of(pairwise, 3) for weight in edges.weights)]
    found = cost_range(model)
    assert found.floor == sum(term.min() for term in terms)
    assert found.ceiling == sum(term.max() for term in terms)
    assert not found.whole or all((term == term.round()).all() for term in terms)
    assert found.whole or 0.5 in weights or pairwise["type"] == "linear"
