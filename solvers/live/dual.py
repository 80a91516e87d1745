"""A lower bound that can be raised in one place at a time: see `solvers.kernels.live.window`."""

from functools import partial

import numpy as np

from solvers.algorithms.cuts import edge_numbers
from solvers.algorithms.passing.network import edge_work
from solvers.algorithms.passing.sweeper import Sweeper
from solvers.engine.run import Run
from solvers.kernels.live.blocks import BLOCK_SITES, flag_blocks
from solvers.kernels.live.window import WINDOW_SCRATCH, Loans, Window, count_gaps, pass_window
from solvers.live.editable import EditableModel
from solvers.model.model import NO_I32, Model
from solvers.runtime.jit import I32
from solvers.runtime.parallel import in_chunks
from solvers.runtime.work import chunk_size


def dual_memory(model: Model) -> int:
    """The loans, and while they are first filled in, the messages and the lists of edges and sites."""
    return 8 * model.labels * (edge_numbers(model) + model.edge_count) + 120 * model.edge_count + 24 * model.sites


def visit_work(model: Model) -> float:
    """Of one site in one pass."""
    return 40 + 2 * model.labels + model.edge_count / model.sites * (edge_work(model) + 3 * model.labels)


class LocalDual:
    """The loans of all edges, and the gap that they leave below a labeling, by block of sites."""

    def __init__(self, editable: EditableModel, network: Sweeper, run: Run) -> None:
        """Goes on from the network's messages. They only say where to start, so any on this graph will do."""
        model = editable.model
        self._editable, self._chunk = editable, chunk_size(visit_work(model))
        values = np.zeros(2 * model.labels * edge_numbers(model), np.float32)
        self._loans = Loans(values, float(np.abs(model.shared_costs).max()))
        ends, numbers, _ = model.edge_list()
        earlier = network.earlier_ends()
        edges, messages = np.arange(len(ends)), np.empty((len(ends), model.labels))
        network.copy_messages(ends[edges, earlier], messages.reshape(-1), edges * model.labels)
        values.reshape(-1, model.labels)[2 * numbers + earlier] = messages
        del messages
        # A backward pass has left each message at its edge's earlier end. The next forward pass, made here in the same
        # order, pulls on every edge, which is what makes the loans a proof.
        order = network.sites.reshape(-1, network.width)[network.order()].reshape(-1)
        order = order[order >= 0]
        places = np.full(model.sites, -1, np.int32)
        places[order] = np.arange(len(order), dtype=np.int32)
        blocks = -(-model.sites // BLOCK_SITES)
        self._gaps, self._stale = np.empty(blocks), np.ones(blocks, bool)
        self.sweep(Window(order, places), run, forward=True)

    def sweep(self, window: Window, run: Run, forward: bool, labeling: I32 = NO_I32) -> I32:
        """One pass. Given the model's labeling, it returns a proposal for the window's sites."""
        model, size = self._editable.model, len(window.sites)
        proposal = np.empty(size if len(labeling) else 0, np.int32)
        self.note_costs(window.sites)
        visit = partial(
            pass_window, model.terms, self._loans, window, labeling, proposal, model.scratch(WINDOW_SCRATCH)
        )
        run.in_turn(
            visit if forward else lambda start, stop: visit(size - 1 - start, size - 1 - stop), size, self._chunk
        )
        return proposal

    def note_costs(self, sites: I32) -> None:
        self._stale[sites // BLOCK_SITES] = True

    def note_moved(self, sites: I32) -> None:
        flag_blocks(self._editable.model.terms.graph, sites, self._stale.view(np.uint8))

    def gap(self, labeling: I32) -> float:
        """The labeling's energy is at most this far above the optimum. Every site must allow some label."""
        model, stale = self._editable.model, np.flatnonzero(self._stale)

        def count(start: int, stop: int) -> None:
            count_gaps(model.terms, self._loans, labeling, stale[start:stop], self._gaps, model.scratch())

        in_chunks(count, len(stale), 1 + self._chunk // BLOCK_SITES)
        self._stale[:] = False
        return float(self._gaps.sum())
