"""From a model as it is sent to the solvers' model: resolves arrays and names, and hands them to the builders."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from app.schemas.common import Part, pointer_step
from app.schemas.model import Chain, Edges, Grid, ModelSpec, PairwiseTable, Potts, Unary
from app.settings import Settings
from app.translation.arrays import part_named, read_array, read_arrays
from app.translation.factors import one_scale, read_factors
from app.translation.names import Names
from app.translation.payload import inflated
from solvers.errors import Invalid, Reserve, quoted
from solvers.kernels.terms import Pairwise
from solvers.model.build import graphs, potentials, uai, unary
from solvers.model.build.assemble import NO_EVIDENCE, Evidence, assemble, assemble_continuous
from solvers.model.build.costs import LARGEST_WEIGHT, finite
from solvers.model.build.graphs import Topology
from solvers.model.build.labelings import checked_labeling
from solvers.model.build.unary import SiteCosts
from solvers.model.model import Array, Model, shape_text
from solvers.runtime.jit import U8

Built = TypeVar("Built")


class NamedModel(NamedTuple):
    model: Model
    names: Names
    spec: ModelSpec


class Translator:
    """Reads the models of one request. Of `shared`, a batch's own model, each piece is built only once."""

    def __init__(self, parts: dict[str, U8], settings: Settings, reserve: Reserve, shared: ModelSpec | None = None):
        self._parts, self._settings, self._reserve = parts, settings, reserve
        self._shared = {id(piece) for piece in (None, shared, *vars(shared).values())} if shared else set()
        self._built: dict[str, tuple[object, Any]] = {}

    def _once(self, name: str, pieces: tuple[object, ...], fit: object, build: Callable[[], Built]) -> Built:
        """Reuses the last thing built under `name`, if it came from the same shared `pieces` with the same `fit`."""
        if not self._shared or not self._shared.issuperset(key := tuple(map(id, pieces))):
            return build()
        if name not in self._built or self._built[name][0] != (key, fit):
            self._built[name] = ((key, fit), build())
        return cast(Built, self._built[name][1])

    def _array(self, value: Any, pointer: str) -> Array | None:
        return None if value is None else read_array(value, self._parts, pointer)

    def model(self, spec: ModelSpec) -> NamedModel:
        return self._once("model", (spec,), None, lambda: self._named_model(spec))

    def labeling(self, named: NamedModel, value: Any, pointer: str) -> Array:
        values = read_array(named.names.labeling(value, pointer), self._parts, pointer)
        return checked_labeling(named.model, values, pointer)

    def _named_model(self, spec: ModelSpec) -> NamedModel:
        names = self._once("names", (spec.sites, spec.labels), None, lambda: Names(spec))
        if spec.uai is not None:
            return NamedModel(self._uai(spec, spec.uai), names, spec)
        if spec.scale is not None:
            raise Invalid("`scale` belongs to a UAI file. Elsewhere a table's key names its scale.", "/model/scale")
        if (spec.graph is None) != (spec.pairwise is None):
            raise Invalid("`graph` and `pairwise` go together: one says where the other applies.", "/model")
        mask = self._mask(spec.graph) if isinstance(spec.graph, Grid) else None
        if spec.labels == "continuous":
            return NamedModel(self._continuous(spec, names, mask), names, spec)
        pieces = (spec.unary, spec.sites, spec.labels, None if mask is None else spec.graph)
        sites = self._once("sites", pieces, None, lambda: self._sites(spec, names, mask))
        if self._shared and sites.own:
            sites = sites._replace(own=False)
        topology, pairwise = self._edges(spec, names, sites, mask)
        cliques = None
        if factors := spec.factors:
            counts = sites.counts
            cliques = self._once(
                "factors",
                (factors, spec.sites),
                counts.tobytes(),
                lambda: read_factors(factors, names, counts, self._parts, self._reserve),
            )
        evidence = self._evidence(spec, names, sites) if spec.evidence is not None else NO_EVIDENCE
        return NamedModel(assemble(sites, topology, pairwise, cliques, evidence, mask, self._reserve), names, spec)

    def _uai(self, spec: ModelSpec, file: str | Part) -> Model:
        for key, value in vars(spec).items():
            if value is not None and key not in ("uai", "evidence", "scale"):
                raise Invalid("A UAI file is the whole model: only `evidence` and `scale` go with it.", f"/model/{key}")
        given = spec.evidence
        if isinstance(given, dict):
            if given.keys() != {"part"}:
                raise Invalid('With a UAI file, evidence is a UAI evidence text or {"part": name}.', "/model/evidence")
            given = Part(part=str(given["part"]))
        evidence = None if given is None else self._text(given, "/model/evidence")
        return uai.read_model(self._text(file, "/model/uai"), spec.scale or "probs", evidence, self._reserve)

    def _text(self, text: str | Part, pointer: str) -> bytes:
        if isinstance(text, str):
            return text.encode(errors="replace")
        return inflated(part_named(self._parts, text.part, pointer), self._settings, self._reserve, pointer)

    def _mask(self, grid: Grid) -> Array | None:
        mask = self._array(grid.mask, "/model/graph/mask")
        if mask is None:
            return None
        return np.asarray((finite(mask, "/model/graph/mask") if mask.dtype.kind == "f" else mask) != 0)

    def _continuous(self, spec: ModelSpec, names: Names, mask: Array | None) -> Model:
        given = spec.unary
        if given is None or given.observed is None or given.values is not None:
            raise Invalid("Continuous labels need `unary` with `observed` and without `values`.", "/model/unary")
        if spec.factors or isinstance(spec.pairwise, Potts | PairwiseTable):
            raise Invalid(
                "Continuous labels take a `linear` or `quadratic` potential, and no factors.", "/model/labels"
            )
        observed, weights = self._observed(given)
        sites, data = unary.continuous(observed, given.sigma or 1.0, weights, mask, self._reserve)
        _check_site_count(spec, sites)
        evidence = self._evidence(spec, names, sites) if spec.evidence is not None else NO_EVIDENCE
        return assemble_continuous(sites, data, *self._edges(spec, names, sites, mask), evidence, mask)

    def _observed(self, given: Unary) -> tuple[Array, Array | None]:
        for key in ("costs", "probs", "logits", "label_axis"):
            if getattr(given, key) is not None:
                raise Invalid(f"`{key}` does not go with `observed`.", f"/model/unary/{key}")
        observed = read_array(given.observed, self._parts, "/model/unary/observed")
        return observed, self._array(given.weights, "/model/unary/weights")

    def _sites(self, spec: ModelSpec, names: Names, mask: Array | None) -> SiteCosts:
        labels: Any = len(spec.labels) if isinstance(spec.labels, list) else spec.labels
        if names.per_site:
            per_site = cast(list[int | list[str]], spec.labels)
            labels = np.array([count if isinstance(count, int) else len(count) for count in per_site], np.int64)
        if spec.unary is not None:
            sites = self._unary(spec.unary, names.per_site, mask)
        elif labels is None or (spec.sites is None and not names.per_site) or isinstance(spec.graph, Grid):
            raise Invalid("Give `unary`; or `sites` and `labels`, which is enough for any graph but a grid.", "/model")
        else:
            sites = unary.zeros(len(labels) if names.per_site else _count(spec.sites), labels, self._reserve)
        _check_site_count(spec, sites)
        if names.per_site:
            _check_label_counts(labels, sites.counts)
        elif labels is not None and labels != sites.labels:
            raise Invalid(f"There are {labels} labels, but `unary` has {sites.labels} for each site.", "/model/labels")
        return sites

    def _unary(self, given: Unary, per_site: bool, mask: Array | None) -> SiteCosts:
        if given.observed is not None:
            observed, weights = self._observed(given)
            if (values := self._array(given.values, "/model/unary/values")) is None:
                raise Invalid('`observed` needs `values`, one per label, or `labels: "continuous"`.', "/model/unary")
            return unary.from_observed(observed, values, given.sigma or 1.0, weights, mask, self._reserve)
        if given.values is not None or given.sigma is not None or given.weights is not None:
            raise Invalid("`values`, `sigma` and `weights` go with `observed`.", "/model/unary")
        scale, value = one_scale(given, "/model/unary")
        table = read_arrays(value, self._parts, f"/model/unary/{scale}")
        axis = -1 if given.label_axis is None else given.label_axis
        if not isinstance(table, list):
            return unary.from_table(table, scale, axis, mask, self._reserve)
        sites = unary.from_rows(table, scale, self._reserve)
        if axis not in (-1, 1) or (len(sites.starts) and not per_site):
            detail = "The rows differ in length. If that is meant, give `labels` for each site, and no `label_axis`."
            raise Invalid(detail, f"/model/unary/{scale}")
        return sites

    def _edges(
        self, spec: ModelSpec, names: Names, sites: SiteCosts, mask: Array | None
    ) -> tuple[Topology | None, Pairwise | None]:
        graph, potential = spec.graph, spec.pairwise
        if graph is None or potential is None:
            return None, None
        topology = self._once(
            "graph", (graph, spec.sites), sites.shape, lambda: self._topology(graph, names, sites, mask)
        )
        if not isinstance(potential, PairwiseTable):
            kind, cap = potentials.KINDS[potential.type], getattr(potential, "cap", None)
            return topology, self._once(
                "named", (potential,), sites.labels, lambda: potentials.named(kind, potential.weight, cap, sites.labels)
            )
        scale, value = one_scale(potential, "/model/pairwise")
        pointer = f"/model/pairwise/{scale}"
        tables = self._once("tables", (potential,), None, lambda: read_arrays(value, self._parts, pointer))
        self._reserve(0 if isinstance(tables, list) else 24 * tables.size, "the pairwise tables")
        if not isinstance(tables, list) and tables.ndim < 3 and tables.size:
            return topology, self._once(
                "table", (potential,), sites.labels, lambda: potentials.shared_table(tables, scale, sites.labels)
            )
        if isinstance(graph, Grid):
            raise Invalid("A grid takes one table for all its edges. For a table per edge, use an edge list.", pointer)
        shapes = None
        if len(sites.starts):
            counts = sites.counts
            shapes = np.stack([counts[:-1], counts[1:]], axis=1) if topology.offsets else counts[topology.ends]
        return topology, potentials.own_tables(tables, scale, topology.edge_count, sites.labels, shapes)

    def _topology(self, graph: Chain | Edges | Grid, names: Names, sites: SiteCosts, mask: Array | None) -> Topology:
        if isinstance(graph, Grid):
            weights = contrast = None
            if graph.weights is not None:
                given = enumerate(graph.weights)
                weights = [read_array(value, self._parts, f"/model/graph/weights/{axis}") for axis, value in given]
            if graph.contrast:
                image = read_array(graph.contrast.image, self._parts, "/model/graph/contrast/image")
                contrast = graphs.ImageContrast(image, graph.contrast.sigma)
            return graphs.grid(sites.shape, self._reserve, graph.connectivity, weights, mask, graph.spacing, contrast)
        edge_weights = self._array(graph.weights, "/model/graph/weights")
        if isinstance(graph, Chain):
            if len(sites.shape) > 1:
                detail = f"A chain has one axis, but the sites are {shape_text(sites.shape)}. Did you mean a grid?"
                raise Invalid(detail, "/model/graph")
            return graphs.chain(sites.shape[0], edge_weights)
        edges, pointer = graph.edges, "/model/graph/edges"
        if names.sites and isinstance(edges, list):
            edges = [[names.site(end, pointer) for end in edge] if isinstance(edge, list) else edge for edge in edges]
        return graphs.edge_list(
            math.prod(sites.shape), read_array(edges, self._parts, pointer), edge_weights, self._reserve
        )

    def _evidence(self, spec: ModelSpec, names: Names, sites: SiteCosts) -> Evidence:
        if not isinstance(spec.evidence, dict):
            raise Invalid("Evidence is {site: label}. An evidence file goes with a UAI file.", "/model/evidence")
        counts, continuous, pinned = sites.counts, spec.labels == "continuous", {}
        for key, given in spec.evidence.items():
            pointer = f"/model/evidence/{pointer_step(key)}"
            if names.sites:
                site = names.site(key, pointer)
            elif not (key.isdecimal() and len(key) < 12 and str(site := int(key)) == key and site < len(counts)):
                raise Invalid(f"{quoted(key)} is not the index of a site, from 0 to {len(counts) - 1}.", pointer)
            label = names.label(site, given, pointer)
            if continuous and abs(label) > LARGEST_WEIGHT:
                raise Invalid(f"The value must lie within ±{LARGEST_WEIGHT:g}.", pointer)
            if not continuous and not (0 <= label < int(counts[site]) and label == int(label)):
                raise Invalid(f"The label must be an index from 0 to {counts[site] - 1}, or a name.", pointer)
            pinned[site] = label
        return Evidence(
            np.fromiter(pinned, np.int32), np.fromiter(pinned.values(), np.float64 if continuous else np.int32)
        )


def _count(sites: int | list[str] | None) -> int:
    return len(sites) if isinstance(sites, list) else sites or 0


def _check_site_count(spec: ModelSpec, sites: SiteCosts) -> None:
    if spec.sites is not None and _count(spec.sites) != math.prod(sites.shape):
        detail = f"There are {_count(spec.sites)} sites here, but {math.prod(sites.shape)} in `unary` or `labels`."
        raise Invalid(detail, "/model/sites")


def _check_label_counts(declared: Array, found: Array) -> None:
    if len(declared) != len(found):
        raise Invalid(f"There are labels for {len(declared)} sites, but `unary` has {len(found)}.", "/model/labels")
    if len(wrong := np.flatnonzero(declared != found)):
        site = wrong[0]
        raise Invalid(
            f"Site {site} has {declared[site]} labels, but {found[site]} in `unary`.", f"/model/labels/{site}"
        )
