"""The k best labelings, from any exact method that makes a labeling by a series of decisions.

See `solvers.kernels.choices` for the terms. Each labeling found so far offers its first detour that is not yet taken,
and the cheapest offer is the next labeling. That takes two walks over the decisions, whatever k is.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from solvers.engine.extras import Ranking
from solvers.engine.run import Run, Stopped
from solvers.errors import TooLarge
from solvers.kernels.choices import Detours
from solvers.model.members import member_energies, members_of
from solvers.model.model import Model
from solvers.runtime.jit import I32, I64

# Arguments: a labeling to complete in place; each member's last detour, and the detour of it that was last taken;
# and where to put the one that follows.
Walk = Callable[[I32, Detours, Detours, Detours], None]


def no_detours(shape: int | tuple[int, int], regret: float) -> Detours:
    return Detours(np.full(shape, regret), np.full(shape, -1), np.full(shape, -1))


def ranked(walk: Walk, count: int, member_starts: I64, run: Run) -> Ranking:
    """Ranks each member on its own. The energies, count × members, are those above the member's optimum."""
    members, sizes = np.arange(len(member_starts) - 1), np.diff(member_starts)
    shape, sites = (count, len(members)), np.arange(member_starts[-1])
    labelings, regrets = np.zeros((count, len(sites)), np.int32), np.full(shape, np.inf)
    last, offers, nothing = no_detours(shape, 0.0), no_detours(shape, np.inf), no_detours(len(members), -1.0)
    regrets[0] = 0
    walk(labelings[0], _row(last, 0), nothing, _row(offers, 0))
    # The energy above the optimum that each labeling's offer would lead to.
    offered = offers.regrets.copy()
    for rank in range(1, count):
        run.check()
        parents = offered[:rank].argmin(axis=0)
        taken = _row(offers, (parents, members))
        regrets[rank] = offered[parents, members]
        is_spent = regrets[rank] == np.inf
        if is_spent.all():
            break
        labelings[rank] = labelings[parents[0]] if len(members) == 1 else labelings[parents.repeat(sizes), sites]
        following = no_detours(len(members), np.inf)
        walk(labelings[rank], _row(last, (parents, members)), taken, following)
        for field in range(len(taken)):
            offers[field][parents, members], last[field][rank] = following[field], taken[field]
        # A member without another labeling is not walked again.
        last.decisions[rank, is_spent] = np.iinfo(np.int64).max
        walk(labelings[rank], _row(last, rank), nothing, _row(offers, rank))
        offered[parents, members] = regrets[parents, members] + following.regrets
        offered[rank] = regrets[rank] + offers.regrets[rank]
    return Ranking(labelings, regrets)


def _row(detours: Detours, index: int | tuple[I64, I64]) -> Detours:
    return Detours(detours.regrets[index], detours.decisions[index], detours.choices[index])


def with_energies(model: Model, ranking: Ranking, run: Run) -> Ranking:
    """Recomputes the finite energies from the model, and marks the labelings of the others with -1."""
    labelings, sizes = ranking.labelings, np.diff(members_of(model).starts)
    exists = (ranking.energies < np.inf).reshape(len(labelings), -1)
    energies = np.full(exists.shape, np.inf)
    for rank in np.flatnonzero(exists.any(axis=1)):
        if rank:
            run.check()
        energies[rank] = np.where(exists[rank], member_energies(model, labelings[rank]), np.inf)
    if not exists.all():
        labelings[~exists.repeat(sizes, axis=1)] = -1
    if (energies[1:] < energies[:-1]).any():
        # Energies that differ only by rounding came in the wrong order.
        order = np.argsort(energies, axis=0, kind="stable")
        labelings = np.take_along_axis(labelings, order.repeat(sizes, axis=1), axis=0)
        energies = np.take_along_axis(energies, order, axis=0)
    return Ranking(labelings, energies if model.members else energies[:, 0])


def empty_ranking(model: Model, count: int) -> Ranking:
    """Of a model that allows no labeling."""
    shape = (count, model.members.count) if model.members else (count,)
    return Ranking(np.full((count, model.sites), -1, np.int32), np.full(shape, np.inf))


@contextmanager
def refusing_when_late(run: Run) -> Iterator[None]:
    """`best` and `maximize` are exact or refused, so where one is asked, the time limit ends the run with a refusal."""
    try:
        yield
    except Stopped as stopped:
        asked = run.include & {"best", "maximize"}
        if asked and str(stopped) == "seconds":
            raise TooLarge(f"`{min(asked)}` did not finish in time. Allow more seconds.", "/stop/seconds") from None
        raise
