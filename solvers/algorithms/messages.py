"""What one message across an edge costs. See `solvers.kernels.convolve` for how each kind is made."""

import math

from solvers.engine.run import Run
from solvers.errors import TooLarge
from solvers.kernels.convolve import FLOAT64_RANGE
from solvers.kernels.terms import LINEAR, POTTS, TABLE
from solvers.model.model import Model
from solvers.model.traits import table_entries
from solvers.runtime.work import SECOND

# In units of work: a label of a named potential, an entry of a table, and an exponential or a logarithm.
_LABEL_WORK, _ENTRY_WORK, _EXPONENTIAL_WORK = 3, 0.15, 5
# With at most this many labels, the differences between potentials are too small to be worth working out.
_FEW_LABELS = 64
# A message cannot be interrupted, so it may take only this share of the time limit, or else these seconds.
_SHARE_OF_LIMIT, _ALWAYS_ALLOWED_SECONDS = 0.25, 0.25


def message_work(model: Model, soft: bool) -> float:
    """Of a typical edge. `soft` is for sum-product."""
    labels, pairwise, weights = model.labels, model.terms.pairwise, model.terms.graph.weights
    per_label = _LABEL_WORK + 2 * soft * _EXPONENTIAL_WORK
    if len(pairwise.table_starts) or pairwise.kind == TABLE or labels <= _FEW_LABELS:
        entries = table_entries(model) / max(1, model.edge_count) if labels > _FEW_LABELS else labels**2
        return per_label * labels + (_EXPONENTIAL_WORK if soft else _ENTRY_WORK) * entries
    if pairwise.kind == POTTS or not model.edge_count:
        return 2 * per_label * labels
    lowest, highest = sorted(float(weight) * pairwise.tables[0] for weight in (weights.min(), weights.max()))
    if not soft:
        return per_label * labels * (math.log2(labels) ** 2 / 2 if lowest < 0 else 2)
    if pairwise.kind == LINEAR and pairwise.cap >= labels - 1:
        return 4 * per_label * labels
    if lowest < 0 or highest >= FLOAT64_RANGE or len(model.terms.unary.starts):
        return _EXPONENTIAL_WORK * labels**2
    reach = min(labels, pairwise.cap if pairwise.kind == LINEAR else math.sqrt(pairwise.cap))
    return labels * (per_label + 2 * _ENTRY_WORK * reach)


def check_soft_messages(model: Model, run: Run) -> None:
    """Refuses sum-product where one message alone would make the run miss its time limit."""
    seconds = message_work(model, soft=True) / SECOND
    if seconds > max(_ALWAYS_ALLOWED_SECONDS, _SHARE_OF_LIMIT * (run.deadline - run.started)):
        detail = f"With {model.labels:,} labels, summing over one edge of this potential takes about {seconds:.2g} s."
        raise TooLarge(
            f"{detail} Allow {seconds / _SHARE_OF_LIMIT:.0f} seconds or more, or use fewer labels.", "/stop/seconds"
        )
