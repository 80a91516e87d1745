"""The one model that every solver takes: flat arrays for the kernels, and what Python needs to know around them."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from solvers.kernels.energy import EMPTY_TALLY, Tally, cheapest_labels, merged, tally_energy, tally_value
from solvers.kernels.terms import COST_TYPES, TABLE, Graph, Terms
from solvers.model.kinds import DISCRETE, EDGES, FACTORS, GlobalTerm, Kind
from solvers.runtime.direct import direct
from solvers.runtime.jit import F64, I32, I64
from solvers.runtime.parallel import in_chunks
from solvers.runtime.work import chunk_size

Array = NDArray[Any]
Fact = TypeVar("Fact")
Term = TypeVar("Term", bound=GlobalTerm)

NO_I32, NO_I64, NO_F64 = np.empty(0, np.int32), np.empty(0, np.int64), np.empty(0, np.float64)
# Sites whose energy one thread adds up at a time: about half a millisecond, which is worth handing over.
TALLY_SITES = 16384
# What visiting a clique costs beside its labels, in entries read.
_CLIQUE_WORK = 24


class EdgeList(NamedTuple):
    """Edges in the order that results list them: as given, or on a grid axis by axis and row by row."""

    ends: I32  # edges × 2
    numbers: I64  # what kernels call each edge
    weights: F64


def _rebuilt_ends(graph: Graph) -> I32:
    """An edge list's edges × 2."""
    ends = np.empty(len(graph.halves), np.int32)
    ends[graph.halves ^ 1] = graph.neighbours
    return ends.reshape(-1, 2)


def list_edges(graph: Graph, ends: I32 | None = None) -> EdgeList:
    """`ends` are an edge list's, if they are known. A grid's edges are read off its links."""
    if not len(graph.steps):
        ends = _rebuilt_ends(graph) if ends is None else ends
        return EdgeList(ends, np.arange(len(ends)), graph.weights)
    firsts = [np.flatnonzero(graph.links & (1 << 2 * direction)) for direction in range(len(graph.steps))]
    directions = np.repeat(np.arange(len(firsts)), [len(sites) for sites in firsts])
    first = np.concatenate(firsts)
    ends = np.stack([first, first + graph.steps[directions]], axis=1).astype(np.int32)
    weights = graph.weights[first * graph.weights_per_site + directions]
    return EdgeList(ends, first * len(firsts) + directions, weights)


@dataclass(frozen=True, slots=True)
class Members:
    """Independent models held as one: those of a stack, or several sequences. No clique joins two of them."""

    starts: I64  # (members + 1,): member m has the flat sites from starts[m] to below starts[m + 1], at least one
    stacked: bool  # the first axis of `Model.shape` lists them; otherwise they follow one another along its one axis

    @property
    def count(self) -> int:
        return len(self.starts) - 1

    def sums(self, per_site: Array) -> Array:
        """Adds up values whose last axis is the flat sites, so that it becomes the members."""
        return np.add.reduceat(per_site, self.starts[:-1], axis=-1)


@dataclass(slots=True)
class Model:
    """Treated as immutable: arrays may be shared with the request and with other models."""

    label_kind: ClassVar[Kind] = DISCRETE

    terms: Terms
    shape: tuple[int, ...]  # of a labeling
    edge_count: int
    offsets: tuple[tuple[int, ...], ...] = ()  # a grid's forward directions
    pinned: I32 = field(default_factory=lambda: NO_I32)  # sites with evidence, and those outside the mask
    pinned_labels: Array = field(default_factory=lambda: NO_I32)
    mask: NDArray[np.bool_] | None = None  # flat; sites outside it are pinned to label 0 at no cost
    global_terms: tuple[GlobalTerm, ...] = ()
    members: Members | None = None  # see `solvers.model.members`
    facts: dict[object, Any] = field(default_factory=dict, init=False)  # see `fact`
    sites: int = field(init=False)
    labels: int = field(init=False)  # the most that a site has
    entries: int = field(init=False)  # the number of unary costs

    def __post_init__(self) -> None:
        unary = self.terms.unary
        self.sites, self.labels = self.terms.graph.sites, unary.labels
        self.entries = int(unary.starts[-1]) if len(unary.starts) else self.sites * self.labels

    @property
    def kinds(self) -> frozenset[Kind]:
        """The kinds of term that it has."""
        kinds = {self.label_kind}
        if self.edge_count:
            kinds.add(EDGES)
        if len(self.terms.factors.starts) > 1:
            kinds.add(FACTORS)
        for term in self.global_terms:
            kinds.add(term.kind)
        return frozenset(kinds)

    def global_term(self, of_type: type[Term]) -> Term | None:
        return next((term for term in self.global_terms if isinstance(term, of_type)), None)

    @property
    def factor_count(self) -> int:
        """Cliques of three or more sites. Smaller factors have become edges and unary costs."""
        return max(0, len(self.terms.factors.starts) - 1)

    @property
    def costs(self) -> Array:
        """The unary costs, flat, in their stored type."""
        unary = self.terms.unary
        stored = unary.data.view(COST_TYPES[unary.cost_type])
        return -stored if unary.negated else stored

    @property
    def label_starts(self) -> I64:
        """(sites + 1,): where each site's row starts in anything shaped like the unary costs."""
        starts = self.terms.unary.starts
        return starts if len(starts) else np.arange(self.sites + 1, dtype=np.int64) * self.labels

    @property
    def label_counts(self) -> I64:
        return np.diff(self.label_starts)

    @property
    def shared_costs(self) -> F64:
        """The entries of the potential that edges share: its table, or its cost at each label difference."""
        pairwise = self.terms.pairwise
        return pairwise.tables[: self.labels**2 if pairwise.kind == TABLE else 2 * self.labels - 1]

    @property
    def chunk(self) -> int:
        """How many sites' local energies make a chunk of work."""
        terms = self.terms
        cliques = 1 + (2 * self.edge_count + len(terms.factors.mates)) / terms.graph.sites
        return chunk_size(cliques * (terms.unary.labels + _CLIQUE_WORK))

    def scratch(self, rows: int = 1) -> F64:
        # The padding keeps two threads' scratch out of one cache line.
        return np.empty(rows * self.terms.unary.labels + 16)

    def edge_list(self) -> EdgeList:
        return list_edges(self.terms.graph, None if self.offsets else listed_ends(self))

    def tally(self, labeling: I32) -> Tally:
        """The unary costs and cliques whose sites are all committed. Global terms are left out."""
        part = partial(direct(tally_energy), self.terms, np.ascontiguousarray(labeling, np.int32))
        return summed(in_chunks(part, self.sites, TALLY_SITES))

    def energy(self, labeling: Array) -> float:
        """Of a flat, complete labeling."""
        if self.members and self.global_terms:
            # Each member pays its own global terms. The import waits until now because members are models too.
            from solvers.model.members import member_energies

            return math.fsum(member_energies(self, labeling))
        energy = tally_value(self.tally(labeling))
        for term in self.global_terms:
            energy += term.energy(self, labeling)
        return energy

    def first_guess(self) -> Array:
        """Each site's cheapest unary label."""
        labeling = np.empty(self.sites, np.int32)
        unary, size = self.terms.unary, chunk_size(4 * self.labels + 16)
        in_chunks(lambda start, stop: cheapest_labels(unary, labeling, self.scratch(), start, stop), self.sites, size)
        return labeling


def summed(tallies: Iterable[Tally], start: Tally = EMPTY_TALLY) -> Tally:
    total = start
    for tally in tallies:
        total = tally if total is EMPTY_TALLY else merged(total, tally)
    return total


def fact(compute: Callable[[Model], Fact]) -> Callable[[Model], Fact]:
    """Remembers `compute(model)` with the model. The value must not refer to the model, or neither is freed in time."""

    def remembered(model: Model) -> Fact:
        if compute not in model.facts:
            model.facts[compute] = compute(model)
        return cast(Fact, model.facts[compute])

    return remembered


@fact
def listed_ends(model: Model) -> I32:
    """An edge list's edges × 2. Most solves of a large one never ask for them, and are spared their memory."""
    return _rebuilt_ends(model.terms.graph)


def starts_of(counts: Array) -> I64:
    """Where rows of these lengths start when laid end to end, and where the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def spans(starts: Array, counts: Array) -> I64:
    """The concatenation of `range(start, start + count)` for each pair."""
    return np.repeat(starts - starts_of(counts)[:-1], counts) + np.arange(counts.sum(), dtype=np.int64)


def places_in_rows(counts: Array) -> I64:
    """For rows of these lengths laid end to end, each entry's place in its own row."""
    return spans(np.zeros_like(counts), counts)


def shape_text(shape: Iterable[int]) -> str:
    return " × ".join(map(str, shape)) or "a single number"
