"""Every form of model takes every form of change, and a refused change changes nothing."""

import math

import numpy as np
import pytest

from solvers.errors import Invalid, TooLarge, Unsupported
from tests.live.support import Kept
from tests.support import oracle
from tests.support.requests import ask

NAMED = {
    "sites": ["p", "q", "r"],
    "labels": ["off", "on"],
    "graph": {"type": "chain"},
    "unary": {"costs": [[5, 2], [2, 4], [3, 6]]},
    "pairwise": {"type": "potts"},
}


def same(result, cold):
    assert (result["status"], result["labeling"]) == (cold["status"], cold["labeling"])
    assert result["energy"] == pytest.approx(cold["energy"])


@pytest.mark.parametrize("seed", range(8))
def test_any_factor_graph_follows_brute_force(seed):
    rng, reference = np.random.default_rng(seed), oracle.random_model(seed, 6, order=3, forbidden=0.03)
    reference.factors.append(((2,), oracle.random_costs(rng, len(reference.unary[2]))))
    reference.evidence[2] = 0
    kept = Kept(oracle.listed(reference.request()))
    for _ in range(25):
        pinned, other = rng.integers(6, size=2).tolist()
        label = int(rng.choice([-1, rng.integers(len(reference.unary[pinned]))]))
        row = oracle.random_costs(rng, len(reference.unary[other]), forbidden=0.05)
        row[1:][rng.random(len(row) - 1) < 0.2] = 1e30
        reference.unary[other] = row
        reference.evidence = {site: held for site, held in (reference.evidence | {pinned: label}).items() if held >= 0}
        result = kept.send(
            {"evidence": {"sites": [pinned], "labels": [label]}, "unary": {"sites": [other], "costs": [row.tolist()]}}
        )
        optimum = reference.energies().min()
        oracle.check_claims(result, reference, optimum)
        assert optimum > 1e29 or result["status"] == "optimal"


def test_sites_and_labels_go_by_name_and_the_last_entry_counts():
    kept = Kept(NAMED)
    result = kept.send({"evidence": {"sites": ["r", "p", 2], "labels": ["off", "off", "on"]}}, labeling="changed")
    assert result["assignment"] == {"p": "off", "q": "off", "r": "on"}
    assert (result["changed"], result["revision"]) == ({"sites": [0, 2], "labels": [0, 1]}, 1)
    assert "labeling" not in result
    assert kept.send({"evidence": {"sites": ["p", "q"], "labels": "on"}})["labeling"] == [1, 1, 1]
    same(kept.send({"evidence": {"sites": [0, 1, 2], "labels": -1}, "unary": {"sites": [], "costs": []}}), ask(NAMED))


@pytest.mark.parametrize("scale", ["costs", "probs", "logits"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_new_rows_are_read_as_a_cold_solve_reads_them(scale, dtype):
    rng = np.random.default_rng(1)
    first, mask = rng.uniform(1, 9, (4, 5, 3)).astype(dtype), rng.random((4, 5)) < 0.8
    model = {
        "unary": {scale: first},
        "graph": {"type": "grid", "mask": mask},
        "pairwise": {"type": "potts", "weight": 0.31},
    }
    pinned = np.where(rng.random((4, 5)) < 0.3, 1, -1)
    kept, table = Kept(model | {"evidence": pinned}), first.astype(float)
    table.reshape(-1, 3)[3:15] = rows = rng.uniform(1, 9, (12, 3))
    freed = {"sites": np.arange(20), "labels": -1}
    same(
        kept.send({"unary": {"sites": np.arange(3, 15), scale: rows}, "evidence": freed}),
        ask(model | {"unary": {scale: table}}),
    )
    table = np.where(mask[..., None], rng.uniform(1, 9, (4, 5, 3)), np.nan)
    changes = {"unary": {scale: table}, "evidence": {"sites": np.arange(20), "labels": pinned.ravel()}}
    same(kept.send(changes), ask(model | {"unary": {scale: table}, "evidence": pinned}))


_COSTS = np.random.default_rng(2).random((2, 5, 3))
_CHAIN = {"unary": {"costs": _COSTS[0]}, "graph": {"type": "chain"}}


@pytest.mark.parametrize(
    "model",
    [
        _CHAIN | {"pairwise": {"type": "quadratic", "cap": 3}},
        _CHAIN | {"pairwise": {"type": "linear"}, "factors": [{"sites": [0, 3], "costs": _COSTS[1, :3]}]},
        _CHAIN | {"pairwise": {"type": "potts"}, "label_costs": [0.2, 0.5, 0.1]},
        _CHAIN | {"pairwise": {"type": "potts"}, "labels": [list("abc"), list("cab")] * 2 + [list("bcd")]},
        _CHAIN | {"pairwise": {"type": "potts"}, "stacked": True, "unary": {"costs": _COSTS}},
        _CHAIN | {"pairwise": {"type": "quadratic"}, "labels": "continuous", "unary": {"observed": _COSTS[0, :, 0]}},
    ],
)
def test_a_new_weight_and_evidence_give_the_cold_answer(model):
    kept = Kept(model | {"evidence": {"1": 2}})
    free = None if model.get("labels") == "continuous" else -1
    for weight in (0.13, 0.0, 3.0):
        result = kept.send({"pairwise": {"weight": weight}, "evidence": {"sites": [1, 3], "labels": [free, 1]}})
        cold = ask(model | {"pairwise": model["pairwise"] | {"weight": weight}, "evidence": {"3": 1}})
        assert result["energy"] == pytest.approx(cold["energy"], abs=1e-7)
        assert np.allclose(result["labeling"], cold["labeling"], atol=1e-3)


def test_a_uai_files_evidence_can_be_freed():
    text = "MARKOV 2  2 3  2  1 0  2 0 1  2  1 4  6  1 2 3 4 9 6"
    kept = Kept({"uai": text, "evidence": "1 0 0"})
    assert kept.result["labeling"] == [0, 2]
    same(kept.send({"evidence": {"sites": [0], "labels": [-1]}}), ask({"uai": text}))
    assert kept.send({"unary": {"sites": [0], "probs": [[8, 1]]}})["energy"] == pytest.approx(-math.log(24))


@pytest.mark.parametrize(
    ("changes", "pointer", "cause"),
    [
        ({"evidence": {"sites": [0, 3], "labels": 0}}, "evidence/sites", "from 0 to 2"),
        ({"evidence": {"sites": [-1], "labels": 0}}, "evidence/sites", "from 0 to 2"),
        ({"evidence": {"sites": ["s"], "labels": 0}}, "evidence/sites", "No site is named"),
        ({"evidence": {"sites": [True, False, True], "labels": 0}}, "evidence/sites", "flatnonzero"),
        ({"evidence": {"sites": np.ones(3, bool), "labels": 0}}, "evidence/sites", "flatnonzero"),
        ({"evidence": {"sites": [[0, 1]], "labels": 0}}, "evidence/sites", "ravel_multi_index"),
        ({"evidence": {"sites": None, "labels": 0}}, "evidence/sites", "must list sites"),
        ({"evidence": {"sites": [0], "labels": [2]}}, "evidence/labels", "or -1"),
        ({"evidence": {"sites": [0], "labels": [0.5]}}, "evidence/labels", "whole number"),
        ({"evidence": {"sites": [0], "labels": [None]}}, "evidence/labels", "or -1"),
        ({"evidence": {"sites": [0], "labels": True}}, "evidence/labels", "true or false"),
        ({"evidence": {"sites": [0], "labels": ["up"]}}, "evidence/labels", "no label named"),
        ({"evidence": {"sites": [0], "labels": [0, 1]}}, "evidence/labels", "each of the 1 sites"),
        ({"unary": {"sites": [0]}}, "unary", "exactly one"),
        ({"unary": {"sites": [0], "costs": [[1, 2, 3]]}}, "unary/costs", "1 × 2"),
        ({"unary": {"sites": [0, 1], "costs": [[1, 2], [3]]}}, "unary/costs/1", "has 2 labels"),
        ({"unary": {"costs": [[1, 2]]}}, "unary/costs", "list their `sites`"),
        ({"unary": {"sites": [0], "costs": [[1, "-inf"]]}}, "unary/costs", "-inf"),
        ({"unary": {"sites": [0], "probs": [[1, -1]]}}, "unary/probs", "not negative"),
        ({"pairwise": {"weight": 1e300}}, "pairwise/weight", "less than"),
        ({"dense": {}}, "dense", "not known"),
    ],
)
def test_a_refused_change_names_its_cause_and_changes_nothing(changes, pointer, cause):
    kept = Kept(NAMED)
    with pytest.raises(Invalid, match=cause) as refusal:
        kept.send({"evidence": {"sites": [1], "labels": [1]}, "pairwise": {"weight": 9}} | changes)
    assert refusal.value.pointer == f"/changes/{pointer}"
    same(kept.send(), ask(NAMED))


def test_a_table_has_no_weight_even_if_it_is_potts_written_out():
    kept = Kept(_CHAIN | {"pairwise": {"type": "table", "costs": 1 - np.eye(3)}})
    with pytest.raises(Invalid, match="has a weight to change"):
        kept.send({"pairwise": {"weight": 2}})


@pytest.mark.parametrize("labels", [2, 3])
def test_changes_are_undone_when_the_solve_is_refused(labels):
    costs = np.random.default_rng(3).random((80, 80, labels), np.float32)
    kept = Kept({"unary": {"costs": costs}, "graph": {"type": "grid"}, "pairwise": {"type": "potts", "weight": 0.2}})
    energy, sites = kept.result["energy"], np.arange(50).repeat(2)
    changes = {"unary": {"sites": sites, "costs": np.arange(labels) / 3}, "evidence": {"sites": sites, "labels": 1}}
    for more in (changes, changes | {"pairwise": {"weight": 3}}):
        with pytest.raises((TooLarge, Unsupported)):
            kept.send(more, include=["log_partition"], memory=kept.live.size + (4 << 20))
        result = kept.solve()
        assert result["energy"] == pytest.approx(energy, rel=1e-4)
    assert result["revision"] == 2
