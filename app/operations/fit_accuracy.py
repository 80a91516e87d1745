"""A fit for accuracy: each trial of `solvers.learning.tuning` solves the examples as a request would."""

import math
import time

import numpy as np

from app.operations.call import Call
from app.operations.solve import DEFAULT_SECONDS, chosen_solver
from app.schemas.fit import FitRequest
from app.translation.fit_examples import (
    WholeExample,
    check_some_are_known,
    in_time,
    model_spec,
    read_starts,
    read_truth,
    whole_examples,
)
from app.translation.fit_pointers import (
    COEFFICIENTS,
    TABLES,
    VALUES,
    Document,
    Target,
    free_entries,
    value_at,
    with_value,
)
from app.translation.models import Translator
from app.translation.reader import Reader
from solvers.engine.run import Run
from solvers.engine.solver import Solver
from solvers.errors import Invalid, TooLarge, Unsupported
from solvers.learning.field import HUGE_COST
from solvers.learning.record import FitRecord, Parameters
from solvers.learning.truths import check_allowed
from solvers.learning.tuning import MOST_NUMBERS, Movement, Tunable, Tuner
from solvers.model.dense.term import DenseTerm
from solvers.model.model import Array, Model
from solvers.strategies.advice import check_fit
from solvers.strategies.members import solve_members

# Arrays beside a tuned number, which every trial reads again. So they are decoded beforehand.
_DATA_PATHS = ("/unary/observed", "/unary/labeling", "/graph/mask", "/graph/contrast/image")


class _Trials:
    """Solves one example again and again. The pieces of its model that hold nothing tuned are built only once."""

    def __init__(self, example: WholeExample, starts: Parameters, solver: Solver, call: Call, run: Run) -> None:
        self._solver, self._run = solver, run
        self._document = _decoded(example.model, Reader(call.payload.parts, call.settings, run.reserve, None))
        self._spec = model_spec(_with_values(self._document, starts))
        self._translator = Translator(call.payload.parts, call.settings, run.reserve, self._spec)
        named = self._translator.model(self._spec)
        self.truth = read_truth(example, named, self._translator.reader)
        check_allowed(named.model, self.truth, example.truth_pointer)
        check_fit(named.model, solver, self._solving())
        self._dense = named.model.global_term(DenseTerm)
        if self._dense:
            run.reserve(sum(kernel.memory for kernel in self._dense.kernels), "the dense kernels that trials share")

    def _solving(self) -> Run:
        """As a request without stop rules has it, within the fit's own time."""
        deadline = min(self._run.deadline, time.perf_counter() + DEFAULT_SECONDS)
        return Run(deadline=deadline, cancelled=self._run.cancelled, memory=self._run.memory)

    def _model(self, values: Parameters) -> Model:
        document = _with_values(self._document, values)
        keys = {path.split("/")[1] for path in values}
        pieces = model_spec({key: document[key] for key in keys})
        model = self._translator.model(self._spec.model_copy(update={key: getattr(pieces, key) for key in keys})).model
        if self._dense and (dense := model.global_term(DenseTerm)):
            dense.adopt_filters(self._dense)
            self._dense = dense
        return model

    def errors(self, values: Parameters) -> float:
        self._run.check()
        with self._run.memory.scope():
            try:
                model, solving = self._model(values), self._solving()
                check_fit(model, self._solver, solving)
                solution = solve_members(model, self._solver, solving)
            except (Invalid, Unsupported):
                # The start was checked, so this trial has left the values that the model or the solver takes.
                return math.inf
        if solution.stopped in ("seconds", "cancelled"):
            # A solve that the fit's end cut short shows nothing of how good its parameters are.
            self._run.check()
        right = 0 if solution.labeling is None else np.count_nonzero((solution.labeling == self.truth) & self.known)
        return int(np.count_nonzero(self.known) - right)

    @property
    def known(self) -> Array:
        return self.truth >= 0


class ForAccuracy:
    def __init__(self, request: FitRequest, targets: list[Target], call: Call, run: Run) -> None:
        examples, solver = whole_examples(request, targets), chosen_solver(request.solver)
        reader = Reader(call.payload.parts, call.settings, run.reserve, None)
        self._starts = read_starts(request.model, examples[0], targets, reader)
        self._tunables = {
            path: _tunable(path, start, targets, examples[0].model) for path, start in self._starts.items()
        }
        if (count := sum(np.count_nonzero(tunable.moved) for tunable in self._tunables.values())) > MOST_NUMBERS:
            detail = f"Accuracy is tuned by trials, for up to {MOST_NUMBERS} numbers, and these are {count:,}."
            raise TooLarge(f"{detail} Learn fewer, or learn them by likelihood.", "/learn")
        self._trials = []
        for example in in_time(examples, run):
            with example.blamed():
                self._trials.append(_Trials(example, self._starts, solver, call, run))
        check_some_are_known([trials.truth for trials in self._trials], len(examples))

    def start(self) -> Parameters:
        return self._starts

    def fit(self, record: FitRecord) -> None:
        known = [int(np.count_nonzero(trials.known)) for trials in self._trials]
        Tuner(self._tunables, lambda values, example: self._trials[example].errors(values), known, record).run()

    def answer(self, parameters: Parameters) -> tuple[dict[str, Array], None]:
        return parameters, None


def _tunable(path: str, start: Array, targets: list[Target], model: Document) -> Tunable:
    free, is_table = free_entries(targets, path, start), path in TABLES or path.endswith("/compatibility")
    undirected = path.endswith("/compatibility") or value_at(model, "/graph/type") == "adjacency"
    symmetric = is_table and undirected and start.ndim == 2 and np.array_equal(start, start.T)
    if path.endswith("/probs"):
        return Tunable(start, free & (start > 0), Movement.RATIO, symmetric)
    if is_table or path in (COEFFICIENTS, VALUES):
        return Tunable(start, free & (np.abs(start) < HUGE_COST), Movement.OFFSET, symmetric)
    return Tunable(start, free & np.isfinite(start), Movement.ODDS if path.endswith("/confidence") else Movement.RATIO)


def _with_values(document: Document, values: Parameters) -> Document:
    for path, value in values.items():
        document = with_value(document, path, value)
    return document


def _decoded(document: Document, reader: Reader) -> Document:
    kernels = range(len(document["dense"])) if isinstance(document.get("dense"), list) else ()
    for path in (*_DATA_PATHS, *(f"/dense/{index}/{key}" for index in kernels for key in ("image", "features"))):
        value = value_at(document, path)
        # A labeling in lists may hold names, which only the translation can read.
        if isinstance(value, dict) or (isinstance(value, list) and path != "/unary/labeling"):
            document = with_value(document, path, reader.array(value, f"/model{path}"))
    return document
