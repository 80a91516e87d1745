"""The answers that `estimating` has so far, and how they are read off whenever the run ends."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from solvers.algorithms.approximate.gibbs import gibbs_samples
from solvers.algorithms.approximate.local import above_labeling, as_marginals, local_costs, local_log_masses
from solvers.algorithms.approximate.scales import within_reason
from solvers.engine.progress import Progress
from solvers.engine.run import Run
from solvers.model.members import member_energies
from solvers.model.model import Array, Model
from solvers.model.traits import cost_range
from solvers.runtime.jit import F64
from solvers.runtime.work import SECOND

# Chains that start from the one best labeling. More let more threads share the work, and each needs its own burn-in.
_CHAINS = 4
# The work that samples get, for each second that the request allows. It is counted, so that a seed gives the same
# samples each time, and so it must leave room for a slower machine.
SAMPLING_PACE = 0.3 * SECOND


def allowed_seconds(run: Run) -> float:
    """What the request allows in all. It is rounded, as the clock's last digits must not change a count of work."""
    return round(min(run.deadline - run.started, 3600.0), 3)


@dataclass
class Estimates:
    """Each stage fills in what it has found. What none has reached is worked out from the labeling alone.

    The callables are only called if the run ends, and return `None` if they have nothing yet.
    """

    model: Model
    run: Run  # its deadline leaves the time to read the answers off
    labeling: Array
    energy: float
    bound: float | None = None
    beliefs: Callable[[], F64 | None] = lambda: None  # of min-sum, shaped like the unary costs
    marginals: Callable[[], F64 | None] = lambda: None
    log_partition: Callable[[], float | None] = lambda: None
    chain_starts: Callable[[], Array | None] = lambda: None  # allowed labelings, about as P(x) would give them
    iteration: int = 0

    @property
    def allowed(self) -> Array | None:
        """The labeling, unless it is forbidden."""
        return self.labeling if self.energy < math.inf else None

    @property
    def is_infeasible(self) -> bool:
        return self.bound == math.inf

    def offer(self, labeling: Array | None, bound: float | None = None) -> None:
        if labeling is not None and (energy := self.model.energy(labeling)) <= self.energy:
            self.labeling, self.energy = labeling, energy
        if bound is not None:
            self.bound = bound if self.bound is None else max(self.bound, bound)

    def progress(self, method: str, is_last: bool = False) -> Progress:
        """Only the last has the bound, as the driver ends a run once its labeling is proved optimal."""
        self.iteration += 1
        return Progress(
            self.iteration,
            self.energy,
            self.labeling,
            self.bound if is_last else None,
            approximate=not self.is_infeasible,
            extras=self._extras,
            method=method,
        )

    def _extras(self) -> dict[str, Any]:
        model, include = self.model, self.run.include
        if self.is_infeasible or cost_range(model).floor == math.inf:
            return {"log_partition": -math.inf, "min_marginals": np.full(model.entries, np.inf)}
        extras: dict[str, Any] = {}
        if "samples" in include:
            extras["samples"] = self._samples()
        if "marginals" in include:
            found = self.marginals()
            extras["marginals"] = self._local_marginals() if found is None else found
        if "log_partition" in include:
            extras |= self._log_partitions()
        if "min_marginals" in include and self.allowed is not None:
            extras["min_marginals"] = self._min_marginals()
        return extras

    def _local_marginals(self) -> F64 | None:
        return as_marginals(local_costs(self.model, self.labeling), self.model)

    def _log_partitions(self) -> dict[str, Any]:
        model = self.model
        if (found := self.log_partition()) is not None:
            return {"log_partition": within_reason(found, model, self.energy)}
        if self.allowed is None:
            # With nothing to go on, the highest value that it could have will do.
            return {"log_partition": within_reason(math.inf, model, self.energy)}
        gains = local_log_masses(model, self.labeling)
        extras = {"log_partition": float(gains.sum()) - self.energy}
        if model.members is None:
            return extras
        return extras | {"log_partitions": model.members.sums(gains) - member_energies(model, self.labeling)}

    def _min_marginals(self) -> F64:
        """The labeling's own labels have its energy. No other has more than changing that one site would give."""
        model, labeling = self.model, self.labeling
        rises = above_labeling(local_costs(model, labeling), model, labeling)
        if (beliefs := self.beliefs()) is not None:
            np.minimum(rises, above_labeling(beliefs, model, labeling), out=rises)
            # Beliefs have a ceiling, which forbidden labels do not.
            rises[model.costs == np.inf] = np.inf
        if model.members is None:
            return np.add(rises, self.energy, out=rises)
        entries = np.diff(model.label_starts[model.members.starts])
        return rises + np.repeat(member_energies(model, labeling), entries)

    def _samples(self) -> Array | None:
        starts, run = self.chain_starts(), self.run
        if starts is None and self.allowed is not None:
            starts = np.tile(self.allowed, (_CHAINS, 1))
        if starts is None:
            return None
        rng, work = np.random.default_rng([run.questions.seed, 1]), SAMPLING_PACE * allowed_seconds(run)
        return gibbs_samples(self.model, starts, run.questions.samples, work, rng, run)
