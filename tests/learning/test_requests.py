"""What a fit refuses, and how it stops."""

import numpy as np
import pytest

from app.operations.memory import MemoryAccount
from solvers.errors import Invalid, TooLarge, Unsupported
from tests.support.fits import COEFFICIENTS, POTTS_GRID, SIGMA, VALUES, WEIGHT, fit, fit_task
from tests.support.oracle import new_call

CHAIN = {"graph": {"type": "chain"}, "unary": {"costs": [[0, 1], [1, 0], [0, 2]]}, "pairwise": {"type": "potts"}}
HIDDEN = CHAIN | {"labels": 2, "unary": {"observed": [0.0, 1, 1]}}
ONE_WAY = CHAIN | {"pairwise": {"type": "table", "costs": [[0, 1], ["inf", 0]]}}
GOOD, TABLE = {"truth": [0, 1, 1]}, "/pairwise/costs"
ACCURACY = {"objective": "accuracy"}


def own(**model):
    return GOOD | {"model": model}


@pytest.mark.parametrize(
    ("model", "learn", "examples", "more", "kind", "pointer", "words"),
    [
        (CHAIN, [WEIGHT, "/graph/type"], [GOOD], {}, Invalid, "/learn/1", "/graph/type"),
        (CHAIN, ["/model/pairwise/weight"], [GOOD], {}, Invalid, "/learn/0", "inside `model`"),
        (CHAIN, [WEIGHT + "/0"], [GOOD], {}, Invalid, "/learn/0", "names no entry"),
        (CHAIN, [TABLE], [GOOD], {}, Invalid, "/learn/0", "potts"),
        (ONE_WAY, ["/pairwise/logits"], [GOOD], {}, Invalid, "/learn/0", "to start from"),
        (CHAIN, [COEFFICIENTS], [GOOD], {}, Invalid, "/learn/0", "features"),
        (CHAIN, ["/dense/0/weight"], [GOOD], ACCURACY, Invalid, "/learn/0", "no /dense/0"),
        (CHAIN, ["/dense/0/weight"], [GOOD], {}, Unsupported, "/learn/0", "accuracy"),
        (CHAIN | {"label_costs": [1, 1]}, [WEIGHT], [GOOD], {}, Unsupported, "/model", "label costs"),
        (CHAIN, [WEIGHT], [GOOD, {"truth": [0, 1]}], {}, Invalid, "/examples/1/truth", "shaped 3"),
        (CHAIN, [WEIGHT], [{"truth": [0, 2, 0]}], ACCURACY, Invalid, "/examples/0/truth", "[1]"),
        (CHAIN, [WEIGHT], [{"truth": [-1, -1, -1]}], {}, Invalid, "/examples", "nothing to learn"),
        (CHAIN, [WEIGHT], [own(evidence={"1": 0})], {}, Invalid, "/examples/0/truth", "site 1"),
        (CHAIN, [WEIGHT], [own(evidence={"1": 0})], ACCURACY, Invalid, "/examples/0/truth", "site 1"),
        (CHAIN, [WEIGHT], [own(unary={"costs": [[1e30, 0]] * 3})], {}, Invalid, "/examples/0/truth", "site 0"),
        (ONE_WAY, [TABLE], [{"truth": [0, 1, 0]}], {}, Invalid, "/examples/0/truth", "site 1 and site 2"),
        (ONE_WAY, [TABLE], [{"truth": [0, 1, 0]}], ACCURACY, Invalid, "/examples/0/truth", "forbids"),
        (ONE_WAY, [TABLE], [{"truth": [1, -1, 0]}], {}, Invalid, "/examples/0/truth", "every labeling"),
        (CHAIN, [WEIGHT], [GOOD, own(unary={"cost": []})], {}, Invalid, "/examples/1/model/unary/cost", "not known"),
        (CHAIN | {"graph": {"type": "ring"}}, [WEIGHT], [GOOD], {}, Invalid, "/model/graph", "ring"),
        (CHAIN | {"pairwise": {"type": "potts", "weight": [1]}}, [WEIGHT], [GOOD], {}, Invalid, "/model" + WEIGHT, ""),
        (
            CHAIN | {"unary": {"features": np.ones((3, 2))}},
            [COEFFICIENTS],
            [GOOD],
            {},
            Invalid,
            "/model/labels",
            "count",
        ),
        (CHAIN, [WEIGHT], [GOOD], {"solver": "dp"}, Invalid, "/solver", "accuracy"),
        (CHAIN, [WEIGHT], [GOOD], {"l2": 1} | ACCURACY, Invalid, "/l2", "likelihood"),
        (CHAIN, [WEIGHT], [GOOD], {"stop": {"seconds": 601}}, TooLarge, "/stop/seconds", "600"),
        (CHAIN, [WEIGHT], None, ACCURACY, Invalid, "/objective", "examples"),
        (CHAIN, [WEIGHT], None, {}, Invalid, "/model/unary", "observed"),
        (HIDDEN, [WEIGHT], None, {}, Invalid, "/model/unary", VALUES),
        (HIDDEN | {"labels": None}, [VALUES], None, {}, Invalid, "/model/labels", "count"),
        (HIDDEN | {"unary": {"observed": [0, np.nan]}}, [VALUES], None, {}, Invalid, "/model/unary/observed", "nan"),
        (
            HIDDEN | {"unary": {"observed": [0], "weights": [0]}},
            [VALUES],
            None,
            {},
            Invalid,
            "/model/unary/observed",
            "No",
        ),
        (
            HIDDEN | {"unary": {"observed": [0], "sigma": 0}},
            [VALUES, SIGMA],
            None,
            {},
            Invalid,
            "/model" + SIGMA,
            "1e-50",
        ),
        (HIDDEN | {"labels": 10**9}, [VALUES], None, {}, TooLarge, None, "memory"),
        (
            HIDDEN | {"pairwise": ONE_WAY["pairwise"]},
            [VALUES, TABLE + "/0"],
            None,
            {},
            Unsupported,
            "/learn/1",
            "whole",
        ),
    ],
)
def test_a_refusal_names_its_cause(model, learn, examples, more, kind, pointer, words):
    with pytest.raises(kind) as refusal:
        fit_task(model, learn, examples, **more)
    assert refusal.value.pointer == pointer
    assert words in refusal.value.detail


def requests():
    rng = np.random.default_rng(0)
    truth = np.indices((30, 30))[0] // 15
    observed = truth + rng.normal(0, 1, truth.shape)
    model = POTTS_GRID | {"unary": {"observed": observed, "values": [0.2, 0.7]}}
    chain = model | {"graph": {"type": "chain"}, "unary": model["unary"] | {"observed": observed.ravel()}}
    yield pytest.param((model, [WEIGHT, VALUES]), {}, id="sampled EM")
    yield pytest.param((chain, [WEIGHT, VALUES]), {}, id="exact EM")
    yield pytest.param((chain, [WEIGHT, VALUES], [{"truth": truth.ravel()}]), {}, id="likelihood")
    partly = np.where(rng.random(truth.shape) < 0.5, -1, truth)
    yield pytest.param((model, [WEIGHT, VALUES], [{"truth": partly}]), {}, id="partly labelled")
    yield pytest.param((model, [WEIGHT, VALUES], [{"truth": truth}]), ACCURACY, id="accuracy")


@pytest.mark.parametrize(("request_", "more"), list(requests()))
def test_however_it_stops_it_has_parameters(request_, more):
    for stop in ({"seconds": 0}, {"iterations": 0}, {"iterations": 2}):
        found = fit(*request_, stop=stop, **more)
        assert (found["stopped"], found["iterations"]) == (*stop, stop.get("iterations", 0))
        if not found["iterations"]:
            assert (found[WEIGHT], *found[VALUES]) == pytest.approx((0.3, 0.2, 0.7))
        assert len(request_) > 2 or np.size(found["labeling"]) == 900

    call, rows = new_call(), []
    call.cancelled = lambda: len(rows) > 2
    result = fit_task(*request_, call=call, **more).result(rows.append)
    assert (result["stopped"], result["trace"], result["objective"]) == ("cancelled", rows, rows[-1]["objective"])


@pytest.mark.parametrize("more", [{}, ACCURACY])
def test_no_further_example_is_read_once_the_time_is_up(more):
    found = fit(CHAIN, [WEIGHT], [{"truth": [-1] * 3}, {"truth": "unread"}], stop={"seconds": 0}, **more)
    assert (found["stopped"], found["objective"], found[WEIGHT]) == ("seconds", None, 1)


@pytest.mark.parametrize("graph", ["chain", "grid"])
def test_an_example_without_a_known_site_adds_nothing(graph):
    other = {"graph": {"type": graph}, "unary": {"costs": np.ones((4, 3) if graph == "chain" else (2, 2, 3))}}
    found = fit(CHAIN, [WEIGHT], [GOOD, {"model": other, "truth": [-1] * 4}])
    assert found[WEIGHT] == pytest.approx(fit(CHAIN, [WEIGHT], [GOOD])[WEIGHT], abs=1e-3)


@pytest.mark.parametrize(("request_", "more"), list(requests()))
def test_memory_is_reserved_before_it_is_taken(request_, more):
    call = new_call()
    call.memory = MemoryAccount(30_000)
    with pytest.raises(TooLarge):
        fit_task(*request_, call=call, **more)
