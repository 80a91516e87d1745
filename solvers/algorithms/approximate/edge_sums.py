"""Sum-product messages over the edges of a pairwise model, laid out as for TRW-S. It never writes out a table."""

import math
from functools import partial

import numpy as np

from solvers.algorithms.approximate.scales import HIGHEST_MESSAGE, leaning
from solvers.algorithms.passing.grid import grid_network, repels, suits_lanes
from solvers.algorithms.passing.network import aligned, site_network
from solvers.engine.run import Run
from solvers.kernels.passing.bp import FLOAT32_RANGE, HOLD, MEASURE, SCRATCH_ROWS, SEND, Exchange, pass_sums
from solvers.kernels.passing.layout import gather_rows
from solvers.kernels.passing.trws import Beliefs
from solvers.kernels.terms import TABLE
from solvers.model.model import Array, Model
from solvers.model.traits import cost_range
from solvers.runtime.jit import F64, I32

# A message this many nats high stands for a probability that float64 cannot tell from 0.
_FORBIDDING = 750.0
# Float32 holds a nat with digits to spare while the strongest edge costs between these many. Outside, float64 is used.
_LANE_COSTS = (1e-6, 1e4)


def edge_sums_memory(model: Model) -> int:
    """The bytes beside those that the network reserves."""
    return 80 * model.entries + 8 * model.edge_count * model.labels


class EdgeSums:
    """Two messages for each edge, and each site's belief. It has the methods of `Propagation`."""

    def __init__(self, model: Model, run: Run) -> None:
        in_lanes = suits_lanes(model) and model.terms.pairwise.kind != TABLE and not repels(model)
        strongest = float(np.ptp(model.shared_costs) * model.terms.graph.weights.max()) if in_lanes else 0.0
        in_lanes = _LANE_COSTS[0] < strongest < _LANE_COSTS[1]
        self._network = network = grid_network(model, run) if in_lanes else site_network(model, run)
        ceiling = min(max(network.plan.ceiling / network.scale, _FORBIDDING), HIGHEST_MESSAGE)
        self._plan = network.plan._replace(ceiling=ceiling * network.scale)
        to_second = aligned(len(network.state.messages), network.state.messages.dtype)
        beliefs = aligned(len(network.state.costs), network.state.costs.dtype)
        beliefs[:] = network.state.costs
        self._exchange = Exchange(to_second, beliefs, 1 / network.scale, 0.0, 0.0, strongest > FLOAT32_RANGE)
        # Beside a pass of TRW-S, each entry needs an exp and an ln.
        self.pass_work = network.work * (3 if in_lanes else 8 + model.labels / 4)

    def _pass(self, run: Run, state: Beliefs, exchange: Exchange, task: int, forward: bool) -> list[float]:
        network = self._network
        send = partial(pass_sums, self._plan, state, exchange, network.pairwise, task, forward)
        return network.each_node(
            run, forward, lambda start, stop: send(network.scratch(SCRATCH_ROWS), start, stop), self.pass_work
        )

    def iterate(self, run: Run, damping: float) -> float:
        """A forward and a backward pass. Returns the largest change of a message, in nats."""
        state, exchange = self._network.state, self._exchange._replace(damping=float(damping))
        return max(self._pass(run, state, exchange, SEND, True) + self._pass(run, state, exchange, SEND, False))

    def lean_towards(self, labeling: Array, run: Run) -> None:
        """Sets the messages to what they are when all sites are sure of these labels."""
        network, model = self._network, self._network.model
        # Where edges forbid, sites that were quite sure would forbid each other every change.
        cost = leaning(model) if cost_range(model).forbids else math.inf
        network.state.labeling[network.cells] = labeling
        self._pass(run, network.state, self._exchange._replace(leaning=cost * network.scale), HOLD, True)

    def labeling(self) -> I32:
        """Each site's label of lowest belief."""
        return self._network.labeling()

    @property
    def beliefs(self) -> F64:
        """In nats, shaped like the unary costs."""
        network, exchange = self._network, self._exchange
        model, width, beliefs = network.model, network.width, np.empty(network.model.entries)
        starts = width * network.plan.rows[network.cells // width] + network.cells % width
        gather_rows(exchange.beliefs, starts, width, exchange.unit, beliefs, model.label_starts, model.label_counts)
        return beliefs

    def log_partition(self) -> float:
        """The Bethe estimate. It takes one more pass, which leaves the beliefs and labels as they are."""
        network, model = self._network, self._network.model
        state = network.state._replace(labeling=np.empty_like(network.state.labeling))
        exchange = self._exchange._replace(beliefs=np.empty_like(self._exchange.beliefs))
        free_energy = sum(self._pass(Run(), state, exchange, MEASURE, True))
        # A lane without a site counts as one whose labels all cost nothing.
        empty_cells = len(network.sites) - model.sites
        log_partition = -free_energy - network.floor - empty_cells * math.log(model.labels)
        # An edge that allows none of its sites' labels leaves inf - inf.
        return -math.inf if math.isnan(log_partition) else log_partition
