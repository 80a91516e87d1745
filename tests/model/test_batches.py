"""A batch answers each item as if it came alone, whatever the others do."""

import numpy as np
import pytest

from app.operations import batch, batched_chains
from app.operations.solve import Task
from solvers.engine import sharing
from tests.support.requests import ask, ask_batch

RNG = np.random.default_rng(0)
CHAIN = {"graph": {"type": "chain"}, "pairwise": {"type": "table", "costs": RNG.random((3, 3))}}


def item(costs, scale="costs"):
    return {"model": {"unary": {scale: costs}}}


def without_times(value):
    if isinstance(value, dict):
        return {key: without_times(inner) for key, inner in value.items() if key != "seconds"}
    if isinstance(value, list):
        return list(map(without_times, value))
    return pytest.approx(value, rel=1e-9) if isinstance(value, float) else value


@pytest.mark.parametrize("options", [{}, {"solver": "dp", "include": ["marginals", "min_marginals", "log_partition"]}])
def test_sequences_solved_together_get_what_they_get_alone(options, monkeypatch):
    tables = [RNG.random((length, 3)).astype(dtype) for length in (1, 4, 2, 4) for dtype in (np.float32, float)]
    tables[3][1] = np.inf
    items = [item(table) for table in tables] + [item(tables[4], "probs"), item(tables[5].tolist(), "probs")]
    alone = [ask(CHAIN | each["model"], **options) for each in items]
    one_by_one = []
    monkeypatch.setattr(batch._Batch, "_solve", spy(batch._Batch._solve, one_by_one))
    assert without_times(ask_batch(CHAIN, items, **options)) == without_times(alone)
    assert [index for _, index, _ in one_by_one] == [3]


def spy(function, calls):
    return lambda *arguments: (calls.append(arguments), function(*arguments))[1]


def test_no_item_spoils_another(monkeypatch, caplog):
    faults = {5: ZeroDivisionError, 6: MemoryError}

    def result(task, original=Task.result):
        if fault := faults.get(task.named.model.sites):
            raise fault
        return original(task)

    monkeypatch.setattr(Task, "result", result)
    good = item(np.zeros((2, 3)))
    items = [good, item(np.full((2, 3), np.nan)), 7, item(np.ones((5, 3))), item(np.ones((6, 3))), {"stop": 1}, good]
    codes = [answer.get("error", {}).get("code") for answer in ask_batch(CHAIN, items)]
    assert codes == [None, "invalid", "invalid", "internal", "busy", "invalid", None]
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("together", [True, False])
def test_running_out_of_memory_keeps_the_finished_results(together, monkeypatch):
    monkeypatch.setattr(batched_chains, "_MOST_ITEM_ENTRIES", 1000 * together)
    monkeypatch.setattr(batched_chains, "_MOST_GROUP_ENTRIES", 1500)
    answers = ask_batch(CHAIN, [item(RNG.random((200, 3))) for _ in range(30)], memory=800_000, include=["marginals"])
    finished = [len(answer["marginals"]) for answer in answers if "error" not in answer]
    assert (5 < len(finished) < 30, set(finished), answers[-1]["error"]["code"]) == (True, {200}, "too_large")


def test_evidence_in_one_item_does_not_reach_the_next():
    model = CHAIN | {"unary": {"probs": RNG.random((4, 3))}}
    free, _, again = ask_batch(model, [{"model": {}}, {"model": {"evidence": [2, 1, 0, 0]}}, {"model": {}}])
    assert free["energy"] == again["energy"] == ask(model)["energy"]


def test_items_that_the_time_does_not_reach_say_so(monkeypatch):
    monkeypatch.setattr(sharing, "GRACE_SECONDS", -1)
    (answer,) = ask_batch(CHAIN, [item(np.zeros((2, 3)))], stop={"seconds": 0}, include=["marginals"])
    assert [answer[key] for key in ("status", "stopped", "labeling", "marginals")] == ["unknown", "seconds", None, None]


@pytest.mark.parametrize(
    ("needs", "gets"),
    [
        ([99, 99, 99, 99], [3, 3, 3, 3]),
        ([1, 1, 99, 99], [1, 1, 5, 5]),
        ([7, 0.1, 0.1, 0.1], [7, 0.1, 0.1, 0.1]),
        ([99, 0, 0, 0], [9, 0, 0, 0]),
    ],
)
def test_time_is_shared_and_what_is_left_goes_to_those_who_want_it(needs, gets, monkeypatch):
    class Clock:
        now = 0.0

        def perf_counter(self):
            return self.now

    clock, longest = Clock(), [0.0] * 4
    monkeypatch.setattr(sharing, "time", clock)

    def attempt(index, deadline):
        longest[index] = min(needs[index], deadline - clock.now)
        clock.now += longest[index]
        return longest[index] < needs[index]

    sharing.share_time([1] * 4, attempt, 12, lambda: False)
    assert (longest, clock.now <= 12) == (pytest.approx(gets), True)
