"""Solves the short sequences of a batch together, as one model with `lengths`.

Setting up a solve takes far longer than decoding a sentence. So items that bring nothing but their unary table to a
shared chain are joined, solved once, and told what they would have been told alone. This is only a short cut: an item
that it cannot answer with a proof is left to be solved by itself.
"""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from app.operations.call import Call
from app.operations.solve import Task, prepare_model
from app.schemas.model import Chain, ModelSpec, PairwiseTable, Unary
from app.schemas.request import BatchRequest
from app.translation.arrays import read_array
from app.translation.factors import one_scale
from app.translation.models import NamedModel, Translator
from app.translation.results import result_of
from solvers.engine.driver import Solution
from solvers.errors import Refusal
from solvers.model.members import member, members_of
from solvers.model.model import Array
from solvers.strategies.members import solve_members

# A longer item gains little, and is solved alone.
_MOST_ITEM_ENTRIES = 1 << 14
# Larger groups gain no more, take more memory, and lose more when one bad item sends them the long way.
_MOST_GROUP_ENTRIES = 1 << 18
_SHARED_OPTIONS = {"model", "items", "solver", "stop", "include", "arrays"}
_PER_SITE = frozenset({"marginals", "min_marginals"})


class _Group(NamedTuple):
    """Items whose tables have the same scale and number of labels."""

    scale: str
    indices: list[int]
    tables: list[Array]


def solve_chains(
    request: BatchRequest, translator: Translator, call: Call, deadline: float
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields an index and a result for some of the items. The caller releases the memory that is left reserved."""
    shared = request.model
    if shared is None or len(request.items) < 2 or not _suits(request, shared, call):
        return
    seconds = deadline - time.perf_counter()
    for group in _groups(request.items, call):
        # A group may take the time that its items would have had.
        own_deadline = min(deadline, time.perf_counter() + seconds * len(group.indices) / len(request.items))
        before, kept = call.memory.reserved, translator.reader.kept_bytes
        try:
            task = prepare_model(_joined(shared, group), request, translator, call, seconds)
            task.run.deadline = own_deadline
            results = _results(task, solve_members(task.named.model, task.solver, task.run))
        except Refusal:
            results = {}
        call.memory.release_to(min(call.memory.reserved, before + translator.reader.kept_bytes - kept))
        for place, result in results.items():
            yield group.indices[place], result
        if time.perf_counter() >= deadline or call.cancelled():
            return


def _suits(request: BatchRequest, shared: ModelSpec, call: Call) -> bool:
    if any(value is not None and key not in _SHARED_OPTIONS for key, value in vars(request).items()):
        return False
    if request.solver is not None and request.solver.name not in ("auto", "dp"):
        return False
    if not set(request.include or ()) <= _PER_SITE | {"log_partition"}:
        return False
    given = {key for key, value in vars(shared).items() if value is not None}
    if not {"graph", "pairwise"} <= given <= {"graph", "pairwise", "labels", "unary"}:
        return False
    if not isinstance(shared.graph, Chain) or shared.graph.weights is not None or shared.graph.lengths is not None:
        return False
    if isinstance(shared.labels, list) and not isinstance(shared.labels[0], str):
        return False
    if not isinstance(shared.pairwise, PairwiseTable):
        return True
    return read_array(one_scale(shared.pairwise, "")[1], call.payload.parts, "").ndim == 2


def _groups(items: list[Any], call: Call) -> Iterator[_Group]:
    filling: dict[tuple[str, int], _Group] = {}
    entries = 0
    for index, item in enumerate(items):
        if (found := _table_of(item, call)) is None:
            continue
        scale, table = found
        key = scale, table.shape[1]
        if key not in filling:
            filling[key] = _Group(scale, [], [])
        filling[key].indices.append(index)
        filling[key].tables.append(table)
        entries += table.size
        if entries >= _MOST_GROUP_ENTRIES:
            yield from filling.values()
            filling, entries = {}, 0
    yield from filling.values()


def _table_of(item: Any, call: Call) -> tuple[str, Array] | None:
    """The scale and table of an item that is exactly {"model": {"unary": {scale: table}}}."""
    for key in ("model", "unary"):
        if not isinstance(item, dict) or len(item) != 1 or key not in item:
            return None
        item = item[key]
    if not isinstance(item, dict) or len(item) != 1:
        return None
    ((scale, value),) = item.items()
    if scale not in ("costs", "probs", "logits"):
        return None
    try:
        table = read_array(value, call.payload.parts, "")
    except Refusal:
        return None
    return (scale, table) if table.ndim == 2 and 0 < table.size <= _MOST_ITEM_ENTRIES else None


def _joined(shared: ModelSpec, group: _Group) -> ModelSpec:
    graph = Chain(type="chain", lengths=np.array([len(table) for table in group.tables]))
    unary = Unary.model_validate({group.scale: np.concatenate(group.tables)})
    return shared.model_copy(update={"graph": graph, "unary": unary})


def _results(task: Task, whole: Solution) -> dict[int, dict[str, Any]]:
    """By place in the group, for the members that are solved and have all that was asked."""
    model, include, extras = task.named.model, task.run.include, whole.extras
    if whole.labeling is None or not include <= extras.keys():
        return {}
    starts, energies = members_of(model).starts.tolist(), extras["energies"].tolist()
    seconds = whole.seconds / len(energies)
    # A result is written from the shape of its model, which is the same for all of one length.
    by_length: dict[int, NamedModel] = {}
    results = {}
    for place, energy in enumerate(energies):
        if extras["statuses"][place] != "optimal":
            continue
        start, stop = starts[place], starts[place + 1]
        if stop - start not in by_length:
            by_length[stop - start] = task.named._replace(model=member(model, place))
        own = {name: extras[name][start * model.labels : stop * model.labels] for name in include & _PER_SITE}
        if "log_partition" in include:
            own["log_partition"] = float(extras["log_partitions"][place])
        row = {"iteration": 1, "energy": energy, "seconds": seconds, "lower_bound": energy}
        if whole.solver == "auto":
            row["method"] = "dp"
        labeling = whole.labeling[start:stop]
        solution = Solution(
            whole.solver, "optimal", "converged", labeling, energy, energy, 1, seconds, [row], own, False
        )
        results[place] = result_of(solution, by_length[stop - start], task.arrays, include)
    return results
