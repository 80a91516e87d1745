"""From a model as it was sent to one that can be changed, and what its changes are later read with."""

from typing import NamedTuple

import numpy as np

from app.schemas.model import Distance, ModelSpec, Potts
from app.translation.factors import factors_of_members, read_factors
from app.translation.layout import read_layout
from app.translation.models import NamedModel, Translator
from app.translation.names import Names
from app.translation.reader import Reader
from app.translation.unary import read_sites
from solvers.live.editable import EditableModel
from solvers.model.build.assemble import assemble
from solvers.model.build.unary import SiteCosts
from solvers.model.kinds import DISCRETE
from solvers.model.model import Array


class Origin(NamedTuple):
    """What the request said of a model that the built model no longer shows."""

    names: Names
    spec: ModelSpec  # just its `sites` and `labels`
    factor_costs: Array | None  # shaped like the flat unary costs: what factors of under two sites add to them
    weighted_edges: int | None  # how many edges, from the first, `pairwise.weight` applies to; None without one
    compares_names: bool  # the potential is Potts, which goes by the labels' names where sites have their own


def make_editable(named: NamedModel, translator: Translator) -> tuple[EditableModel, Origin]:
    model, names, spec = named
    factor_costs = _small_factor_costs(named, translator.reader)
    hidden = None
    if spec.evidence is not None and model.label_kind is DISCRETE:
        hidden = _costs_before_evidence(named, translator)
        hidden = hidden if factor_costs is None else hidden + factor_costs
    pairs = sum(len(factor.sites) == 2 for factor in spec.factors or ())
    copies = model.members.count if model.members and model.members.stacked else 1
    origin = Origin(
        names,
        ModelSpec.model_construct(sites=spec.sites, labels=spec.labels),
        factor_costs,
        model.edge_count - copies * pairs if isinstance(spec.pairwise, Potts | Distance) else None,
        isinstance(spec.pairwise, Potts),
    )
    return EditableModel(model, hidden, translator.reader.reserve), origin


def _costs_before_evidence(named: NamedModel, translator: Translator) -> Array:
    """They are read once more. A UAI file has no `unary`, so its one-site factors stand for it."""
    spec, reader = named.spec, translator.reader
    if spec.uai is not None:
        return translator.model(spec.model_copy(update={"evidence": None})).model.costs
    sites = read_sites(spec, named.names, read_layout(spec, reader), reader).costs
    return -sites.costs if sites.negated else sites.costs


def _small_factor_costs(named: NamedModel, reader: Reader) -> Array | None:
    model, members = named.model, named.model.members
    small = [factor for factor in named.spec.factors or () if len(factor.sites) < 2]
    if not small:
        return None
    counts = model.label_counts[: members.starts[1]] if members and members.stacked else model.label_counts
    cliques = read_factors(small, named.names, counts, reader.parts, reader.reserve)
    if members is not None:
        cliques = factors_of_members(cliques, members, reader.reserve)
    reader.reserve(8 * model.entries, "the one-site factors")
    zeros = SiteCosts(np.zeros(model.entries), model.shape, model.labels, model.terms.unary.starts, own=True)
    return assemble(zeros, cliques=cliques, mask=model.mask, reserve=reader.reserve).costs
