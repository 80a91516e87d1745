"""A fit to the data alone: from the request to `solvers.learning.hidden`, and back."""

from functools import cached_property

import numpy as np

from app.operations.call import Call
from app.schemas.fit import FitRequest
from app.schemas.model import Chain
from app.translation.fit_examples import label_count, model_spec
from app.translation.fit_observed import check_classes, read_observed
from app.translation.fit_pointers import (
    SIGMA,
    TABLES,
    VALUES,
    WEIGHT,
    Target,
    check_has_place,
    check_targets,
    free_entries,
    no_start,
    read_start,
    table_from_costs,
    value_at,
    with_value,
)
from app.translation.models import Translator
from solvers.engine.run import Run
from solvers.errors import Invalid, Unsupported
from solvers.learning.field import check_pairwise
from solvers.learning.hidden import Hidden, HiddenFit, hidden_memory
from solvers.learning.record import FitRecord, Parameters
from solvers.model.model import Array

# What `solvers.learning.hidden` calls each.
_NAMES = {VALUES: "values", SIGMA: "sigma", WEIGHT: "weight"} | dict.fromkeys(TABLES, "table")


class FromData:
    def __init__(self, request: FitRequest, targets: list[Target], call: Call, run: Run) -> None:
        document, translator = request.model, Translator(call.payload.parts, call.settings, call.memory.reserve)
        self._paths = {target.path for target in targets}
        _check_request(request, targets)
        given = {
            path: start
            for path in {VALUES, SIGMA, *self._paths}
            if (start := read_start(Target(path, path, (), ""), [document], translator.reader)) is not None
        }
        for target in targets:
            if target.path not in given and (target.indices or target.path in TABLES):
                raise no_start(target)
        if SIGMA not in self._paths:
            given.setdefault(SIGMA, np.array(1.0))
        values = given.get(VALUES)
        if values is None and VALUES not in self._paths:
            raise Invalid(f"`observed` needs `values`. To have them found, add {VALUES} to `learn`.", "/model/unary")
        labels = label_count(document, translator.reader, "values") if values is None else len(np.atleast_1d(values))
        check_classes(values, given.get(SIGMA), labels)
        if WEIGHT in given:
            document = with_value(document, WEIGHT, 1.0)

        named, data, self._channel_shape = read_observed(document, labels, values, translator)
        check_pairwise(named.model, "/model")
        if not data.weights.any():
            raise Invalid("No site has data to fit: all are masked or have a weight of 0.", "/model/unary/observed")
        run.reserve(hidden_memory(named.model, len(data.points)), "EM")
        self._given = given
        shapes = {VALUES: np.empty((labels, *self._channel_shape)), SIGMA: np.empty(labels)} | given
        self._free = {path: free_entries(targets, path, shapes[path]) for path in self._paths}
        self._hidden = Hidden(named.model, data, _by_name(given), _by_name(self._free))

    @cached_property
    def _fit(self) -> HiddenFit:
        return HiddenFit(self._hidden)

    def start(self) -> Parameters:
        return self._fit.start

    def fit(self, record: FitRecord) -> None:
        self._fit.fit(record)

    def answer(self, parameters: Parameters) -> tuple[dict[str, Array], Array]:
        parameters, labeling = self._fit.answer(parameters)
        values = {}
        for path, free in self._free.items():
            found = np.reshape(parameters[_NAMES[path]], free.shape)
            found = table_from_costs(path, found) if path in TABLES else found
            values[path] = np.where(free, found, self._given.get(path, found))
        return values, labeling.reshape(self._hidden.model.shape)


def _by_name(by_path: dict[str, Array]) -> dict[str, Array]:
    return {_NAMES[path]: array.reshape(len(array), -1) if path == VALUES else array for path, array in by_path.items()}


def _check_request(request: FitRequest, targets: list[Target]) -> None:
    if value_at(request.model, "/unary/observed") is None:
        detail = "Without `examples`, a fit needs data in `unary.observed`. For labelled data, give `examples`."
        raise Invalid(detail, "/model/unary")
    check_targets(targets, tuple(_NAMES), "from the data alone")
    spec = model_spec(request.model)
    if spec.labels == "continuous":
        raise Unsupported("Only a model with discrete labels can be fitted.", "/model/labels")
    if spec.factors:
        raise Unsupported("A model with factors cannot be fitted from the data alone.", "/model/factors")
    for target in targets:
        check_has_place(request.model, target)
        plain_chain = isinstance(spec.graph, Chain) and spec.graph.weights is None
        if target.path in TABLES and (target.indices or not plain_chain):
            detail = f"{target.pointer} cannot be learned from the data alone. A whole table can, on a chain without"
            raise Unsupported(f"{detail} `weights`. Elsewhere, learn the weight of a `potts` potential.", target.place)
