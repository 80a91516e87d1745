"""Loopy sum-product belief propagation (Pearl 1988), damped.

Messages that are exact on a tree are passed round the cycles until they settle. The beliefs then approximate the
marginals, usually with too much confidence, and nothing bounds their error. The labeling is the best one seen that
gives each site its most likely label. An iteration is a forward and a backward pass over the layout of `trws`.
"""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from solvers.algorithms.forests import rooted
from solvers.algorithms.passing.grid import grid_network, repels, suits_lanes
from solvers.algorithms.passing.network import Network, aligned, site_network
from solvers.engine.extras import probabilities
from solvers.engine.progress import Progress, Steps
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Requirement, Solver, option
from solvers.kernels.bp import FLOAT32_RANGE, SCRATCH_ROWS, Exchange, pass_sums
from solvers.kernels.layout import gather_rows
from solvers.kernels.terms import TABLE
from solvers.methods.dp import Dp
from solvers.model.kinds import FACTOR_GRAPHS
from solvers.model.model import Model

_MOST_ITERATIONS = 200
# A message this many nats high stands for a probability that float64 cannot tell from 0.
_FORBIDDING = 750.0


@dataclass(frozen=True)
class Bp(Solver):
    name = "bp"
    summary = "Loopy belief propagation: approximate marginals on graphs too wide for exact ones."
    guarantee = "Exact on forests. Elsewhere none: the result says `approximate`."
    takes = FACTOR_GRAPHS
    requires = (
        Requirement(
            "no factors of three or more sites, or no cycles",
            lambda model: "it has factors of three or more sites" if model.factor_count and not rooted(model) else None,
        ),
    )
    provides = frozenset({"marginals"})

    damping: float = option(0.3, "The share of its old value that a message keeps. More calms oscillation.", ge=0, lt=1)
    tolerance: float = option(1e-3, "Converged once no message changes by this many nats.", ge=0)

    def memory(self, model: Model, run: Run) -> int:
        return Dp().memory(model, run) if rooted(model) else 48 * model.entries + 8 * model.edge_count * model.labels

    def steps(self, model: Model, run: Run) -> Steps:
        if rooted(model):
            # One pass each way is all that a forest needs, and that is `dp`.
            yield from Dp().steps(model, run)
            return
        in_lanes = suits_lanes(model) and model.terms.pairwise.kind != TABLE and not repels(model)
        network = grid_network(model, run) if in_lanes and _resolves(model) else site_network(model, run)
        state, unit = network.state, 1 / network.scale
        plan = network.plan._replace(ceiling=max(network.plan.ceiling, _FORBIDDING))
        to_second = aligned(len(state.messages), state.messages.dtype)
        exchange = Exchange(to_second, state.costs.copy(), unit, float(self.damping), unit > FLOAT32_RANGE)

        def send(forward: bool, start: int, stop: int) -> float:
            return pass_sums(
                plan, state, exchange, network.pairwise, forward, network.scratch(SCRATCH_ROWS), start, stop
            )

        work = network.work * (3 if network.width > 1 else 8 + model.labels / 4)
        extras, labeling = partial(_marginals, network, exchange), model.first_guess()
        yield Progress(0, model.energy(labeling), labeling, approximate=True, extras=extras)
        for iteration in itertools.count(1):
            changes = [
                change for way in (True, False) for change in network.each_node(run, way, partial(send, way), work)
            ]
            labeling, final = network.labeling(), max(changes) <= self.tolerance
            yield Progress(iteration, model.energy(labeling), labeling, final=final, approximate=True, extras=extras)
            if run.stop.iterations is None and iteration == _MOST_ITERATIONS:
                raise Stopped("iterations")


def _resolves(model: Model) -> bool:
    """Whether float32, in units of the strongest edge, holds a nat with digits to spare."""
    return 1e-6 < float(np.ptp(model.shared_costs) * model.terms.graph.weights.max()) < 1e4


def _marginals(network: Network, exchange: Exchange) -> dict[str, Any]:
    model, width, beliefs = network.model, network.width, np.empty(network.model.entries)
    if network.floor == np.inf:
        return {}
    starts = width * network.plan.rows[network.cells // width] + network.cells % width
    gather_rows(exchange.beliefs, starts, width, exchange.unit, beliefs, model.label_starts, model.label_counts)
    return {"marginals": probabilities(beliefs, model.label_starts)}
