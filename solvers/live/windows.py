"""The sites around a change, and the moves that improve their labels while all others keep theirs."""

import numpy as np

from solvers.algorithms.expansions import Expansions
from solvers.algorithms.incumbent import Incumbent
from solvers.engine.run import Run
from solvers.kernels.live.window import Window, cut_out, widen
from solvers.kernels.terms import UnaryCosts
from solvers.model.build.graphs import from_ends
from solvers.model.model import NO_I64, Model
from solvers.runtime.jit import I32


class Vicinity:
    """The sites within a growing distance of some others. One object serves one change after another."""

    def __init__(self, model: Model) -> None:
        self._graph = model.terms.graph
        self._places, self._by_distance = np.full(model.sites, -1, np.int32), np.empty(model.sites, np.int32)
        self._ring = self.size = self._distance = 0  # the outermost ring starts at `_ring`

    def centre_on(self, sites: I32) -> None:
        """They must be distinct."""
        self._places[self._by_distance[: self.size]] = -1
        self._places[sites], self._by_distance[: len(sites)] = 0, sites
        self._ring, self.size, self._distance = 0, len(sites), 0

    def reach(self, distance: int, most: int) -> Window:
        """Those up to this many edges away, or fewer rings if that is over `most` sites."""
        while self._distance < distance and self._ring < self.size < most:
            self._ring, self.size = (
                self.size,
                widen(self._graph, self._places, self._by_distance, self._ring, self.size),
            )
            self._distance += 1
        sites = np.sort(self._by_distance[: self.size])
        self._places[sites] = np.arange(self.size, dtype=np.int32)
        return Window(sites, self._places)

    @property
    def rim(self) -> I32:
        """The outermost ring. It is empty once no other site can be reached."""
        return self._by_distance[self._ring : self.size]


def window_memory(model: Model, sites: int) -> int:
    """For a window of so many sites: their costs, and for each edge its place in a list, in a cut and in kept flows."""
    return int(sites * (8 * model.labels + 100 + model.edge_count / model.sites * (100 + 4 * model.labels)))


def window_incumbent(model: Model, window: Window, labeling: I32, most: float, run: Run) -> Incumbent:
    """The window's labels, on a model of the window alone. `most` is as for `cut_out`."""
    graph, size = model.terms.graph, len(window.sites)
    room = size * len(model.offsets) or int((graph.starts[window.sites + 1] - graph.starts[window.sites]).sum())
    costs, ends, weights = np.empty(size * model.labels), np.empty((room, 2), np.int32), np.empty(room)
    edges = cut_out(model.terms, window, labeling, most, costs, ends.reshape(-1), weights)
    topology = from_ends(size, ends[:edges], weights[:edges])
    unary = UnaryCosts(costs.view(np.uint8), 0, NO_I64, model.labels, False)
    part = Model(model.terms._replace(unary=unary, graph=topology.graph), (size,), edges)
    return Incumbent(part, run, labeling[window.sites])


def expand_labels(best: Incumbent, labels: I32) -> None:
    """Offers each of these labels to every site, once."""
    moves = Expansions(best, keeps_flows=False)
    for label in labels.tolist():
        moves.expand(label)
