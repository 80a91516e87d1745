"""From the kernels of a dense CRF as they are sent to the model's term."""

import numpy as np

from app.schemas.dense import KernelSpec
from app.schemas.model import Chain, GraphSpec, Grid
from app.translation.arrays import read_array
from solvers.errors import Invalid, Reserve, WrongShape
from solvers.model.build.costs import LARGEST_WEIGHT, BadEntry, finite
from solvers.model.dense.features import FeatureSpace
from solvers.model.dense.term import LARGEST_DENSE_COST, DenseKernel, DenseTerm
from solvers.model.kinds import DISCRETE
from solvers.model.model import Array, Model, shape_text
from solvers.runtime.jit import F64, U8

# Tables that were computed in float32 are symmetric only to about this share of each entry.
_SYMMETRY_TOLERANCE = 1e-5


def read_dense(
    specs: list[KernelSpec], graph: GraphSpec | None, model: Model, parts: dict[str, U8], reserve: Reserve
) -> DenseTerm:
    """The term for a model that is otherwise finished."""
    if model.label_kind != DISCRETE:
        raise Invalid("Dense kernels need discrete labels.", "/model/dense")
    kernels = []
    for index, spec in enumerate(specs):
        pointer = f"/model/dense/{index}"
        table = _compatibility(spec, model.labels, parts, reserve, pointer)
        largest_entry = 1.0 if table is None else max(1.0, float(np.abs(table).max()))
        if abs(spec.weight) * largest_entry > LARGEST_DENSE_COST:
            detail = f"The weight, and the weight times each compatibility, must lie within ±{LARGEST_DENSE_COST:g}."
            raise Invalid(detail, f"{pointer}/weight")
        kernels.append(DenseKernel(spec.weight, table, _space(spec, graph, model, parts, reserve, pointer)))
    return DenseTerm(tuple(kernels), reserve)


def _compatibility(spec: KernelSpec, labels: int, parts: dict[str, U8], reserve: Reserve, pointer: str) -> F64 | None:
    if spec.compatibility is None:
        return None
    pointer = f"{pointer}/compatibility"
    table = read_array(spec.compatibility, parts, pointer, reserve)
    if table.shape != (labels, labels):
        raise Invalid(f"The table must be {labels} × {labels}, but is {shape_text(table.shape)}.", pointer)
    reserve(40 * table.size, "the compatibility table")
    table = finite(table, pointer)
    if len(unequal := np.argwhere(~np.isclose(table, table.T, rtol=_SYMMETRY_TOLERANCE))):
        row, column = unequal[0]
        detail = f"The table must be symmetric, but its entries at [{row}, {column}] and [{column}, {row}] differ."
        raise Invalid(detail, pointer)
    return np.asarray((table + table.T) / 2)


def _space(
    spec: KernelSpec,
    graph: GraphSpec | None,
    model: Model,
    parts: dict[str, U8],
    reserve: Reserve,
    pointer: str,
) -> FeatureSpace:
    _check_keys(spec, pointer)
    steps: tuple[float, ...] = ()
    if spec.sigma_space is not None:
        steps = _steps(spec.sigma_space, graph, model, f"{pointer}/sigma_space")
    key = "image" if spec.features is None else "features"
    channels = np.empty((model.sites, 0), np.uint8)
    if (given := getattr(spec, key)) is not None:
        values = read_array(given, parts, f"{pointer}/{key}", reserve)
        reserve(2 * values.nbytes, "the features of a dense kernel")
        channels = _channels(values, model, f"{pointer}/{key}")
    sigmas = _one_each(spec.sigma_image or 1.0, channels.shape[1], "channels", f"{pointer}/sigma_image")
    return FeatureSpace(model.shape, steps, channels, sigmas, model.mask)


def _check_keys(spec: KernelSpec, pointer: str) -> None:
    others = (spec.sigma_space, spec.image, spec.sigma_image)
    if (spec.features is None) == all(value is None for value in others):
        raise Invalid("Give `sigma_space`, or `image` with `sigma_image`, or all three; or only `features`.", pointer)
    if (spec.image is None) != (spec.sigma_image is None):
        raise Invalid("`image` and `sigma_image` go together: the sigma says which values count as alike.", pointer)


def _steps(sigma: float | list[float], graph: GraphSpec | None, model: Model, pointer: str) -> tuple[float, ...]:
    if not isinstance(graph, Grid | Chain):
        detail = 'Sites have positions only on a grid or a chain. Add "graph": {"type": "grid"}, or give `features`.'
        raise Invalid(detail, pointer)
    axes = len(model.shape) - _stack_axes(model)
    spacing = graph.spacing if isinstance(graph, Grid) and graph.spacing is not None else [1.0] * axes
    if len(spacing) != axes:
        raise Invalid(f"Give one spacing for each of the {axes} axes.", "/model/graph/spacing")
    sigmas = _one_each(sigma, axes, "axes", pointer)
    return tuple(length / width for length, width in zip(spacing, sigmas, strict=True))


def _one_each(sigma: float | list[float], count: int, plural: str, pointer: str) -> tuple[float, ...]:
    if not isinstance(sigma, list):
        return (sigma,) * count
    if len(sigma) != count:
        raise Invalid(f"Give one number, or one for each of the {count} {plural}, not {len(sigma)}.", pointer)
    return tuple(sigma)


def _stack_axes(model: Model) -> int:
    return int(model.members is not None and model.members.stacked)


def _channels(values: Array, model: Model, pointer: str) -> Array:
    """The values as sites × channels, checked, in their own type. Those outside the mask are not read and become 0."""
    shape, first = model.shape, _stack_axes(model)
    if values.shape == shape:
        values = values[..., None]
    elif values.shape[:-1] not in (shape, (model.sites,)):
        if values.shape[:first] + values.shape[first + 1 :] != shape:
            detail = f"It is {shape_text(values.shape)}, but the sites are {shape_text(shape)}, plus any channels."
            raise WrongShape(detail, pointer)
        values = np.moveaxis(values, first, -1)
    if not values.shape[-1]:
        raise Invalid("It needs at least one channel.", pointer)
    if model.mask is not None:
        values = np.where(model.mask.reshape(*values.shape[:-1], 1), values, values.dtype.type(0))
    # A NaN anywhere makes both ends NaN.
    if not -LARGEST_WEIGHT <= float(values.min()) <= float(values.max()) <= LARGEST_WEIGHT:
        index = int(np.argmin(np.abs(values, dtype=np.float64) <= LARGEST_WEIGHT))
        rule = f"It must be a number within ±{LARGEST_WEIGHT:g}. On a grid, `mask` leaves out sites without data."
        raise BadEntry(values, index, rule, pointer)
    return values.reshape(model.sites, -1)
