"""Loopy sum-product belief propagation (Pearl 1988), damped.

Messages that are exact on a tree are passed round the cycles until they settle. The beliefs then approximate the
marginals, usually with too much confidence, and nothing bounds their error. An iteration is a forward and a backward
pass.

Strong edges give the messages many places to settle, most of them far from the likely labelings: from flat messages,
the first rows of a picture decide for all the rest. So they start from a labeling of low energy.

They also cannot see that a whole region might change at once, and are surest of all inside one that is wrong. TRW-S's
beliefs do see it. On a large model, a trace of them is mixed into the marginals, so that these rank the errors.
"""

import dataclasses
import itertools
import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from solvers.algorithms.approximate.edge_sums import EdgeSums, edge_sums_memory
from solvers.algorithms.approximate.join_graph import clique_graph
from solvers.algorithms.approximate.local import above_labeling, as_marginals
from solvers.algorithms.approximate.margins import reweighted
from solvers.algorithms.approximate.propagation import Propagation, written_terms
from solvers.algorithms.approximate.scales import within_reason
from solvers.algorithms.approximate.timing import ending_early, with_share
from solvers.algorithms.contraction.factor_graph import factor_graph_memory
from solvers.algorithms.forests import rooted
from solvers.algorithms.messages import check_soft_messages
from solvers.engine.driver import solve
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver, option
from solvers.errors import TooLarge
from solvers.methods.dp import Dp
from solvers.methods.graph_cut import GraphCut
from solvers.model.build.cliques import NO_FACTORS
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import Array, Model
from solvers.model.traits import cost_range, table_entries
from solvers.runtime.jit import F64
from solvers.runtime.work import SECOND

# Messages that have not settled by now seldom do. `stop.iterations` overrides it.
_MOST_ITERATIONS = 200
# The share of the time for finding the starting labeling.
_START_SHARE = 0.5
# The share of a large model's marginals that comes from TRW-S's beliefs. It is below what the messages settle to, so it
# only orders the sites that they are sure of. More would make rare labels too likely where the messages are right.
_REGIONAL_SHARE, _LARGE_SITES = 1e-3, 1000
# The work of turning one label's belief into a probability.
_READING_WORK = 20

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
        check_soft_messages(model, run)
        return edge_sums_memory(model)

    def steps(self, model: Model, run: Run) -> Steps:
        if rooted(model):
            # One pass each way is all that a forest needs, and that is `dp`.
            yield from Dp().steps(model, run)
            return
        if cost_range(model).floor == math.inf:
            yield Progress(0, math.inf, model.first_guess(), proved=True, extras=lambda: {"log_partition": -math.inf})
            return
        start, regional = _start(model, run)
        run.check()
        sums = _sums(model, run)
        reading = _READING_WORK * model.entries + 2 * sums.pass_work * ("log_partition" in run.include)
        early = ending_early(run, min(reading / SECOND, run.seconds_left / 2))
        readout = _Readout(model, sums, run.include, start, regional)
        yield readout.progress(0)
        if start is not None:
            sums.lean_towards(start, run)
        for iteration in itertools.count(1):
            try:
                change = sums.iterate(early, self.damping)
            except Stopped:
                # Some beliefs have changed, so the labeling is read off again.
                yield readout.progress(iteration)
                raise
            yield readout.progress(iteration, final=change <= self.tolerance)
            if change <= self.tolerance:
                return
            if run.stop.iterations is None and iteration == _MOST_ITERATIONS:
                raise Stopped("iterations")


def _start(model: Model, run: Run) -> tuple[Array | None, F64 | None]:
    """A labeling of low energy, and on a large model TRW-S's beliefs.

    Factors are left out of the search, and if they make all the cycles there is none.
    """
    labeling, beliefs = run.initial, None
    if model.factor_count:
        if model.edge_count < model.sites:
            return labeling, None
        model = dataclasses.replace(model, terms=model.terms._replace(factors=NO_FACTORS))
    early = with_share(run, _START_SHARE)
    # The messages may fit in memory where the search does not.
    with suppress(TooLarge):
        if labeling is None and not GraphCut().objection(model):
            labeling = solve(model, GraphCut(), early).labeling
        has_regions = model.sites >= _LARGE_SITES and "marginals" in run.include
        if labeling is None or has_regions:
            found = reweighted(model, labeling, early)
            labeling = found.labeling if run.initial is None else run.initial
            beliefs = found.beliefs if has_regions else None
    return labeling, beliefs


def _sums(model: Model, run: Run) -> Sums:
    if not model.factor_count:
        return EdgeSums(model, run)
    terms = written_terms(model, run)
    return Propagation(terms, clique_graph(terms.cliques, model.sites, run), True, run)


class _Readout:
    """Gives each site its most probable label. Where those together are forbidden, the last allowed labeling stays."""

    def __init__(
        self, model: Model, sums: Sums, include: frozenset[str], start: Array | None, regional: F64 | None
    ) -> None:
        self._model, self._sums, self._include, self._regional = model, sums, include, regional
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
            extras["marginals"] = self._marginals()
        return extras

    def _marginals(self) -> F64 | None:
        """TRW-S's beliefs are taken as rises above the labeling, so they change no site's most probable label."""
        model, beliefs = self._model, np.array(self._sums.beliefs)
        is_forbidden = (model.costs == np.inf) | (beliefs == np.inf)
        marginals = as_marginals(beliefs, model)
        if marginals is None or self._regional is None or self._energy == math.inf:
            return marginals
        rises = above_labeling(self._regional, model, self._labeling)
        rises[is_forbidden] = np.inf
        if (regional := as_marginals(rises, model)) is not None:
            marginals *= 1 - _REGIONAL_SHARE
            regional *= _REGIONAL_SHARE
            marginals += regional
        return marginals
