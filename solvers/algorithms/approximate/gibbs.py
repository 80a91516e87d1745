"""The Gibbs sampler (Geman and Geman 1984): each site in turn draws its label anew, given all the others."""

from contextlib import suppress
from functools import partial

import numpy as np

from solvers.engine.run import Run, Stopped
from solvers.kernels.approximate.draws import gibbs_sweeps
from solvers.model.model import NO_F64, Array, Model
from solvers.runtime.jit import F64, U64
from solvers.runtime.parallel import THREADS, in_parallel
from solvers.runtime.work import chunk_size

# Chains are swept in this many groups, each with its own random numbers, so that threads can share them.
_GROUPS = 8
# Sweeps between two samples of a chain. More makes them less alike, but where this many do not, few more would.
_MOST_SWEEPS = 200
# Before its first sample, a chain is swept as if for this many more.
_BURN_IN = 4


def random_counter(rng: np.random.Generator) -> U64:
    return rng.integers(2**63, size=1, dtype=np.uint64)


def sweep_work(model: Model) -> float:
    """The work of drawing each site of one labeling anew."""
    neighbours = 2 * model.edge_count + len(model.terms.factors.sites) + len(model.terms.factors.mates) / 4
    return 15 * model.sites + 4 * model.entries + neighbours * (5 + model.entries / model.sites / 2)


def sweep(
    model: Model, labelings: Array, energies: F64, coldness: float, random: U64, run: Run, masses: F64 = NO_F64
) -> None:
    """One sweep of each row of `labelings` (chains × sites, int32), in place. See `gibbs_sweeps`."""
    run.check()
    flat, scratch = labelings.reshape(-1), model.scratch(2)
    draw = partial(gibbs_sweeps, model.terms, flat, energies, coldness, masses, random, scratch)
    run.in_turn(draw, len(flat), chunk_size(sweep_work(model) / model.sites))


def gibbs_samples(model: Model, starts: Array, count: int, work: float, rng: np.random.Generator, run: Run) -> Array:
    """count × sites, from one chain for each row of `starts`. A chain that starts allowed stays allowed.

    It spreads about `work` evenly over the samples. If time is short there are fewer sweeps between them, and once it
    has run out the chains stand still, so that their samples repeat.
    """
    chains = np.array(starts[:count], np.int32, order="C")
    samples, rounds = np.empty((count, model.sites), np.int32), -(-count // len(chains))
    sweeps = int(np.clip(work / (sweep_work(model) * len(chains) * (rounds + _BURN_IN)), 1, _MOST_SWEEPS))
    # Small groups would spend their time in Python.
    groups = int(np.clip(len(chains) / chunk_size(20 * sweep_work(model)), 1, _GROUPS))
    randoms = [random_counter(rng) for _ in range(groups)]

    def advance(group: int) -> None:
        first, stop = len(chains) * group // groups, len(chains) * (group + 1) // groups
        own, energies = chains[first:stop], np.zeros(stop - first)
        for turn in range(-_BURN_IN, rounds):
            # The turns that are left share the time, with those of the groups that wait for this thread.
            turns_left = rounds - turn + (groups - 1 - group) // THREADS * (rounds + _BURN_IN)
            time_to_leave = run.seconds_left * (1 - 1 / turns_left) if turns_left > 1 else 0.0
            with suppress(Stopped):
                for _ in range(sweeps):
                    sweep(model, own, energies, 1.0, randoms[group], run)
                    if run.seconds_left < time_to_leave:
                        break
            if turn >= 0:
                rows = samples[turn * len(chains) + first : turn * len(chains) + stop]
                rows[:] = own[: len(rows)]

    in_parallel(advance, groups)
    return samples
