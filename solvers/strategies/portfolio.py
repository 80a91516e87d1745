"""Which methods run on a discrete model, and in what order. The choice reads the model's structure and nothing else."""

import math

from solvers.algorithms.convex import jumps, parabolas
from solvers.algorithms.exact.buckets import QUICK_WORK
from solvers.algorithms.exact.proof import Proof
from solvers.algorithms.forests import rooted
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.patience import Patience
from solvers.engine.progress import Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.stages import relay, stage
from solvers.errors import Refusal
from solvers.methods.dp import Dp
from solvers.methods.elimination import Elimination, sweep_bits
from solvers.methods.graph_cut import GraphCut
from solvers.methods.icm import Icm
from solvers.methods.trws import Reweighting, Trws
from solvers.model.model import Model
from solvers.model.traits import cost_range, table_entries

# Up to this size a model is always worth a try at elimination and at a proof.
_SMALL_SITES = 3000
# The exact methods treat every clique as a table. With more entries than this, TRW-S makes better use of the time.
_MOST_ENTRIES = 200_000_000
# A gap below this share of the excess is left alone on a large model, unless the caller insists.
_SMALL_GAP = 0.01


def portfolio(model: Model, run: Run, insists: bool) -> Steps:
    """`insists` goes on until the optimum is proved; otherwise it ends when more work is not worth the wait."""
    if rooted(model):
        yield from relay(Dp(), model, run)
    elif not GraphCut().objection(model):
        yield from relay(GraphCut(), model, run)
    elif _may_be_narrow(model) and Elimination().is_quick(model, run):
        yield from relay(Elimination(), model, run)
    elif parabolas(model):
        yield from stage("jumps", jumps(model, run), run)
    elif model.factor_count:
        best = Incumbent(model, run)
        yield from stage("icm", best.descend(best.sweep), run)
        yield from _prove(Proof(best, insists).steps(), run)
    else:
        yield from _pairwise(model, run, insists)


def portfolio_memory(model: Model, run: Run) -> int:
    """The estimate of the first method that `portfolio` would run."""
    for method in (Dp(), GraphCut(), Trws()):
        if not method.objection(model):
            return method.memory(model, run)
    return Icm().memory(model, run)


def _may_be_narrow(model: Model) -> bool:
    bits = sweep_bits(model)
    if bits is not None:
        return bits + math.log2(model.entries) <= math.log2(QUICK_WORK)
    return model.sites <= _SMALL_SITES and table_entries(model) <= QUICK_WORK / 10


def _pairwise(model: Model, run: Run, insists: bool) -> Steps:
    provable = table_entries(model) <= _MOST_ENTRIES

    def enough(patience: Patience) -> bool:
        return (patience.stalled and provable) if insists else (patience.stalled or patience.exhausted)

    run.reserve(Trws().memory(model, run), "trws")
    passing = Reweighting(model, run)
    yield from stage("trws", passing.steps(enough), run)
    energy = passing.best.energy
    far = energy - (passing.bound or 0.0) >= _SMALL_GAP * (energy - cost_range(model).floor)
    if provable and (insists or far or model.sites <= _SMALL_SITES):
        proof, messages = Proof(passing.best, insists), passing.messages(run)
        del passing
        yield from _prove(proof.steps(messages), run)


def _prove(steps: Steps, run: Run) -> Steps:
    """There is a labeling by now, so a lack of memory ends the run and does not refuse it."""
    try:
        yield from stage("proof", steps, run)
    except Refusal:
        raise Stopped("memory") from None
