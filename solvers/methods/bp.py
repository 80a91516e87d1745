"""Loopy sum-product belief propagation (Pearl 1988), damped.

Messages that are exact on a tree are passed round the cycles until they settle. The beliefs then approximate the
marginals, usually with too much confidence, and nothing bounds their error. An iteration is a forward and a backward
pass.

Strong edges give the messages many places to settle, most of them far from the likely labelings: from flat messages,
the first rows of a picture decide for all the rest. So they start from a labeling of low energy.
"""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from solvers.algorithms.approximate.edge_sums import EdgeSums, edge_sums_memory
from solvers.algorithms.approximate.join_graph import clique_graph
from solvers.algorithms.approximate.propagation import Propagation, written_terms
from solvers.algorithms.approximate.scales import within_reason
from solvers.algorithms.approximate.timing import ending_early, with_share
from solvers.algorithms.exact.factor_graph import factor_graph_memory
from solvers.algorithms.forests import rooted
from solvers.engine.driver import solve
from solvers.engine.extras import probabilities
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stop, Stopped
from solvers.engine.solver import Solver, option
from solvers.engine.work import SECOND
from solvers.methods.dp import Dp
from solvers.methods.graph_cut import GraphCut
from solvers.methods.trws import Trws
from solvers.model.build.cliques import NO_FACTORS
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import Array, Model
from solvers.model.traits import cost_range, table_entries

# Messages that have not settled by now seldom do. `stop.iterations` overrides it.
_MOST_ITERATIONS = 200
# The search for the starting labeling. More finds a slightly better one, which the messages would mostly find anyway.
_START_ITERATIONS = 16
_START_SHARE = 0.5
# The work of turning one label's belief into a probability.
_READING_WORK = 25

Sums = EdgeSums | Propagation


@dataclass(frozen=True)
class Bp(Solver):
    name = "bp"
    summary = "Loopy belief propagation: approximate marginals and ln Z on graphs too wide for exact ones."
    guarantee = "Exact on forests. Elsewhere none: the result says `approximate`."
    takes = FACTOR_GRAPHS
    provides = frozenset({"marginals", "log_partition"})
    takes_initial = True

    damping: float = option(0.3, "The share of its old value that a message keeps. More calms oscillation.", ge=0, lt=1)
    tolerance: float = option(1e-3, "Converged once no message changes by this many nats.", ge=0)

    def memory(self, model: Model, run: Run) -> int:
        if rooted(model):
            return Dp().memory(model, run)
        if model.factor_count:
            # `Propagation` reserves its tables itself.
            return 48 * model.entries + factor_graph_memory(model) + 8 * table_entries(model)
        return edge_sums_memory(model)

    def steps(self, model: Model, run: Run) -> Steps:
        if rooted(model):
            # One pass each way is all that a forest needs, and that is `dp`.
            yield from Dp().steps(model, run)
            return
        if cost_range(model).floor == math.inf:
            yield Progress(0, math.inf, model.first_guess(), proved=True, extras=lambda: {"log_partition": -math.inf})
            return
        start = _start(model, run)
        sums = _sums(model, run)
        reading = _READING_WORK * model.entries + 2 * sums.pass_work * ("log_partition" in run.include)
        early, readout = ending_early(run, reading / SECOND), _Readout(model, sums, run.include, start)
        yield readout.progress(0)
        if start is not None:
            sums.lean_towards(start, run)
        for iteration in itertools.count(1):
            try:
                # Without a whole iteration there is no answer, so the first may use all the time.
                change = sums.iterate(early if iteration > 1 else run, self.damping)
            except Stopped:
                # Some beliefs have changed, so the labeling is read off again.
                yield readout.progress(iteration)
                raise
            yield readout.progress(iteration, final=change <= self.tolerance)
            if change <= self.tolerance:
                return
            if run.stop.iterations is None and iteration == _MOST_ITERATIONS:
                raise Stopped("iterations")


def _start(model: Model, run: Run) -> Array | None:
    """A labeling of low energy. Factors are left out of the search, and if they make all the cycles there is none."""
    if run.initial is not None:
        return run.initial
    if model.factor_count:
        if model.edge_count < model.sites:
            return None
        model = dataclasses.replace(model, terms=model.terms._replace(factors=NO_FACTORS))
    solver = Trws() if GraphCut().objection(model) else GraphCut()
    return solve(model, solver, with_share(run, _START_SHARE, Stop(iterations=_START_ITERATIONS))).labeling


def _sums(model: Model, run: Run) -> Sums:
    if not model.factor_count:
        return EdgeSums(model, run)
    terms = written_terms(model, run)
    return Propagation(terms, clique_graph(terms.cliques, model.sites), True, run)


class _Readout:
    """Gives each site its most probable label. Where those together are forbidden, the last allowed labeling stays."""

    def __init__(self, model: Model, sums: Sums, include: frozenset[str], start: Array | None) -> None:
        self._model, self._sums, self._include = model, sums, include
        self._labeling = model.first_guess() if start is None else start
        self._energy = model.energy(self._labeling)

    def progress(self, iteration: int, final: bool = False) -> Progress:
        if iteration:
            labeling = self._sums.labeling()
            if (energy := self._model.energy(labeling)) < math.inf:
                self._labeling, self._energy = labeling, energy
        extras = partial(self._extras, iteration > 0)
        return Progress(
            iteration, self._energy, self._labeling, final=final, definitive=True, approximate=True, extras=extras
        )

    def _extras(self, has_iterated: bool) -> dict[str, Any]:
        extras: dict[str, Any] = {}
        if "log_partition" in self._include and has_iterated:
            extras["log_partition"] = within_reason(self._sums.log_partition(), self._model, self._energy)
        if "marginals" in self._include:
            beliefs, starts = self._sums.beliefs, self._model.label_starts
            # Zeros that leave a site no label prove that there is no distribution.
            if np.minimum.reduceat(beliefs, starts[:-1]).max() < math.inf:
                extras["marginals"] = probabilities(beliefs, starts)
        return extras
