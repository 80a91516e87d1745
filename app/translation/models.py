"""From a model as it is sent to the solvers' model. Each piece has a module of its own, and they are joined here."""

from typing import Any, NamedTuple

from app.schemas.model import Chain, Grid, ModelSpec, PairwiseTable, Potts
from app.settings import Settings
from app.translation.dense import read_dense
from app.translation.edges import read_edges
from app.translation.evidence import read_evidence
from app.translation.factors import factors_of_members, read_factors
from app.translation.label_costs import read_label_costs
from app.translation.layout import Layout, read_layout
from app.translation.names import Names
from app.translation.reader import Reader
from app.translation.uai import read_uai
from app.translation.unary import Sites, read_continuous, read_sites
from solvers.errors import Invalid, Reserve, WrongShape
from solvers.model.build.assemble import assemble, assemble_continuous
from solvers.model.build.cliques import Cliques
from solvers.model.build.costs import BadEntry
from solvers.model.build.labelings import checked_labeling
from solvers.model.model import Array, Members, Model
from solvers.runtime.jit import U8

_ABOUT_LABEL_AXIS = "The labels are taken from the last axis of `unary`. If they come first, set `label_axis`."
_ABOUT_NAN = "If NaN marks sites without data, leave them out with a grid's `mask`, or a stacked chain's `lengths`."


class NamedModel(NamedTuple):
    model: Model
    names: Names
    spec: ModelSpec


class Translator:
    """Reads the models of one request. Of `shared`, a batch's own model, each piece is built only once."""

    def __init__(self, parts: dict[str, U8], settings: Settings, reserve: Reserve, shared: ModelSpec | None = None):
        self.reader = Reader(parts, settings, reserve, shared)

    def model(self, spec: ModelSpec) -> NamedModel:
        try:
            return self.reader.once("model", (spec,), None, lambda: _named_model(spec, self.reader))
        except BadEntry as bad:
            if bad.cause.startswith("nan") and str(bad.pointer).startswith(("/model/unary", "/model/graph")):
                raise Invalid(f"{bad.detail} {_ABOUT_NAN}", bad.pointer) from None
            raise
        except WrongShape as wrong:
            if _labels_are_last_by_default(spec):
                raise Invalid(f"{wrong.detail} {_ABOUT_LABEL_AXIS}", wrong.pointer) from None
            raise

    def labeling(self, named: NamedModel, value: Any, pointer: str) -> Array:
        values = self.reader.per_site(named.names.labeling(value, pointer), pointer)
        return checked_labeling(named.model, values, pointer)


def _labels_are_last_by_default(spec: ModelSpec) -> bool:
    unary = spec.unary
    if unary is None or unary.label_axis is not None or unary.binary:
        return False
    return any(table is not None for table in (unary.costs, unary.probs, unary.logits))


def _named_model(spec: ModelSpec, reader: Reader) -> NamedModel:
    names = reader.once("names", (spec.sites, spec.labels), None, lambda: Names(spec))
    if spec.uai is not None:
        return NamedModel(read_uai(spec, spec.uai, reader), names, spec)
    _check_keys(spec, names)
    layout = read_layout(spec, reader)
    build = _continuous if spec.labels == "continuous" else _discrete
    model = build(spec, names, layout, reader)
    if spec.dense is not None:
        model.global_terms += (read_dense(spec.dense, spec.graph, model, reader.parts, reader.reserve),)
    if spec.label_costs is not None:
        model.global_terms += (read_label_costs(spec.label_costs, model, reader.parts, reader.reserve),)
    return NamedModel(model, names, spec)


def _check_keys(spec: ModelSpec, names: Names) -> None:
    if spec.scale is not None:
        raise Invalid("`scale` belongs to a UAI file. Elsewhere a table's key names its scale.", "/model/scale")
    only_places = spec.dense is not None and isinstance(spec.graph, Grid | Chain)
    if (spec.graph is None) != (spec.pairwise is None) and not only_places:
        raise Invalid("`graph` and `pairwise` go together: one says where the other applies.", "/model")
    if spec.stacked and (names.sites or names.per_site):
        detail = "The sites of a stack have no names and no labels of their own. Send such models as a batch."
        raise Invalid(detail, "/model/stacked")


def _discrete(spec: ModelSpec, names: Names, layout: Layout, reader: Reader) -> Model:
    has_arrays = layout.mask is not None or layout.lengths is not None
    pieces = (spec.unary, spec.sites, spec.labels, spec.graph if has_arrays else None)
    fit = (type(spec.graph), spec.stacked, spec.dense is None)
    sites = reader.once("sites", pieces, fit, lambda: read_sites(spec, names, layout, reader))
    # Costs that later items may reuse must be copied before evidence is written into them.
    costs = sites.costs._replace(own=False) if reader.shares and sites.costs.own else sites.costs
    members = layout.members(costs.shape)
    topology, pairwise = read_edges(spec, names, sites, members, reader)
    cliques = _cliques(spec, names, sites, members, reader)
    evidence = read_evidence(spec, names, sites, reader)
    return assemble(costs, topology, pairwise, cliques, evidence, sites.mask, reader.reserve, members)


def _cliques(spec: ModelSpec, names: Names, sites: Sites, members: Members | None, reader: Reader) -> Cliques | None:
    factors, costs = spec.factors, sites.costs
    if not factors:
        return None
    counts = costs.counts[: members.starts[1]] if members and members.stacked else costs.counts
    cliques = reader.once(
        "factors",
        (factors, spec.sites),
        counts.tobytes(),
        lambda: read_factors(factors, names, counts, reader.parts, reader.reserve),
    )
    return cliques if members is None else factors_of_members(cliques, members, reader.reserve)


def _continuous(spec: ModelSpec, names: Names, layout: Layout, reader: Reader) -> Model:
    sites, data = read_continuous(spec, layout, reader)
    if spec.factors or isinstance(spec.pairwise, Potts | PairwiseTable):
        raise Invalid("Continuous labels take a `linear` or `quadratic` potential, and no factors.", "/model/labels")
    members = layout.members(sites.costs.shape)
    topology, pairwise = read_edges(spec, names, sites, members, reader)
    evidence = read_evidence(spec, names, sites, reader)
    return assemble_continuous(sites.costs, data, topology, pairwise, evidence, sites.mask, members)
