"""Which layout TRW-S uses for a model, and what it takes."""

from collections.abc import Callable

from solvers.algorithms.passing.coarse import warm_memory, warm_network
from solvers.algorithms.passing.grid import grid_memory, grid_network, suits_lanes
from solvers.algorithms.passing.network import site_memory, site_network
from solvers.algorithms.passing.rows import row_memory, row_network, suits_rows
from solvers.algorithms.passing.sweeper import Sweeper
from solvers.algorithms.passing.units import edge_range, fits_shorts, typical_unary
from solvers.engine.run import Run
from solvers.model.model import Model

# Gives a model its layout. A caller that keeps messages between runs supplies its own.
LayOut = Callable[[Model, Run], Sweeper]

# Fewer entries of messages stay in the cache as float32, where 16 bits would save no time and prove less.
_FEWEST_NARROW_ENTRIES = 2_000_000
# Where a site's edges together are weaker than this many typical margins, evidence reaches only a few sites far, and
# coarser grids save fewer iterations than they cost.
_LEAST_WARM_STRENGTH = 5


def _is_narrow(model: Model) -> bool:
    return model.edge_count * model.labels >= _FEWEST_NARROW_ENTRIES and fits_shorts(model)


def _starts_warm(model: Model) -> bool:
    edges = edge_range(model)
    strength = 2 * len(model.offsets) * edges.strong * edges.spread
    return edges.forbids or strength >= _LEAST_WARM_STRENGTH * typical_unary(model).margin


def layout_memory(model: Model) -> int:
    if suits_lanes(model):
        return (warm_memory if _starts_warm(model) else grid_memory)(model, _is_narrow(model))
    return row_memory(model) if suits_rows(model) else site_memory(model)


def laid_out(model: Model, run: Run) -> Sweeper:
    """Reserves up to `layout_memory`."""
    if suits_lanes(model):
        return (warm_network if _starts_warm(model) else grid_network)(model, run, _is_narrow(model))
    return row_network(model, run) if suits_rows(model) else site_network(model, run)
