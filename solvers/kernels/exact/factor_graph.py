"""A model with its edges and factors in one form, for the exact methods, which treat all cliques alike."""

from typing import NamedTuple

from solvers.runtime.jit import F64, I32, I64, inline, kernel


class FactorGraph(NamedTuple):
    """A clique costs `weight * tables[origin + Σ stride * label]`. Tables are shared, not expanded. No weight is 0."""

    label_starts: I64  # (sites + 1,) into `costs`
    costs: F64
    starts: I64  # (cliques + 1,) into `sites` and `strides`
    sites: I32
    strides: I64
    origins: I64
    weights: F64
    tables: F64
    member_starts: I64  # (sites + 1,) into `members`
    members: I32  # the cliques that hold each site


@inline
def labels_of(graph: FactorGraph, site: int) -> int:
    return int(graph.label_starts[site + 1] - graph.label_starts[site])


@kernel
def spread(graph: FactorGraph, seed: int, marks: I32, mark: int, found: I32) -> int:
    """Lists sites by their distance from `seed` until `found` is full, and marks them. Returns how many."""
    found[0], marks[seed] = seed, mark
    head, size = 0, 1
    while head < size:
        site = found[head]
        head += 1
        for member in range(graph.member_starts[site], graph.member_starts[site + 1]):
            clique = graph.members[member]
            for position in range(graph.starts[clique], graph.starts[clique + 1]):
                other = graph.sites[position]
                if marks[other] != mark:
                    if size == len(found):
                        return size
                    found[size], marks[other] = other, mark
                    size += 1
    return size


@kernel
def number_components(graph: FactorGraph, components: I32, order: I32) -> int:
    """Fills `components`, which starts at -1, and lists the sites component by component. Returns their number."""
    count = size = 0
    for site in range(len(components)):
        if components[site] < 0:
            size += spread(graph, site, components, count, order[size:])
            count += 1
    return count


@kernel
def restrict_tables(
    graph: FactorGraph, kept_starts: I64, kept: I32, table_starts: I64, tables: F64, start: int, stop: int
) -> None:
    """Writes out a range of cliques over just the labels that each site keeps, the last site varying fastest."""
    for clique in range(start, stop):
        for entry in range(table_starts[clique + 1] - table_starts[clique]):
            index, rest = graph.origins[clique], entry
            for position in range(graph.starts[clique + 1] - 1, graph.starts[clique] - 1, -1):
                first = kept_starts[graph.sites[position]]
                count = kept_starts[graph.sites[position] + 1] - first
                index, rest = index + graph.strides[position] * kept[first + rest % count], rest // count
            tables[table_starts[clique] + entry] = graph.weights[clique] * graph.tables[index]
