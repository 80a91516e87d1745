"""The examples of a fit: each one's whole model, and its truth."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from app.schemas.common import validated
from app.schemas.fit import Example, FitRequest
from app.schemas.model import ModelSpec
from app.translation.fit_pointers import (
    COEFFICIENTS,
    SIGMA,
    Document,
    Target,
    check_has_place,
    no_start,
    read_start,
    value_at,
)
from app.translation.matrices import read_matrix
from app.translation.models import NamedModel
from app.translation.reader import Reader
from solvers.engine.run import Run
from solvers.errors import Invalid, Refusal, Unsupported
from solvers.model.build.unary import labels_or_none
from solvers.model.kinds import DISCRETE
from solvers.model.model import Array, shape_text


class WholeExample(NamedTuple):
    number: int
    sent: Example
    model: Document  # the shared model, with the example's own merged into it

    @property
    def truth_pointer(self) -> str:
        return f"/examples/{self.number}/truth"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Makes a refusal of the merged model point to where the request has the fault."""
        try:
            yield
        except Refusal as refusal:
            pointer = refusal.pointer or ""
            if pointer.startswith("/model/") and self._brings(pointer.removeprefix("/model")):
                refusal.pointer = f"/examples/{self.number}{pointer}"
            elif not pointer.startswith("/examples"):
                refusal.detail = f"With example {self.number}: {refusal.detail}"
            raise

    def _brings(self, path: str) -> bool:
        """Whether the value there, or else the nearest that holds its place, is the example's own."""
        while path and value_at(self.model, path) is None:
            path = path.rpartition("/")[0]
        return bool(path) and value_at(self.sent.model, path) is not None


def whole_examples(request: FitRequest, targets: list[Target]) -> list[WholeExample]:
    sent = request.examples or []
    examples = [WholeExample(number, one, merged(request.model, one.model or {})) for number, one in enumerate(sent)]
    for example in examples:
        with example.blamed():
            for target in targets:
                check_has_place(example.model, target)
    return examples


def merged(shared: Document, own: Document) -> Document:
    """An example's keys replace the shared ones, except where it brings only the data for a shared piece."""
    model = shared | own
    if isinstance(shared.get("dense"), list) and isinstance(own.get("dense"), list):
        both = [_overlaid(kernel, more) for kernel, more in zip(shared["dense"], own["dense"], strict=False)]
        model["dense"] = both + shared["dense"][len(both) :] + own["dense"][len(both) :]
    if isinstance(graph := shared.get("graph"), dict) and isinstance(more := own.get("graph"), dict):
        adds_only = "type" not in more or (more.keys() == {"type", "contrast"} and more["type"] == graph.get("type"))
        model["graph"] = graph | more if adds_only else dict(more)
        if "contrast" in more:
            model["graph"]["contrast"] = _overlaid(graph.get("contrast"), more["contrast"])
    if isinstance(unary := shared.get("unary"), dict) and isinstance(more := own.get("unary"), dict):
        if "features" in more and "coefficients" in unary:
            model["unary"] = {"coefficients": unary["coefficients"]} | more
        if "observed" in more and "values" not in more:
            model["unary"] = {key: unary[key] for key in ("values", "sigma") if key in unary} | more
    return model


def _overlaid(shared: Any, own: Any) -> Any:
    """What is no object is left for the schema to refuse."""
    return shared | own if isinstance(shared, dict) and isinstance(own, dict) else own


def model_spec(document: Document) -> ModelSpec:
    try:
        return validated(ModelSpec, document)
    except Invalid as refusal:
        raise Invalid(refusal.detail, f"/model{refusal.pointer or ''}") from None


def read_starts(shared: Document, first: WholeExample, targets: list[Target], reader: Reader) -> dict[str, Array]:
    """The whole value that each target starts from, by its path."""
    starts = {}
    for target in targets:
        if target.path in starts:
            continue
        start = read_start(target, [shared, first.model], reader)
        if start is None and target.path == COEFFICIENTS:
            with first.blamed():
                start = _zero_coefficients(first.model, reader)
        if start is None and target.path == SIGMA:
            start = np.array(1.0)
        if start is None:
            raise no_start(target)
        starts[target.path] = start
    return starts


def _zero_coefficients(model: Document, reader: Reader) -> Array:
    features = read_matrix(model["unary"]["features"], reader.parts, "/model/unary/features", reader.reserve)
    shape = (features.shape[-1] if features.shape else 0, label_count(model, reader, "coefficients"))
    reader.reserve(32 * shape[0] * shape[1], "the coefficients")
    return np.zeros(shape)


def label_count(model: Document, reader: Reader, missing: str) -> int:
    """From `labels`, or else from the potential's table, where the key of `unary` that would tell is missing."""
    labels = model_spec({"labels": model.get("labels")}).labels
    if isinstance(labels, int):
        return labels
    if isinstance(labels, list) and isinstance(labels[0], str):
        return len(labels)
    for scale in ("costs", "logits", "probs") if labels is None else ():
        if (table := value_at(model, f"/pairwise/{scale}")) is not None:
            return max(1, *reader.array(table, f"/model/pairwise/{scale}").shape[-1:], 1)
    raise Invalid(f"Without `{missing}` to start from, give `labels`: a count, or a list of names.", "/model/labels")


def read_truth(example: WholeExample, named: NamedModel, reader: Reader) -> Array:
    """Flat, with -1 where it is unknown and outside the mask."""
    model, pointer = named.model, example.truth_pointer
    if model.label_kind != DISCRETE:
        raise Unsupported("Only a model with discrete labels can be fitted.", "/model/labels")
    values = reader.array(named.names.labeling(example.sent.truth, pointer), pointer)
    if values.shape not in (model.shape, (model.sites,)):
        detail = (
            f"The truth must be shaped {shape_text(model.shape)}, like the sites, but is {shape_text(values.shape)}."
        )
        raise Invalid(detail, pointer)
    reader.reserve(24 * model.sites, "the truth")
    limits = model.label_counts.reshape(values.shape) if len(model.terms.unary.starts) else model.labels
    mask = None if model.mask is None else model.mask.reshape(values.shape)
    return labels_or_none(values, limits, mask, pointer).reshape(-1)


def in_time(examples: list[WholeExample], run: Run) -> Iterator[WholeExample]:
    """The first, and the others while there is time. A fit that lacks some ends at once, and answers with its start."""
    for example in examples:
        yield example
        if run.seconds_left <= 0 or run.cancelled():
            return


def check_some_are_known(truths: list[Array], examples: int) -> None:
    if len(truths) == examples and not any((truth >= 0).any() for truth in truths):
        raise Invalid("Every truth is -1 throughout, so there is nothing to learn from.", "/examples")
