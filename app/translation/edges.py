"""From `graph` and `pairwise` to the edges and their potential."""

import math
from typing import Any

import numpy as np

from app.schemas.model import Adjacency, Chain, Edges, GraphSpec, Grid, ModelSpec, PairwiseTable, Potts
from app.translation.arrays import read_arrays
from app.translation.factors import one_scale
from app.translation.matrices import read_matrix
from app.translation.names import Names
from app.translation.reader import Reader
from app.translation.unary import Sites
from solvers.errors import Invalid
from solvers.kernels.terms import TABLE, Pairwise
from solvers.model.build import graphs, grids, potentials
from solvers.model.build.costs import Scale
from solvers.model.build.graphs import Topology
from solvers.model.model import Array, Members, list_edges, shape_text

# A table entry as it is checked, as a cost, and in its transposed or joined copy.
_BYTES_PER_ENTRY = 24


def read_edges(
    spec: ModelSpec, names: Names, sites: Sites, members: Members | None, reader: Reader
) -> tuple[Topology | None, Pairwise | None]:
    graph, potential, labels = spec.graph, spec.pairwise, sites.costs.labels
    if graph is None:
        return None, None
    if potential is None:
        _check_without_edges(graph, sites.costs.shape, bool(spec.stacked))
        return None, None
    fit = (sites.costs.shape, spec.stacked)
    topology = reader.once("graph", (graph, spec.sites), fit, lambda: _topology(graph, names, sites, members, reader))
    if isinstance(potential, PairwiseTable):
        return _with_tables(graph, potential, topology, sites, members, reader)
    if isinstance(potential, Potts) and (numbers := names.numbered_labels()) is not None:
        topology = graphs.as_edge_list(topology, reader.reserve)
        ends = list_edges(topology.graph).ends
        return topology, potentials.potts_by_name(potential.weight, ends, *numbers, reader.reserve)
    kind, cap = potentials.KINDS[potential.type], getattr(potential, "cap", None)
    return topology, reader.once(
        "named", (potential,), labels, lambda: potentials.named(kind, potential.weight, cap, labels)
    )


def _topology(graph: GraphSpec, names: Names, sites: Sites, members: Members | None, reader: Reader) -> Topology:
    shape, stacked = sites.costs.shape, members is not None and members.stacked
    if isinstance(graph, Grid):
        return _grid(graph, sites, stacked, reader)
    copies, count = (shape[0], math.prod(shape[1:])) if stacked else (None, math.prod(shape))
    if isinstance(graph, Adjacency):
        matrix = read_matrix(graph.matrix, reader.parts, "/model/graph/matrix", reader.reserve)
        return graphs.adjacency(count, matrix, reader.reserve, copies)
    weights = reader.optional_array(graph.weights, "/model/graph/weights")
    if isinstance(graph, Edges):
        return graphs.edge_list(count, _ends(graph.edges, names, reader), weights, reader.reserve, copies)
    _check_chain_axes(shape, stacked)
    if members is None:
        return graphs.chain(count, weights)
    return graphs.sequences(members, sites.mask, weights, reader.reserve)


def _check_without_edges(graph: GraphSpec, shape: tuple[int, ...], stacked: bool) -> None:
    """A grid or chain that only tells dense kernels where the sites are."""
    for key in ("weights", "contrast", "connectivity"):
        if getattr(graph, key, None) is not None:
            raise Invalid(f"`{key}` describes the edges of `pairwise`, which is missing.", f"/model/graph/{key}")
    if isinstance(graph, Grid):
        grids.check_axes(shape, stacked, graph.spacing)
    else:
        _check_chain_axes(shape, stacked)


def _check_chain_axes(shape: tuple[int, ...], stacked: bool) -> None:
    if len(shape) > 1 + stacked:
        detail = (
            f"A chain has one axis, but the sites are {shape_text(shape)}. Did you mean a grid? For several "
            "sequences, set `stacked: true`, and give the chain their `lengths` if they are padded."
        )
        raise Invalid(detail, "/model/graph")


def _grid(grid: Grid, sites: Sites, stacked: bool, reader: Reader) -> Topology:
    weights = contrast = None
    if grid.weights is not None:
        weights = [reader.array(value, f"/model/graph/weights/{axis}") for axis, value in enumerate(grid.weights)]
    if grid.contrast:
        image = reader.array(grid.contrast.image, "/model/graph/contrast/image")
        contrast = grids.ImageContrast(image, grid.contrast.sigma)
    return grids.grid(
        sites.costs.shape, reader.reserve, grid.connectivity, weights, sites.mask, grid.spacing, contrast, stacked
    )


def _ends(edges: Any, names: Names, reader: Reader) -> Array:
    pointer = "/model/graph/edges"
    if isinstance(edges, list) and len(edges) == 2 and all(isinstance(side, dict) for side in edges):
        detail = "These are two arrays, but the edges are one, shaped edges × 2. Join them with numpy.column_stack."
        raise Invalid(detail, pointer)
    if names.sites and isinstance(edges, list):
        edges = [[names.site(end, pointer) for end in edge] if isinstance(edge, list) else edge for edge in edges]
    return reader.array(edges, pointer)


def _with_tables(
    graph: GraphSpec,
    potential: PairwiseTable,
    topology: Topology,
    sites: Sites,
    members: Members | None,
    reader: Reader,
) -> tuple[Topology, Pairwise]:
    scale, value = one_scale(potential, "/model/pairwise")
    pointer, labels = f"/model/pairwise/{scale}", sites.costs.labels
    tables = reader.once(
        "tables", (potential,), None, lambda: read_arrays(value, reader.parts, pointer, reader.reserve)
    )
    if not isinstance(tables, list) and tables.ndim < 3 and tables.size:
        pairwise = reader.once("table", (potential,), labels, lambda: _shared_table(tables, scale, labels, reader))
        if isinstance(graph, Adjacency) and pairwise.kind == TABLE and not np.array_equal(tables, tables.T):
            detail = "An adjacency matrix gives an edge no direction, so the table must be symmetric. Use an edge list."
            raise Invalid(detail, pointer)
        return topology, pairwise
    if isinstance(graph, Grid | Adjacency):
        raise Invalid("This graph takes one table for all its edges. For a table per edge, use an edge list.", pointer)
    entries = sum(table.size for table in tables) if isinstance(tables, list) else tables.size
    reader.reserve(_BYTES_PER_ENTRY * entries, "the pairwise tables")
    if members is not None and members.stacked:
        pairwise = _stacked_tables(graph, tables, scale, topology, sites, reader)
        return graphs.as_edge_list(topology, reader.reserve), pairwise
    if members is not None:
        topology = graphs.as_edge_list(topology, reader.reserve)
    shapes = None
    if len(sites.costs.starts):
        shapes = sites.costs.counts[list_edges(topology.graph).ends]
    return topology, potentials.own_tables(tables, scale, topology.edge_count, labels, shapes)


def _shared_table(table: Array, scale: Scale, labels: int, reader: Reader) -> Pairwise:
    reader.reserve(_BYTES_PER_ENTRY * table.size, "the pairwise table")
    return potentials.shared_table(table, scale, labels)


def _stacked_tables(
    graph: Chain | Edges, tables: Array | list[Array], scale: Scale, topology: Topology, sites: Sites, reader: Reader
) -> Pairwise:
    """One table for each edge of a member, which all members share or each has its own of. Padding's are not read."""
    copies, labels = sites.costs.shape[0], sites.costs.labels
    edges = sites.costs.shape[1] - 1 if isinstance(graph, Chain) else topology.edge_count // copies
    reader.reserve((2 * _BYTES_PER_ENTRY * labels**2 + 16) * topology.edge_count, "the pairwise tables")
    if isinstance(tables, list) or tables.shape not in ((edges, labels, labels), (copies, edges, labels, labels)):
        detail = (
            f"Give one {labels} × {labels} table, one for each of a member's {edges} edges, or {copies} times those."
        )
        raise Invalid(detail, f"/model/pairwise/{scale}")
    present = np.ones((copies, edges), bool) if sites.mask is None else sites.mask[:, 1:]
    chosen = np.broadcast_to(tables, (copies, edges, labels, labels))[present]
    return potentials.own_tables(chosen, scale, topology.edge_count, labels, None)
