"""Min-sum beliefs. A label's belief, above that of the site's best, estimates what taking it adds to the optimum."""

import dataclasses
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from solvers.algorithms.approximate.join_graph import JoinGraph, clique_graph
from solvers.algorithms.approximate.propagation import Propagation, WrittenTerms, written_terms
from solvers.algorithms.approximate.widening import Budget, Widening, settle, settling_work
from solvers.algorithms.passing.reweighting import Reweighting
from solvers.engine.run import Run, Stop, Stopped
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64

# See `JoinGraph.weights`. With none, the cost of a change goes round the cycles and is counted again. With all, it is
# shared out among a bucket's groups, and a label is let off by whichever of them minds it least.
_CAUTION = 0.25
# A round may take this share of the work that is left. Only the last round's beliefs count, so it is most of it.
_ROUND_SHARE = 0.6
# Iterations of TRW-S. On photographs, more go on raising the bound but rank the errors no better.
_REWEIGHTING_ITERATIONS = 24


class Reweighted(NamedTuple):
    labeling: Array  # the best that it knows, which may be forbidden
    bound: float | None
    beliefs: F64 | None  # shaped like the unary costs; `None` if there was no time for one iteration


def reweighted(model: Model, labeling: Array | None, run: Run) -> Reweighted:
    """The beliefs of TRW-S on a pairwise model. `labeling` is a good one, if one is known.

    They share an edge's cost out among the sites that it holds in place. So they are low all over a region that could
    change as a whole for little, which no method that looks at trees alone can see.
    """
    start = None if labeling is None else labeling.astype("int32")
    with run.memory.scope():
        passing = Reweighting(model, dataclasses.replace(run, stop=Stop(), initial=start))
        if start is not None:
            passing.overtaken()
        iterations, lap_started = 0, time.perf_counter()
        with suppress(Stopped):
            for progress in passing.steps(lambda _: False):
                iterations, lap = progress.iteration, time.perf_counter() - lap_started
                lap_started += lap
                # Halfway through a pass the messages do not all point one way, and reading them takes two more passes.
                if iterations == _REWEIGHTING_ITERATIONS or (iterations > 1 and run.seconds_left < 2 * lap):
                    break
        return Reweighted(passing.best.labeling, passing.bound, passing.beliefs() if iterations else None)


def widening_beliefs(model: Model, run: Run) -> Iterator[F64]:
    """The beliefs on ever wider join graphs, shaped like the unary costs."""
    terms, budget = written_terms(model, run), Budget(run)
    widening = Widening(terms)
    while join := widening.wider(_ROUND_SHARE * budget.left, run.memory.available / 2, run):
        yield _beliefs(terms, join, None, run)
        budget.spent += settling_work(join, join.sizes(terms.counts))


def loopy_beliefs(model: Model, labeling: Array | None, run: Run) -> F64:
    """The beliefs with a cluster for each clique, for a model too large for wider ones. They start at `labeling`."""
    terms = written_terms(model, run)
    return _beliefs(terms, clique_graph(terms.cliques, model.sites, run), labeling, run)


def _beliefs(terms: WrittenTerms, join: JoinGraph, labeling: Array | None, run: Run) -> F64:
    with run.memory.scope():
        propagation = Propagation(terms, join, False, run, _CAUTION)
        if labeling is not None:
            propagation.lean_towards(labeling, run)
        settle(propagation, run)
        return propagation.beliefs.copy()
