"""The k best labelings of models that are too wide for elimination."""

import numpy as np
import pytest

from solvers.errors import TooLarge
from solvers.strategies import runners_up
from tests.support.oracle import random_model, solve
from tests.support.questions import check_best


@pytest.fixture
def never_whole(monkeypatch):
    monkeypatch.setattr(runners_up, "_may_eliminate", lambda model: False)


def picture(rows, columns, labels, seed=0):
    costs = np.random.default_rng(seed).random((rows, columns, labels))
    return {"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 0.25}}


def test_a_shortlist_ranks_like_enumeration(never_whole):
    for seed in range(40):
        model = random_model(seed, 7, order=2 + seed % 2, forbidden=0.08 * (seed % 4), whole=seed % 3)
        check_best("auto", model, [1, 4, 30][seed % 3])


@pytest.mark.parametrize("labels", [2, 3])
def test_a_shortlist_ranks_like_elimination(never_whole, labels):
    request = picture(7, 40, labels)
    assert solve(request, best=20)["best"] == solve(request, "elimination", best=20)["best"]


def test_the_best_labelings_of_a_picture():
    result = solve(picture(60, 60, 2), best=6)
    labelings, energies = np.reshape(result["best"]["labelings"], (6, -1)), result["best"]["energies"]
    assert result["status"] == "optimal"
    assert energies == sorted(energies)
    assert energies[0] == pytest.approx(solve(picture(60, 60, 2))["energy"])
    assert len(np.unique(labelings, axis=0)) == 6


def test_a_ranking_that_runs_out_of_time_is_refused():
    with pytest.raises(TooLarge, match="`best` did not finish"):
        solve(picture(60, 60, 4), best=3, stop={"seconds": 0})


def test_labels_that_are_ruled_out_a_share_at_a_time_rank_like_elimination(never_whole, monkeypatch):
    monkeypatch.setattr(runners_up, "_MOST_NEWCOMERS", 2)
    request = picture(7, 30, 3) | {"pairwise": {"type": "potts", "weight": 0.8}}
    assert solve(request, best=8)["best"] == solve(request, "elimination", best=8)["best"]
