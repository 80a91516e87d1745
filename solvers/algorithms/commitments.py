"""The starting state and the progress reports that HCF and local HCF share."""

import numpy as np

from solvers.engine.progress import Log, Progress
from solvers.engine.run import Run
from solvers.kernels.energy import commit_rest, tally_value
from solvers.kernels.local.stability import Commitments, commit_sites, refresh_sites
from solvers.kernels.terms import UNCOMMITTED
from solvers.model.model import NO_F64, NO_I32, NO_I64, Model, starts_of
from solvers.runtime.jit import I32

# A site with more neighbours than this keeps a running local energy. No grid site has as many. Fewer would
# cost more sites three floats per label, and more would make each move of a neighbour dearer.
HUB_DEGREE = 40


def start_uncommitted(model: Model, run: Run) -> Commitments:
    """Only the pinned sites are committed, and every stability is up to date."""
    graph, factors, sites = model.terms.graph, model.terms.factors, model.sites
    degrees = sum(np.diff(starts) for starts in (graph.starts, factors.mate_starts) if len(starts))
    hubs = np.flatnonzero(np.greater(degrees, HUB_DEGREE))
    hub_starts, hub_tallies = NO_I64, NO_F64
    if len(hubs):
        starts = starts_of(3 * model.label_counts[hubs])
        hub_starts, hub_tallies = np.full(sites, -1, np.int64), np.zeros(starts[-1])
        hub_starts[hubs] = starts[:-1]
    labeling, best = np.full(sites, UNCOMMITTED, np.int32), np.empty(sites, np.int32)
    state = Commitments(labeling, np.empty(sites), best, hub_starts, hub_tallies, np.array([0.0, 0.0, 0.0, sites]))
    best[model.pinned] = model.pinned_labels
    commit_sites(model.terms, state, model.pinned)
    refresh(model, run, state, NO_I32, sites)
    return state


def refresh(model: Model, run: Run, state: Commitments, sites: I32, count: int) -> None:
    """Refreshes the first `count` of `sites`, or of all sites if it is empty."""
    run.in_parallel(
        lambda start, stop: refresh_sites(model.terms, state, sites, model.scratch(), start, stop), count, model.chunk
    )


def report(model: Model, state: Commitments, iteration: int, log: Log | None, final: bool) -> Progress:
    total, error, infinite, uncommitted = state.totals.tolist()
    energy, details = tally_value((total, error, infinite)), {"uncommitted": int(uncommitted)}
    if not uncommitted:
        return Progress(iteration, energy, state.labeling, details=details, log=log, final=final)

    def complete() -> I32:
        commit_rest(model.terms, state.labeling, model.scratch())
        return state.labeling

    return Progress(iteration, energy, None, details=details, log=log, complete=complete)
