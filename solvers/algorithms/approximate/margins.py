"""Min-sum beliefs on join graphs. A label's belief, above that of the best, estimates what taking it costs in all."""

from collections.abc import Iterator

from solvers.algorithms.approximate.join_graph import JoinGraph, clique_graph
from solvers.algorithms.approximate.propagation import Propagation, WrittenTerms, written_terms
from solvers.algorithms.approximate.widening import Budget, Widening, settle, settling_work
from solvers.engine.run import Run
from solvers.model.model import Array, Model
from solvers.runtime.jit import F64

# See `JoinGraph.weights`. With none, the cost of a change goes round the cycles and is counted again. With all, it is
# shared out among a bucket's groups, and a label is let off by whichever of them minds it least.
_CAUTION = 0.25
# A round may take this share of the work that is left. Only the last round's beliefs count, so it is most of it.
_ROUND_SHARE = 0.6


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
    return _beliefs(terms, clique_graph(terms.cliques, model.sites), labeling, run)


def _beliefs(terms: WrittenTerms, join: JoinGraph, labeling: Array | None, run: Run) -> F64:
    with run.memory.scope():
        propagation = Propagation(terms, join, False, run, _CAUTION)
        if labeling is not None:
            propagation.lean_towards(labeling, run)
        settle(propagation, run)
        return propagation.beliefs.copy()
