"""Which methods run on a discrete model, and in what order. The choice reads its structure and the memory limit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from solvers.algorithms.contraction.buckets import QUICK_WORK
from solvers.algorithms.contraction.grids import sweep_bits
from solvers.algorithms.convex import jumps, parabolas
from solvers.algorithms.cuts import cut_memory
from solvers.algorithms.forests import rooted
from solvers.algorithms.gathering import gathering_memory, on_gathered_copy
from solvers.algorithms.incumbent import Incumbent
from solvers.algorithms.passing.layouts import LayOut, laid_out
from solvers.algorithms.passing.reweighting import Reweighting, reweighting_memory
from solvers.algorithms.passing.slabs import in_slabs, slab_memory, slab_thickness
from solvers.algorithms.patience import Patience
from solvers.algorithms.proofs.proof import Proof
from solvers.engine.progress import Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.engine.stages import relay, stage
from solvers.errors import Refusal
from solvers.methods.dp import Dp
from solvers.methods.elimination import Elimination
from solvers.methods.graph_cut import GraphCut, gathering_pays
from solvers.methods.trws import messages_memory
from solvers.model.model import Model
from solvers.model.traits import cost_range, table_entries
from solvers.strategies.turns import Turns, expansion_is_likely, smooths, turns_memory

# Up to this size a model is always worth a try at elimination and at a proof.
_SMALL_SITES = 3000
# The exact methods treat every clique as a table. With more entries than this, TRW-S makes better use of the time.
_MOST_ENTRIES = 200_000_000
# A gap below this share of the excess is left alone on a large model, unless the caller insists.
_SMALL_GAP = 0.01


def portfolio(model: Model, run: Run, insists: bool, lay_out: LayOut = laid_out) -> Steps:
    """`insists` goes on until the optimum is proved; otherwise it ends when more work is not worth the wait."""
    if method := _exact_method(model, run):
        yield from relay(method, model, run)
    elif not model.factor_count and reweighting_memory(model) > run.memory.available:
        yield from _in_little_memory(model, run)
    elif _may_be_narrow(model) and Elimination().is_quick(model, run):
        yield from relay(Elimination(), model, run)
    elif parabolas(model) and 2 * cut_memory(model) <= run.memory.available:
        yield from stage("jumps", jumps(model, run), run)
    elif model.factor_count:
        run.reserve(_incumbent_memory(model), "icm")
        best = Incumbent(model, run)
        yield from stage("icm", best.descend(best.sweep), run)
        with _stopping_for_memory():
            yield from stage("proof", Proof(best, insists).steps(), run)
    elif lay_out is laid_out and expansion_is_likely(model):
        # A layout that the caller keeps is for the model itself, never for a copy.
        pairwise = partial(_pairwise, run=run, insists=insists, lay_out=lay_out)
        yield from on_gathered_copy(model, run, pairwise, turns_memory(model, run))
    else:
        yield from _pairwise(model, run, insists, lay_out)


def portfolio_memory(model: Model, run: Run) -> int:
    """What `portfolio` takes of the memory that is available, or needs at the least. A proof may take more."""
    if method := _exact_method(model, run):
        needed, gathers = method.memory(model, run), isinstance(method, GraphCut) and gathering_pays(model)
        return needed + gathers * gathering_memory(model, run, needed)
    if model.factor_count:
        return _incumbent_memory(model)
    if reweighting_memory(model) <= run.memory.available:
        needed = turns_memory(model, run)
        return needed + expansion_is_likely(model) * gathering_memory(model, run, needed)
    labeling = _incumbent_memory(model)
    thickness = slab_thickness(model, run.memory.available - labeling)
    return labeling + (slab_memory(model, thickness) if thickness else 0)


def _exact_method(model: Model, run: Run) -> Solver | None:
    """The method that solves a model of this structure outright, if there is one and it fits in memory."""
    method = Dp() if rooted(model) else None if GraphCut().objection(model) else GraphCut()
    return method if method and method.memory(model, run) <= run.memory.available else None


def _in_little_memory(model: Model, run: Run) -> Steps:
    """A good labeling without a bound is better than a refusal. ICM is first, so a time limit leaves no part raw."""
    run.reserve(_incumbent_memory(model), "the labeling")
    best = Incumbent(model, run)
    yield from stage("icm", best.descend(best.sweep), run)
    if thickness := slab_thickness(model, run.memory.available):
        with _stopping_for_memory():
            yield from stage("trws", in_slabs(best, thickness), run)
    raise Stopped("memory")


def _incumbent_memory(model: Model) -> int:
    """Each site's label and its flags, with a little for what ICM needs at a time."""
    return 6 * model.sites


def _may_be_narrow(model: Model) -> bool:
    bits = sweep_bits(model)
    if bits is not None:
        return bits + math.log2(model.entries) <= math.log2(QUICK_WORK)
    return model.sites <= _SMALL_SITES and table_entries(model) <= QUICK_WORK / 10


def _pairwise(model: Model, run: Run, insists: bool, lay_out: LayOut) -> Steps:
    provable = table_entries(model) <= _MOST_ENTRIES
    always_proves = provable and (insists or model.sites <= _SMALL_SITES)

    def enough(patience: Patience) -> bool:
        if insists:
            return patience.stalled and provable
        return patience.stalled or patience.exhausted or patience.settled

    with run.memory.scope():
        passing = Reweighting(model, run, lay_out)
        yield from Turns(passing, enough, keeps_messages=always_proves or bool(run.include)).steps()
        best = passing.best
        far = best.energy - (passing.bound or 0.0) >= _SMALL_GAP * (best.energy - cost_range(model).floor)
        # Where edges smooth, expansion has done what the proof's search could, and the gap is the bound's.
        if not always_proves and not (provable and far and not smooths(model)):
            return
        with _stopping_for_memory():
            run.reserve(messages_memory(model), "the messages")
        messages = passing.messages(run)
        del passing
    with _stopping_for_memory():
        run.reserve(_incumbent_memory(model) + messages.to_first.nbytes + messages.to_second.nbytes, "the messages")
        yield from stage("proof", Proof(best, insists).steps(messages), run)


@contextmanager
def _stopping_for_memory() -> Iterator[None]:
    """Once there is a labeling, a lack of memory ends the run and does not refuse it."""
    try:
        yield
    except Refusal:
        raise Stopped("memory") from None
