"""How large a model's ordinary costs are, and whether it has huge ones beside them.

People write 1e9, 1e30 or the largest float32 where they mean "never" or "must". Such a cost is no measure of what
matters in the model, so every tolerance is taken from the ordinary costs instead.
"""

import math

import numpy as np

from solvers.kernels.model.huge import largest_entries, list_costs
from solvers.kernels.terms import COST_TYPES, Terms
from solvers.model.kinds import DISCRETE
from solvers.model.model import NO_F64, Array, Model, fact, listed_ends
from solvers.runtime.direct import direct
from solvers.runtime.jit import F64
from solvers.runtime.parallel import in_chunks, in_parallel

# A huge cost is above this, and this many times the ordinary ones. Less would send models that need no help the longer
# way, and more would leave float32 too few digits for the ordinary costs.
HUGE = 2.0**16
# Smaller differences are ordinary only in a model that has no others. Contrast weights fall far below it.
_NEGLIGIBLE = 2.0**-40
# Entries closer than this share of their size differ only by rounding.
_SAME = 2.0**-50
# Terms and entries of each kind that are looked at. More would cost time and hardly move a median.
_SAMPLE_TERMS, _SAMPLE_ENTRIES = 512, 64
_ENTRIES_PER_PART = 1 << 20
_SITES_PER_CHUNK = 32768
_NARROW_TYPES = tuple(index for index, dtype in enumerate(COST_TYPES) if dtype.itemsize <= 2)


def largest_cost(model: Model) -> float:
    """No finite cost is larger in size, but unary costs of 16 bits or fewer are not looked at: they are never huge."""
    terms = model.terms
    entries = 0 if terms.unary.cost_type in _NARROW_TYPES else model.entries
    size = entries + len(terms.graph.weights) + len(terms.pairwise.tables) + len(terms.factors.tables)
    measure, parts = direct(largest_entries), 1 + size // _ENTRIES_PER_PART
    if parts == 1:
        unweighted, weight, table = measure(terms, entries, np.empty(256), 0, 1)
    else:
        shares = in_parallel(lambda part: measure(terms, entries, np.empty(1024), part, parts), parts)
        unweighted, weight, table = map(max, zip(*shares, strict=True))
    return max(unweighted, weight * table)


def has_huge_costs(model: Model) -> bool:
    if model.label_kind is not DISCRETE:
        return False
    largest = largest_cost(model)
    return largest > HUGE and largest > HUGE * ordinary_cost(model)


@fact
def ordinary_cost(model: Model) -> float:
    """The median of how far entries lie above their term's lowest, without the huge and the negligible ones."""
    differences = np.concatenate([_differences(rows) for rows in _sampled_terms(model)])
    if not len(differences):
        return 1.0
    if (differences >= _NEGLIGIBLE).any():
        differences = differences[differences >= _NEGLIGIBLE]
    return float(np.median(differences[differences <= HUGE * max(1.0, differences.min())]))


def _differences(rows: Array) -> F64:
    """For rows of costs, one per term."""
    rows = rows[np.isfinite(rows).any(axis=1)]
    lows = rows.min(axis=1, keepdims=True, initial=np.inf)
    above = rows - lows
    # Beside a huge negative cost, the ordinary ones show only in their differences from each other.
    rest = np.where(above > HUGE * np.abs(rows), rows, np.inf)
    rest = rest[np.isfinite(rest).any(axis=1)]
    among_rest = rest - rest.min(axis=1, keepdims=True, initial=np.inf)
    found = np.concatenate([above[above > _SAME * np.abs(lows)], among_rest[among_rest > 0]])
    return np.extract(np.isfinite(found), found)


def _spread_over(count: int, most: int) -> Array:
    """Up to `most` of `range(count)`. They are scattered, as even steps can fall in with a grid's rows."""
    return np.arange(count) if count <= most else np.random.default_rng(0).integers(count, size=most)


def _sampled_rows(values: Array, starts: Array, sizes: Array) -> Array:
    """Entries of each of these rows of `values`. A row that is shorter than the others is filled up with inf."""
    width = int(min(_SAMPLE_ENTRIES, sizes.max(initial=0)))
    steps = np.maximum(sizes / max(width, 1), 1)[:, None]
    places = (np.arange(width) * steps).astype(np.int64)
    inside = places < sizes[:, None]
    return np.where(inside, values[starts[:, None] + places * inside], np.inf).astype(np.float64)


def _sampled_terms(model: Model) -> list[Array]:
    """Rows of costs for some of the sites, some of the edges and some of the factors."""
    unary, graph, pairwise, factors = model.terms
    chosen = _spread_over(model.sites, _SAMPLE_TERMS)
    if len(unary.starts):
        starts, sizes = unary.starts[chosen], unary.starts[chosen + 1] - unary.starts[chosen]
    else:
        starts, sizes = chosen * model.labels, np.full(len(chosen), model.labels)
    stored = unary.data.view(COST_TYPES[unary.cost_type])
    of_sites = _sampled_rows(stored, starts, sizes)
    if unary.negated:
        of_sites = np.where(of_sites == np.inf, np.inf, -of_sites)

    chosen = _spread_over(model.factor_count, _SAMPLE_TERMS)
    starts = factors.table_starts[chosen]
    of_factors = _sampled_rows(factors.tables, starts, factors.table_starts[chosen + 1] - starts)

    if len(pairwise.table_starts):
        edges, chosen = model.edge_list(), _spread_over(model.edge_count, _SAMPLE_TERMS)
        starts, weights = pairwise.table_starts[edges.numbers[chosen]], edges.weights[chosen]
        sizes = np.where(starts < 0, len(model.shared_costs), model.label_counts[edges.ends[chosen]].prod(axis=1))
        tables = _sampled_rows(pairwise.tables, np.maximum(starts, 0), sizes)
    else:
        # A grid may hold one weight per direction, which then stands for many edges.
        picks = np.resize(_spread_over(len(graph.weights), _SAMPLE_TERMS), min(model.edge_count, _SAMPLE_TERMS))
        weights, shared = graph.weights[picks] if len(picks) else NO_F64, np.unique(model.shared_costs)
        tables = _sampled_rows(shared, np.zeros(len(weights), np.int64), np.full(len(weights), len(shared)))
    present = weights != 0
    tables = tables[present]
    of_edges = np.where(tables == np.inf, np.inf, tables * weights[present, None])
    return [of_sites, of_edges, of_factors]


def first_factor(model: Model) -> int:
    """Where the factors start in an array by term. See `solvers.kernels.model.huge`."""
    return model.sites + (model.sites * len(model.offsets) or model.edge_count)


def term_costs(model: Model, terms: Terms, labeling: Array) -> F64:
    """What each term costs in the labeling. `terms` are the model's own, or others on the same graph."""
    costs, flat = np.zeros(first_factor(model) + model.factor_count), np.ascontiguousarray(labeling, np.int32)
    in_chunks(
        lambda start, stop: list_costs(terms, flat, first_factor(model), costs, start, stop),
        model.sites,
        _SITES_PER_CHUNK,
    )
    return costs


def exact_sum(values: F64, ordinary: float) -> float:
    """A sum in which huge values cancel exactly. Only those go through the slow exact summation."""
    huge = np.abs(values) > HUGE * ordinary
    return math.fsum([*values[huge].tolist(), float(values.sum(where=~huge))])


def sums_by_member(model: Model, *arrays: F64) -> F64:
    """The exact sum of these arrays by term over each member of a stack, or over the model as its own one member."""
    values, ordinary = np.concatenate(arrays), ordinary_cost(model)
    if model.members is None:
        return np.array([exact_sum(values, ordinary)])
    sites, factors = np.arange(model.sites), model.terms.factors
    of_edges = sites.repeat(len(model.offsets)) if model.offsets else listed_ends(model)[:, 0]
    first_sites = np.concatenate([sites, of_edges, factors.sites[factors.starts[:-1]]])
    members = np.tile(np.searchsorted(model.members.starts, first_sites, side="right") - 1, len(arrays))
    huge = np.abs(values) > HUGE * ordinary
    parts = [[total] for total in np.bincount(members[~huge], values[~huge], model.members.count).tolist()]
    for member, value in zip(members[huge].tolist(), values[huge].tolist(), strict=True):
        parts[member].append(value)
    return np.array([math.fsum(own) for own in parts])


def _all_costs(model: Model, labeling: Array) -> F64:
    costs = term_costs(model, model.terms, labeling)
    return np.append(costs, [term.energy(model, labeling) for term in model.global_terms])


def exact_energy(model: Model, labeling: Array) -> float:
    """`Model.energy` for a model with huge costs: right to the last digits even where those of several sizes cancel."""
    return exact_sum(_all_costs(model, labeling), ordinary_cost(model))


def energy_of(model: Model, labeling: Array) -> float:
    """The energy that a user is told of any model."""
    return exact_energy(model, labeling) if has_huge_costs(model) else model.energy(labeling)


def energy_difference(model: Model, labeling: Array, other: Array) -> float:
    """Of two allowed labelings, whose energies may both be too huge to show it."""
    return exact_sum(np.concatenate([_all_costs(model, labeling), -_all_costs(model, other)]), ordinary_cost(model))
