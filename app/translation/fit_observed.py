"""Observed data for a fit, which needs the data itself and not the costs that a solve makes of it."""

from typing import NamedTuple

import numpy as np

from app.schemas.model import LARGEST_SIGMA, SMALLEST_SIGMA, Grid, ModelSpec
from app.translation.fit_examples import model_spec
from app.translation.fit_pointers import Document
from app.translation.models import NamedModel, Translator
from solvers.errors import Invalid
from solvers.learning.field import inside
from solvers.learning.gaussians import Data
from solvers.model.build.costs import finite
from solvers.model.build.unary import check_size, observations, observed_shape
from solvers.model.model import Array, shape_text

# Where nothing else tells, an array of three axes is a picture if its last is no longer than this, as RGBA's is.
_MOST_GUESSED_CHANNELS = 4


class Observed(NamedTuple):
    named: NamedModel  # with no unary costs but its evidence
    data: Data  # of the sites inside the mask
    channel_shape: tuple[int, ...]  # of one label's value: () or (channels,)


def check_classes(values: Array | None, sigma: Array | None, labels: int) -> None:
    if values is not None:
        finite(values, "/model/unary/values")
    if sigma is None:
        return
    if sigma.shape not in ((), (labels,)):
        detail = f"Give one sigma, or one for each of the {labels} labels, not {shape_text(sigma.shape)}."
        raise Invalid(detail, "/model/unary/sigma")
    if not ((sigma >= SMALLEST_SIGMA) & (sigma <= LARGEST_SIGMA)).all():
        raise Invalid(f"A sigma lies between {SMALLEST_SIGMA:g} and {LARGEST_SIGMA:g}.", "/model/unary/sigma")


def read_observed(document: Document, labels: int, values: Array | None, translator: Translator) -> Observed:
    spec, reader = model_spec(document), translator.reader
    assert spec.unary is not None
    for key, value in vars(spec.unary).items():
        if value is not None and value is not False and key not in ("observed", "values", "sigma", "weights"):
            raise Invalid(f"`{key}` does not go with `observed`.", f"/model/unary/{key}")
    observed = reader.array(spec.unary.observed, "/model/unary/observed")
    if values is None:
        # Only the shape of one value matters here.
        values = np.empty((1, *observed.shape[_site_axes(spec, observed, translator) :][-1:]))
    shape = observed_shape(observed, values)
    check_size(int(np.prod(shape)), labels, 1, reader.reserve)
    no_costs = {"costs": np.zeros((*shape, labels), np.uint8)}
    named = translator.model(model_spec(document | {"unary": no_costs, "labels": document.get("labels") or labels}))

    model, weights = named.model, reader.optional_array(spec.unary.weights, "/model/unary/weights")
    reader.reserve(26 * observed.size + 24 * model.sites, "the observed data")
    points, weights = observations(observed, shape, weights, None if model.mask is None else model.mask.reshape(shape))
    points = np.ascontiguousarray(inside(model, points.reshape(model.sites, -1)).T)
    return Observed(named, Data(points, inside(model, weights)), values.shape[1:])


def _site_axes(spec: ModelSpec, observed: Array, translator: Translator) -> int:
    """How many of the data's axes are the sites'. A further one holds channels."""
    graph, stack = spec.graph, int(bool(spec.stacked))
    if not isinstance(graph, Grid):
        return stack + 1 if graph is not None else _guessed_axes(observed.shape, 1)
    if graph.mask is not None:
        return translator.reader.array(graph.mask, "/model/graph/mask").ndim
    if graph.connectivity is not None:
        return stack + (2 if graph.connectivity in (4, 8) else 3)
    if per_axis := graph.spacing or graph.weights:
        return stack + len(per_axis)
    return stack + min(3, _guessed_axes(observed.shape[stack:], 2))


def _guessed_axes(shape: tuple[int, ...], fewest: int) -> int:
    return len(shape) - (len(shape) > fewest and shape[-1] <= _MOST_GUESSED_CHANNELS)
