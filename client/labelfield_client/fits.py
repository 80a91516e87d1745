"""The answer of a fit, and the model that it makes."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray


class FitRow(TypedDict):
    iteration: int
    objective: float
    seconds: float


@dataclass(slots=True, eq=False)
class Fit:
    """`objective` is None if the time ran out before the start was judged."""

    parameters: dict[str, float | NDArray[np.float64]] = field(repr=False)  # by pointer
    objective: float | None
    stopped: Literal["converged", "seconds", "iterations", "cancelled"]
    iterations: int
    seconds: float
    trace: list[FitRow] = field(repr=False)
    labeling: NDArray[Any] | None = field(repr=False)  # without examples: each site's most probable label
    _fitted: Mapping[str, Any] | None = field(repr=False)

    @property
    def model(self) -> dict[str, Any]:
        """The model that was fitted, with what was learned in place."""
        return self.model_for({})

    def model_for(self, own: Mapping[str, Any]) -> dict[str, Any]:
        """The learned model for new data, ready to solve. `own` is what an example would have as its `model`."""
        if self._fitted is None:
            raise ValueError("A job that was found by its id does not know its model. Use `applied_to(model)`.")
        return self.applied_to(merged(self._fitted, own))

    def applied_to(self, model: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of any model, with what was learned in place."""
        return with_parameters(model, self.parameters)


def with_parameters(model: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    for pointer, value in parameters.items():
        model = _with_value(model, pointer.split("/")[1:], value)
    return dict(model)


def read_fit(document: dict[str, Any], model: Mapping[str, Any] | None = None) -> Fit:
    labeling = document.get("labeling")
    return Fit(
        {pointer: _value(value, np.float64) for pointer, value in document["parameters"].items()},
        document["objective"],
        document["stopped"],
        document["iterations"],
        document["seconds"],
        document["trace"],
        None if labeling is None else _value(labeling, np.int32),
        model,
    )


def _value(written: Any, dtype: Any) -> Any:
    """A job that another program submitted may have its arrays as lists."""
    if isinstance(written, dict):
        return np.load(io.BytesIO(base64.b64decode(written["npy"])))
    return np.array(written, dtype) if isinstance(written, list) else float(written)


def _with_value(within: Any, steps: list[str], value: Any) -> Any:
    """Copies only what lies on the way to the value."""
    if not steps:
        return value
    step, rest = steps[0], steps[1:]
    if within is None or isinstance(within, Mapping):
        keys = dict(within or {})
        return keys | {step: _with_value(keys.get(step), rest, value)}
    items = list(within) if isinstance(within, list | tuple) else np.array(within, np.float64)
    items[int(step)] = _with_value(items[int(step)], rest, value)
    return items


def merged(shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """As the service merges an example's model into the shared one."""
    model = {**shared, **own}
    if shared.get("dense") and own.get("dense"):
        pairs = [{**kernel, **more} for kernel, more in zip(shared["dense"], own["dense"], strict=False)]
        model["dense"] = [*pairs, *shared["dense"][len(pairs) :], *own["dense"][len(pairs) :]]
    if (graph := shared.get("graph")) and (more := own.get("graph")):
        adds_only = "type" not in more or (more.keys() == {"type", "contrast"} and more["type"] == graph.get("type"))
        model["graph"] = {**graph, **more} if adds_only else dict(more)
        if graph.get("contrast") and more.get("contrast"):
            model["graph"]["contrast"] = {**graph["contrast"], **more["contrast"]}
    if (unary := shared.get("unary")) and (more := own.get("unary")):
        if "features" in more and "coefficients" in unary:
            model["unary"] = {"coefficients": unary["coefficients"], **more}
        if "observed" in more and "values" not in more:
            model["unary"] = {key: unary[key] for key in ("values", "sigma") if key in unary} | dict(more)
    return model
