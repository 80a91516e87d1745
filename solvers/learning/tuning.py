"""Tuning a few numbers for the most sites right, by trying values out.

The count of wrong sites has no gradient, and is flat wherever a weight is far too small or too large. So the search
first *climbs* along one number at a time in long steps, which grow while nothing changes. Nelder-Mead then refines all
numbers together. Last, scattered trials look for a better valley than the start's.

The search moves in *positions*: each number has a coordinate, which is 0 at its start and in which 1 is a fair step.
"""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from solvers.learning.field import HUGE_COST
from solvers.learning.record import FitRecord, Parameters
from solvers.model.model import Array

# Beyond this many, a search by trials gets nowhere in any reasonable time.
MOST_NUMBERS = 64
# In positions: a factor of 3. On flat ground it is doubled up to `_MOST_DOUBLINGS` times, which reaches 10⁷.
_LONG_STEP, _MOST_DOUBLINGS = math.log(3), 4
# Nelder-Mead starts with steps of a factor of 2, and ends when they are 5%: finer ones only follow chance.
_FIRST_STEP, _LAST_STEP = math.log(2), 0.05
# Scattered trials for each number, and how far they reach: a factor of 30 either way.
_SCATTERED, _REACH = 6, math.log(30)
# A trial is given up once it has made this share more errors than the best makes in all. Less saves more solves, but
# may drop a trial that loses on the first examples and wins on the rest.
_HOPELESS = 0.2
# Another round of the search follows one that removed more than this share of the errors.
_WORTH_A_ROUND = 0.01
_FURTHEST = 60.0


class Movement(Enum):
    """How a position changes a number."""

    RATIO = auto()  # multiplies it, as suits a weight or a sigma
    OFFSET = auto()  # adds to it, as suits a cost or a mean
    ODDS = auto()  # multiplies the odds of a probability


class Tunable(NamedTuple):
    start: Array
    free: Array  # shaped like `start`
    movement: Movement
    symmetric: bool = False  # a table whose two triangles move together

    @property
    def moved(self) -> Array:
        """The entries that have a coordinate of their own."""
        return np.triu(self.free | self.free.T) if self.symmetric else self.free

    def at(self, position: Array) -> Array:
        steps = np.zeros(self.start.shape)
        steps[self.moved] = np.clip(position, -_FURTHEST, _FURTHEST)
        if self.symmetric:
            steps += np.triu(steps, 1).T
        if self.movement is Movement.RATIO:
            # No ratio leads away from 0, so from there the steps are those from 1.
            values = np.where(self.start == 0, 1.0, self.start) * np.exp(steps)
        elif self.movement is Movement.ODDS:
            probability = np.minimum(self.start, 0.999)
            values = 1 / (1 + (1 - probability) / probability * np.exp(-steps))
        else:
            sizes = np.append(self.start[np.abs(self.start) < HUGE_COST], [] if self.free.any() else 0.0)
            values = self.start + (sizes.std() or np.abs(sizes).max() or 2.0) / 2 * np.sinh(steps)
        return np.where(steps == 0, self.start, values)


# The number of wrong sites in one example, given by its index, under these parameters. Infinite if they are not valid.
Judge = Callable[[Parameters, int], float]


class Tuner:
    """Each trial is an iteration of the record, whose objective is the best share of the known sites that are right."""

    def __init__(self, tunables: dict[str, Tunable], judge: Judge, known: list[int], record: FitRecord) -> None:
        """`known` has each example's number of known sites."""
        self._tunables, self._judge, self._known, self._record = tunables, judge, known, record
        self._bounds = np.cumsum([0, *(np.count_nonzero(tunable.moved) for tunable in tunables.values())])
        self._tried: dict[bytes, float] = {}
        self._best = np.zeros(self._bounds[-1])
        self._best_errors = [math.inf] * len(known)

    def _parameters(self, position: Array) -> Parameters:
        parts = np.split(position, self._bounds[1:-1])
        return {name: tunable.at(part) for (name, tunable), part in zip(self._tunables.items(), parts, strict=True)}

    def _errors(self, position: Array) -> float:
        """The wrong sites in all examples, or an estimate above the best if that is plainly not beaten."""
        if (key := position.round(9).tobytes()) not in self._tried:
            self._tried[key] = self._try(position)
        return self._tried[key]

    def _try(self, position: Array) -> float:
        parameters, errors, least = self._parameters(position), list(self._best_errors), sum(self._best_errors)
        for example in range(len(errors)):
            errors[example] = self._judge(parameters, example)
            if sum(errors[: example + 1]) > least or sum(errors) > (1 + _HOPELESS) * least + 10:
                break
        if sum(errors) < least:
            self._best, self._best_errors = position.copy(), errors
        share = 1 - min(sum(self._best_errors) / sum(self._known), 1)
        self._record.note(parameters if sum(errors) < least else self._record.parameters, share)
        if not sum(self._best_errors):
            raise _Flawless
        return min(sum(errors), sum(self._known) + 1)

    def run(self) -> None:
        rng = np.random.default_rng(0)
        try:
            self._refine(self._climb(self._best))
            while len(self._best):
                before = sum(self._best_errors)
                self._refine(self._climb(self._scatter(rng)))
                if sum(self._best_errors) >= (1 - _WORTH_A_ROUND) * before:
                    return
        except _Flawless:
            return

    def _climb(self, position: Array) -> Array:
        """Takes the best long step along any one coordinate, for as long as one gains."""
        while True:
            directions = np.concatenate([np.eye(len(position)), -np.eye(len(position))])
            reached = min([position, *self._neighbours(position, directions)], key=self._errors)
            if reached is position:
                return position
            position = reached

    def _neighbours(self, position: Array, directions: Array) -> list[Array]:
        """In each direction, the nearest long step that changes anything."""
        found, here = [], self._errors(position)
        for direction in directions:
            for doublings in range(_MOST_DOUBLINGS + 1):
                reached = position + _LONG_STEP * 2**doublings * direction
                if self._errors(reached) != here:
                    break
            found.append(reached)
        return found

    def _refine(self, position: Array) -> None:
        if not len(position):
            return
        # Importing it takes a third of a second, which no other request should wait for.
        from scipy.optimize import minimize

        simplex = position + np.concatenate([np.zeros((1, len(position))), _FIRST_STEP * np.eye(len(position))])
        options = {"initial_simplex": simplex, "xatol": _LAST_STEP, "fatol": math.inf, "adaptive": len(position) > 4}
        minimize(self._errors, position, method="Nelder-Mead", options=options)

    def _scatter(self, rng: np.random.Generator) -> Array:
        """The best of some positions about the best so far, spread evenly along each coordinate."""
        count = _SCATTERED * len(self._best)
        evenly = np.tile(np.linspace(-_REACH, _REACH, count), (len(self._best), 1))
        return np.asarray(min(self._best + rng.permuted(evenly, axis=1).T, key=self._errors))


class _Flawless(Exception):
    """Every known site is right, so there is nothing left to gain."""
