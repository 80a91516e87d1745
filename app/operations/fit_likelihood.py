"""A fit to labelled examples by likelihood: from the request to `solvers.learning.likelihood`, and back."""

import dataclasses
import math

import numpy as np

from app.operations.call import Call
from app.schemas.fit import FitRequest
from app.schemas.model import Adjacency
from app.translation.fit_examples import (
    WholeExample,
    check_some_are_known,
    in_time,
    model_spec,
    read_starts,
    read_truth,
    whole_examples,
)
from app.translation.fit_observed import check_classes, read_observed
from app.translation.fit_pointers import (
    COEFFICIENTS,
    SIGMA,
    TABLES,
    VALUES,
    WEIGHT,
    Document,
    Target,
    check_targets,
    free_entries,
    table_from_costs,
    value_at,
    with_value,
)
from app.translation.matrices import read_matrix
from app.translation.models import NamedModel, Translator
from solvers.engine.run import Run
from solvers.errors import Invalid
from solvers.learning.field import check_pairwise, field_of, inside, shared_table, with_huge_as_infinite
from solvers.learning.likelihood import Labelled, Likelihood, example_memory
from solvers.learning.record import FitRecord, Learnable, Parameters
from solvers.learning.truths import check_possible
from solvers.model.build.costs import finite
from solvers.model.build.sparse import Matrix, SparseMatrix
from solvers.model.model import Array, shape_text

# What `solvers.learning.terms` calls each.
_NAMES = {WEIGHT: "weight", COEFFICIENTS: "coefficients", VALUES: "values", SIGMA: "log_sigma"}
_NAMES |= dict.fromkeys(TABLES, "table")


class ByLikelihood:
    def __init__(self, request: FitRequest, targets: list[Target], call: Call, run: Run) -> None:
        check_targets(targets, tuple(_NAMES), "by likelihood")
        self._translator = Translator(call.payload.parts, call.settings, call.memory.reserve)
        sent = whole_examples(request, targets)
        self._starts = read_starts(request.model, sent[0], _with_companions(targets), self._translator.reader)
        self._check_starts(sent[0], targets)
        # An example that has been begun is read and checked to its end.
        unhurried = dataclasses.replace(run, deadline=math.inf, cancelled=lambda: False)
        examples = []
        for example in in_time(sent, run):
            with example.blamed(), call.memory.scope():
                examples.append(self._labelled(example, unhurried))
            run.reserve(example_memory(examples[-1]), "the examples")
        check_some_are_known([example.truth for example in examples], len(sent))

        self._learned = {}
        for path, start in self._starts.items():
            free, name = free_entries(targets, path, start), _NAMES[path]
            if name == "table":
                start = examples[0].table
                free &= np.isfinite(start)
            elif name == "values":
                start, free = start.reshape(len(start), -1), free.reshape(len(start), -1)
            self._learned[name] = Learnable(np.asarray(np.log(start)) if name == "log_sigma" else start, free)
        self.likelihood = Likelihood(examples, self._learned, request.l2, run)

    def _check_starts(self, first: WholeExample, targets: list[Target]) -> None:
        """These are checked here, as the examples are read without them."""
        starts = self._starts
        if WEIGHT in starts:
            model_spec({"pairwise": with_value(first.model, WEIGHT, starts[WEIGHT])["pairwise"]})
        if COEFFICIENTS in starts:
            if starts[COEFFICIENTS].ndim != 2:
                detail = f"They must be features × labels, but are {shape_text(starts[COEFFICIENTS].shape)}."
                raise Invalid(detail, f"/model{COEFFICIENTS}")
            finite(starts[COEFFICIENTS], f"/model{COEFFICIENTS}")
        if VALUES in starts:
            if starts[VALUES].ndim not in (1, 2):
                raise Invalid("Give one number or one colour vector per label.", f"/model{VALUES}")
            check_classes(starts[VALUES], starts[SIGMA], len(starts[VALUES]))
        for target in targets:
            if target.path in TABLES and starts[target.path].ndim != 2:
                raise Invalid("Only one table for all edges can be learned by likelihood.", target.place)

    def _labelled(self, example: WholeExample, run: Run) -> Labelled:
        document, features, data = example.model, None, None
        for path, start in self._starts.items():
            if path == WEIGHT or path in TABLES:
                document = with_value(document, path, 1.0 if path == WEIGHT else start)
        if COEFFICIENTS in self._starts:
            named, features = self._without_features(document)
        elif VALUES in self._starts:
            values = self._starts[VALUES]
            named, data, _ = read_observed(document, len(values), values, self._translator)
        else:
            named = self._translator.model(model_spec(document))
        model = named.model
        truth = inside(model, read_truth(example, named, self._translator.reader))
        check_pairwise(model, "/model")
        run.reserve(32 * model.entries + 64 * (model.edge_count + model.sites) + 32 * model.labels**2, "the example")
        field, table = field_of(model), shared_table(model)
        if WEIGHT not in self._starts:
            table = with_huge_as_infinite(table)
        check_possible(model, field, table, truth, run, example.truth_pointer)
        return Labelled(field, table, truth, features, data, isinstance(named.spec.graph, Adjacency))

    def _without_features(self, document: Document) -> tuple[NamedModel, Matrix]:
        """The model at coefficients of 0, and the features of the sites inside its mask."""
        reader, pointer = self._translator.reader, "/model/unary/features"
        features = read_matrix(value_at(document, "/unary/features"), reader.parts, pointer, reader.reserve)
        width, labels = self._starts[COEFFICIENTS].shape
        if features.shape[-1:] != (width,):
            detail = f"They are {shape_text(features.shape)}, but the coefficients are for {width} features."
            raise Invalid(detail, pointer)
        checked = features
        if isinstance(features, SparseMatrix):
            # One column checks as well as all, and spares each of many examples a pass over all the coefficients.
            checked = features._replace(columns=np.zeros_like(features.columns), shape=(features.shape[0], 1))
        unary = document["unary"] | {"features": checked, "coefficients": np.zeros((checked.shape[-1], labels))}
        named = self._translator.model(model_spec(document | {"unary": unary}))
        if isinstance(features, SparseMatrix):
            return named, features
        return named, inside(named.model, features.reshape(named.model.sites, width))

    def start(self) -> Parameters:
        return {name: learnable.start for name, learnable in self._learned.items()}

    def fit(self, record: FitRecord) -> None:
        self.likelihood.fit(record)

    def answer(self, parameters: Parameters) -> tuple[dict[str, Array], None]:
        values = {}
        for path, start in self._starts.items():
            found, free = parameters[_NAMES[path]], self._learned[_NAMES[path]].free
            found = table_from_costs(path, found) if path in TABLES else np.exp(found) if path == SIGMA else found
            values[path] = np.where(free, found, start.reshape(free.shape)).reshape(start.shape)
        return values, None


def _with_companions(targets: list[Target]) -> list[Target]:
    """`values` and `sigma` make the costs together, so both are read if either is learned."""
    for target in targets:
        if target.path in (VALUES, SIGMA):
            return [*targets, Target(VALUES, VALUES, (), target.place), Target(SIGMA, SIGMA, (), target.place)]
    return targets
