"""Solving a model that has huge costs, in rounds on stand-ins that float64 can resolve.

One round nearly always does: its labeling pays none of the costs that were capped, so what was proved of the stand-in
holds for the model (see `solvers.model.capping`). If it does pay one, either the cap was too low, or some huge reward
is out of reach. The labeling itself then rules out every label that only far worse labelings have, which brings such
rewards to light, and the next round has a higher cap. Where huge costs conflict, so that a labeling can choose which of
them to pay, the best labeling of all rounds is returned without a proof.

Probabilities need no cap, only each term's lowest cost taken off, so questions are put to an uncapped stand-in.
"""

import dataclasses
import math
import time
from collections.abc import Callable

from solvers.engine.certificate import OPTIMALITY_TOLERANCE, resolves
from solvers.engine.loop import Solution, follow
from solvers.engine.progress import Progress
from solvers.engine.restoring import lowered_sum, restored_extras
from solvers.engine.run import Run, Stopped
from solvers.engine.solver import Solver
from solvers.errors import Refusal, Unsupported
from solvers.model.capping import CappedModel, capping_memory, first_cap
from solvers.model.model import Array, Model
from solvers.model.reach import ReachableCosts
from solvers.model.scale import HUGE, energy_difference, exact_energy, largest_cost, ordinary_cost

Record = Callable[[Progress, float | None], None]

# Each size of huge cost can take two rounds. More would only serve models with four or more such sizes.
_MOST_ROUNDS = 7
# A label is dropped only if its labelings are this many nats less probable than the best, all of them together.
_NEGLIGIBLE_NATS = 50.0
# Sums of the first size leave probabilities nine digits. Past the second, too few are left to call them exact.
_FINE_SUMS, _COARSEST_SUMS = 2.0**20, 2.0**36
_PROBABILITIES = frozenset({"marginals", "samples", "maximize"})
# These describe the model's own terms, which a stand-in cannot.
_ABOUT_TERMS = frozenset({"messages", "reparameterization"})
_OUT_OF_TIME = ("seconds", "iterations", "memory", "cancelled")


def solve_with_huge_costs(model: Model, solver: Solver, run: Run, record: Record) -> Solution:
    rounds = _Rounds(model, solver, run, record)
    with run.memory.scope():
        if solver.gets_costs_as_sent(model) or capping_memory(model) > run.memory.available:
            solution = rounds.unproved(run.include)
        else:
            run.reserve(capping_memory(model), "the model's huge costs")
            solution = rounds.solve()
    solution.iterations, solution.seconds = rounds.iterations, time.perf_counter() - run.started
    return solution


class _Rounds:
    def __init__(self, model: Model, solver: Solver, run: Run, record: Record) -> None:
        self._model, self._solver, self._run, self._record = model, solver, run, record
        self._bound: float | None = None  # for the model as it was sent
        self._start = run.initial
        self.iterations = 0

    def solve(self) -> Solution:
        try:
            reachable = ReachableCosts(self._model, self._run.check)
        except Stopped:
            return self.unproved(self._run.include)
        questions = self._run.include - _ABOUT_TERMS
        solution = self._answered(reachable, questions) if questions else self._minimised(reachable)
        if about_terms := self._run.include & _ABOUT_TERMS:
            solution.extras |= follow(self._model, self._solver, self._next_run(about_terms), lambda *_: None).extras
        return solution

    def unproved(self, include: frozenset[str]) -> Solution:
        """A round on the costs as they are. Of its claims only `infeasible` stands, which no rounding can cause."""

        def record(progress: Progress, bound: float | None) -> None:
            self._record(dataclasses.replace(progress, iteration=self.iterations + progress.iteration), self._bound)

        solution = follow(self._model, self._solver, self._next_run(include), record)
        self.iterations += solution.iterations
        if solution.status != "infeasible":
            solution.lower_bound = self._bound
        if solution.labeling is not None:
            solution.status = "feasible"
            if not self._model.global_terms and solution.labeling.min() >= 0:
                solution.energy = exact_energy(self._model, solution.labeling)
        if not self._solver.gets_costs_as_sent(self._model) and not include.isdisjoint(_PROBABILITIES):
            solution.approximate = True
        return solution

    def _minimised(self, reachable: ReachableCosts) -> Solution:
        lowest_cap = first_cap(self._model)
        best, cap, excess = None, lowest_cap, math.inf
        for _ in range(_MOST_ROUNDS):
            try:
                solution, settled = self._capped_round(reachable, cap)
            except Refusal:
                if best is None:
                    raise
                return dataclasses.replace(best, stopped="memory")
            best = _better(self._model, best, solution, settled)
            is_final = settled and (cap == lowest_cap or best.status == "optimal")
            if is_final or best.labeling is None or solution.stopped in _OUT_OF_TIME:
                return best
            self._start, before = best.labeling, (cap, excess)
            try:
                excess = self._narrowed(reachable, best.labeling, 0.0)
            except Stopped as interruption:
                return dataclasses.replace(best, stopped=str(interruption))
            # With a cap this high, paying it cannot pay. A cap that float64 can resolve is tried before one it cannot.
            enough = max(lowest_cap, 2.0 ** math.ceil(math.log2(2 * excess + lowest_cap)))
            # Solvers that prove nothing do better the lower the cap, so it is worth one more round to lower it.
            if settled and enough >= cap:
                break
            cap = min(enough, HUGE * lowest_cap) if cap == lowest_cap else enough
            if (cap, excess) == before:
                break
        assert best is not None
        return best

    def _narrowed(self, reachable: ReachableCosts, labeling: Array, margin: float) -> float:
        """A global term could make up for any rise in the others, so with one no label is ruled out."""
        return reachable.excess(labeling) if self._model.global_terms else reachable.narrow_below(labeling, margin)

    def _capped_round(self, reachable: ReachableCosts, cap: float) -> tuple[Solution, bool]:
        """The solution, and whether it is as good for the model as for the stand-in."""
        with self._run.memory.scope():
            capped = CappedModel(reachable, cap, self._run.memory)
            if self._solver.objection(capped.model):
                return self.unproved(frozenset()), False
            resolved = resolves(self._model, capped.model, largest_cost(capped.model))
            solution = self._follow(capped, frozenset(), resolved)
            if solution.labeling is None:
                return solution, True
            paid = capped.surplus(solution.labeling) > OPTIMALITY_TOLERANCE * ordinary_cost(self._model)
        settled = resolved and not paid and resolves(self._model, capped.model, reachable.excess(solution.labeling))
        self._restore(solution, capped, resolved, settled)
        return solution, settled

    def _answered(self, reachable: ReachableCosts, include: frozenset[str]) -> Solution:
        model, earlier, excess = self._model, None, math.inf
        margin = model.sites * math.log(model.labels) + _NEGLIGIBLE_NATS + first_cap(model)
        while True:
            with self._run.memory.scope():
                capped = CappedModel(reachable, math.inf, self._run.memory)
                solution = self._follow(capped, include, resolved=False)
                labeling = solution.labeling
                if "maximize" in include and labeling is not None:
                    labeling = follow(capped.model, self._solver, self._next_run(frozenset()), lambda *_: None).labeling
            solution.extras = restored_extras(solution, capped, earlier)
            if labeling is None:
                return solution
            before, excess = excess, reachable.excess(labeling)
            resolved = resolves(model, capped.model, excess)
            self._restore(solution, capped, resolved, resolved)
            if excess <= _FINE_SUMS or excess >= before / 2 or solution.stopped in _OUT_OF_TIME:
                break
            try:
                if self._narrowed(reachable, labeling, margin) >= excess / 2:
                    break
            except Stopped:
                break
            earlier = solution
        if excess > _COARSEST_SUMS and not include.isdisjoint(_PROBABILITIES):
            if not (solution.approximate or self._run.questions.approximate):
                raise Unsupported(
                    f"Huge costs conflict here: the best labeling must pay {excess:.0e} of them, in places of its "
                    "choosing, which leaves float64 too few digits for probabilities. Make them smaller, such as 1e6, "
                    "or set `approximate`.",
                    "/model",
                )
            solution.approximate = True
        return solution

    def _next_run(self, include: frozenset[str], offset: float = 0.0) -> Run:
        stop = self._run.stop
        if stop.iterations is not None and include == self._run.include == frozenset():
            stop = stop._replace(iterations=stop.iterations - self.iterations)
        if stop.energy is not None:
            stop = stop._replace(energy=stop.energy - offset)
        initial = self._start if self._solver.takes_initial else None
        return dataclasses.replace(self._run, stop=stop, include=include, initial=initial, iteration=0)

    def _follow(self, capped: CappedModel, include: frozenset[str], resolved: bool) -> Solution:
        """Runs the solver on the stand-in. The trace gets the model's own energies, and its bounds if `resolved`."""
        energies: dict[float, float] = {}  # the last one worked out, by the stand-in's

        def record(progress: Progress, bound: float | None) -> None:
            energy, labeling = progress.energy + capped.offset, progress.labeling
            if labeling is not None and energy < math.inf and not progress.definitive and labeling.min() >= 0:
                energy = energies.get(progress.energy) or exact_energy(self._model, labeling)
                energies.clear()
                energies[progress.energy] = energy
            if resolved and bound is not None:
                self._raise_bound(lowered_sum(bound, capped.offset))
            shown = dataclasses.replace(progress, iteration=self.iterations + progress.iteration, energy=energy)
            self._record(shown, self._bound)

        solution = follow(capped.model, self._solver, self._next_run(include, capped.offset), record)
        self.iterations += solution.iterations
        if solution.labeling is None and solution.status != "infeasible":
            solution.lower_bound = self._bound
        return solution

    def _raise_bound(self, bound: float) -> None:
        self._bound = bound if self._bound is None else max(self._bound, bound)

    def _restore(self, solution: Solution, capped: CappedModel, resolved: bool, settled: bool) -> None:
        """Turns the stand-in's energy, bound and status into the model's."""
        assert solution.labeling is not None
        assert solution.energy is not None
        was_tight = solution.lower_bound == solution.energy
        if resolved and solution.lower_bound is not None:
            self._raise_bound(lowered_sum(solution.lower_bound, capped.offset))
        if solution.labeling.min() >= 0:
            solution.energy = exact_energy(self._model, solution.labeling)
        else:
            solution.energy += capped.offset
        if not settled:
            solution.status = "feasible"
        elif was_tight:
            self._bound = solution.energy
        solution.lower_bound = None if self._bound is None else min(self._bound, solution.energy)


def _better(model: Model, best: Solution | None, latest: Solution, settled: bool) -> Solution:
    """The latest solution, or the earlier labeling with the latest bound and reason to stop."""
    if best is None or best.labeling is None or (settled and latest.status == "optimal"):
        return latest
    if latest.labeling is not None and energy_difference(model, latest.labeling, best.labeling) <= 0:
        return latest
    bound = latest.lower_bound if latest.labeling is not None else best.lower_bound
    return dataclasses.replace(best, stopped=latest.stopped, lower_bound=bound, ends_on_best=False)
