"""Sharing a run's time between the stages of an answer."""

import dataclasses
import time

from solvers.engine.run import Run


def with_share(run: Run, share: float) -> Run:
    """A run for a stage that only looks for a labeling, and has this share of the time that is left."""
    deadline = time.perf_counter() + share * max(0.0, run.seconds_left)
    return Run(initial=run.initial, deadline=deadline, cancelled=run.cancelled, memory=run.memory)


def ending_early(run: Run, seconds: float) -> Run:
    """The same run, which leaves this long before its deadline for reading off the answers."""
    return dataclasses.replace(run, deadline=run.deadline - seconds)
