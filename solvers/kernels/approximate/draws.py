"""Drawing labelings: site by site from the beliefs of a join graph, and by sweeps of a Gibbs sampler."""

from typing import NamedTuple

import numpy as np

from solvers.kernels.approximate.clusters import FAR, ClusterGraph, scope_of, values_of
from solvers.kernels.energy import local_energy
from solvers.kernels.exponentials import cost_of, mass_of
from solvers.kernels.terms import Terms, copy, fill, label_range, lowest
from solvers.runtime.jit import F64, I32, I64, U64, inline, kernel
from solvers.runtime.lanes import lower, span


class DrawPlan(NamedTuple):
    """The buckets of a join graph. A bucket's site is the last in the scope of each of its clusters."""

    sites: I32  # in the reverse of the elimination order, so that the other sites of those scopes come earlier
    firsts: I32  # by site: its bucket's first cluster
    stops: I32  # by site: one past its last
    hub_links: I32  # by cluster: the table of its link to its bucket's hub
    uplinks: I32  # by cluster: the table of the link over its other sites, or -1 if it has none


class Particles(NamedTuple):
    """Labelings that are drawn side by side. The particle is the fastest axis of every array."""

    labels: I32  # sites × particles
    penalties: F64  # -ln of each one's importance weight
    rows: F64  # scratch: labels × particles
    lows: F64  # this and the next two are scratch, one entry per particle
    totals: F64
    entries: I64


@inline
def _uniform(counter: np.uint64) -> float:
    """A number in (0, 1) that is a hash of the counter: SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52)


@inline
def _fill_rows(graph: ClusterGraph, plan: DrawPlan, site: int, particles: Particles) -> None:
    """What the site's bucket adds to the energy of each particle, at each of the site's labels."""
    tables, size, count, entries = graph.tables, len(particles.penalties), graph.counts[site], particles.entries
    own = values_of(tables, site)
    for label in range(count):
        fill(span(particles.rows, label * size, size), own[label])
    for cluster in range(plan.firsts[site], plan.stops[site]):
        scope, costs = scope_of(tables, cluster), values_of(tables, cluster)
        fill(entries, 0)
        for other in span(scope, 0, len(scope) - 1):
            labels, radix = span(particles.labels, other * size, size), graph.counts[other]
            for particle in range(size):
                entries[particle] = entries[particle] * radix + labels[particle]
        fill(particles.lows, 0.0)
        if plan.uplinks[cluster] >= 0:
            counted = values_of(tables, plan.uplinks[cluster])
            for particle in range(size):
                particles.lows[particle] = lower(counted[np.uint64(entries[particle])], FAR)
        for label in range(count):
            row, shared = span(particles.rows, label * size, size), values_of(tables, plan.hub_links[cluster])[label]
            shared, weight = lower(shared, FAR), graph.weights[cluster]
            for particle in range(size):
                cost = costs[np.uint64(entries[particle] * count + label)]
                row[particle] += weight * (cost - particles.lows[particle] - shared)


@kernel
def extend_particles(graph: ClusterGraph, plan: DrawPlan, sites: I32, particles: Particles, random: U64) -> None:
    """Draws a label for each of these sites in turn, given those before it in the plan.

    All buckets' rows add up to the energy. A label is drawn in proportion to exp(-row), so the importance weight grows
    by the sum of those masses, whichever label it is.
    """
    size, lows, totals = len(particles.penalties), particles.lows, particles.totals
    for site in sites:
        _fill_rows(graph, plan, site, particles)
        count, labels = graph.counts[site], span(particles.labels, site * size, size)
        fill(lows, FAR)
        fill(totals, 0.0)
        fill(labels, 0)
        for label in range(count):
            row = span(particles.rows, label * size, size)
            for particle in range(size):
                lows[particle] = lower(lows[particle], row[particle])
        for label in range(count):
            row = span(particles.rows, label * size, size)
            for particle in range(size):
                totals[particle] += mass_of(row[particle] - lows[particle])
                row[particle] = totals[particle]
        counter = random[0]
        random[0] += np.uint64(size)
        for particle in range(size):
            particles.penalties[particle] += lows[particle] + cost_of(totals[particle])
            totals[particle] *= _uniform(counter + np.uint64(particle))
        for label in range(count - 1):
            row = span(particles.rows, label * size, size)
            for particle in range(size):
                labels[particle] += row[particle] < totals[particle]


@kernel
def count_labels(labels: I32, weights: F64, label_starts: I64, masses: F64) -> None:
    """Adds each particle's weight to `masses`, at the label that it gives each site. `labels` is sites × particles."""
    for site in range(len(label_starts) - 1):
        row, start = span(labels, site * len(weights), len(weights)), label_starts[site]
        for particle in range(len(weights)):
            masses[np.uint64(start + row[particle])] += weights[particle]


@kernel
def gibbs_sweeps(
    terms: Terms,
    labelings: I32,
    energies: F64,
    coldness: float,
    masses: F64,
    random: U64,
    scratch: F64,
    start: int,
    stop: int,
) -> None:
    """Draws a range of the entries of `labelings` (chains × sites) anew, each from exp(-coldness · local energy).

    `energies` follows each chain's changes. Unless `masses` is empty, the probabilities that a label was drawn from are
    added to it. `scratch` has two rows. A site with no allowed label keeps the one that it has.
    """
    sites = terms.graph.sites
    chain, site = divmod(start, sites)
    for _ in range(start, stop):
        labeling = span(labelings, chain * sites, sites)
        costs = local_energy(terms, labeling, site, scratch)
        weights, low, total = span(scratch, len(costs), len(costs)), lowest(costs), 0.0
        if low < np.inf:
            for label in range(len(costs)):
                weights[label] = mass_of(coldness * (costs[label] - low))
                total += weights[label]
            random[0] += np.uint64(1)
            target, below, drawn = total * _uniform(random[0]), 0.0, 0
            for label in range(len(costs) - 1):
                below += weights[label]
                drawn += below < target
            energies[chain] += costs[drawn] - costs[labeling[site]]
            labeling[site] = drawn
            if len(masses):
                first = label_range(terms.unary, site)[0]
                for label in range(len(costs)):
                    masses[first + label] += weights[label] / total
        site += 1
        if site == sites:
            chain, site = chain + 1, 0


@kernel
def local_energies(terms: Terms, labeling: I32, out: F64, scratch: F64, start: int, stop: int) -> None:
    """The local energies of a range of sites, into an array shaped like the unary costs."""
    for site in range(start, stop):
        first, count = label_range(terms.unary, site)
        copy(local_energy(terms, labeling, site, scratch), span(out, first, count))
