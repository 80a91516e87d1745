"""What a run may be asked beyond the best labeling."""

from typing import NamedTuple

from solvers.model.model import NO_I32
from solvers.runtime.jit import I32

# What `include` may name. `solvers.engine.extras` has the form of each answer.
EXTRAS = ("min_marginals", "marginals", "log_partition", "messages", "reparameterization")


class Questions(NamedTuple):
    """The particulars of `best`, `samples` and `maximize`. Each one that is asked is also named in `Run.include`."""

    best: int = 0  # how many labelings of lowest energy
    samples: int = 0  # how many labelings drawn from P(x)
    seed: int = 0  # of those draws
    maximize: I32 = NO_I32  # the sites of a marginal MAP question
    approximate: bool = False  # whether an approximate answer will do where the exact one does not fit
