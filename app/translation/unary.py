"""From `sites`, `labels` and `unary` to the sites' costs."""

import math
from typing import Any, NamedTuple, cast

import numpy as np

from app.schemas.model import LARGEST_SIGMA, SMALLEST_SIGMA, Grid, ModelSpec, Unary
from app.translation.arrays import read_arrays
from app.translation.factors import one_scale
from app.translation.layout import Layout
from app.translation.matrices import read_matrix
from app.translation.names import Names
from app.translation.reader import Reader
from solvers.errors import Invalid
from solvers.kernels.local.continuous import Observations
from solvers.model.build import unary
from solvers.model.build.costs import Scale, finite
from solvers.model.build.unary import SiteCosts
from solvers.model.model import Array, shape_text

# The forms of `unary` besides a table: the key that selects each, and the others that go with it.
_FORMS = {"observed": ("values", "sigma", "weights"), "labeling": ("confidence",), "features": ("coefficients",)}
_FORM_OF_KEY = {key: form for form, others in _FORMS.items() for key in (form, *others)}
_COUNTS_NOT_NAMES = 'A list of numbers in `labels` gives each site\'s count. Names are strings, such as "1".'


class Sites(NamedTuple):
    costs: SiteCosts
    mask: Array | None  # shaped like the sites: false outside a grid's mask, and in a stack's padding


def read_sites(spec: ModelSpec, names: Names, layout: Layout, reader: Reader) -> Sites:
    declared = _declared_labels(spec, names)
    if spec.unary is not None:
        sites = _from_unary(spec, spec.unary, names, layout, reader)
    elif declared is None or (spec.sites is None and not names.per_site) or isinstance(spec.graph, Grid):
        raise Invalid("Give `unary`; or `sites` and `labels`, which is enough for any graph but a grid.", "/model")
    else:
        count = len(declared) if names.per_site else _site_count(spec)
        sites = Sites(unary.zeros(count, declared, reader.reserve), layout.inside((count,)))
    _check_site_count(spec, sites.costs)
    if names.per_site:
        _check_label_counts(declared, sites.costs.counts)
    elif declared is not None and declared != sites.costs.labels:
        hint = " If it holds label 1's value only, set `binary: true`." if sites.costs.labels == 1 else ""
        detail = f"There are {declared} labels, but `unary` has {sites.costs.labels} for each site.{hint}"
        raise Invalid(detail, "/model/labels")
    return sites


def read_continuous(spec: ModelSpec, layout: Layout, reader: Reader) -> tuple[Sites, Observations]:
    given = spec.unary
    if given is None or given.observed is None or given.values is not None:
        raise Invalid("Continuous labels need `unary` with `observed` and without `values`.", "/model/unary")
    _form_of(given)
    sigma = _sigma(given, reader)
    if isinstance(sigma, np.ndarray):
        raise Invalid("Continuous labels take one sigma. For one per site, use `weights`.", "/model/unary/sigma")
    observed = reader.per_site(given.observed, "/model/unary/observed")
    weights, mask = _weights(given, reader), layout.inside(observed.shape)
    costs, data = unary.continuous(observed, sigma, weights, mask, reader.reserve)
    _check_site_count(spec, costs)
    return Sites(costs, mask), data


def _declared_labels(spec: ModelSpec, names: Names) -> Any:
    """A count, an array of one count per site, or `None`."""
    if names.per_site:
        per_site = cast(list[int | list[str]], spec.labels)
        return np.array([count if isinstance(count, int) else len(count) for count in per_site], np.int64)
    return len(spec.labels) if isinstance(spec.labels, list) else spec.labels


def _form_of(given: Unary) -> str | None:
    """The key that selects the form, or `None` for a table. Keys of other forms are refused."""
    present = [key for key, value in vars(given).items() if value is not None and value is not False]
    if _FORM_OF_KEY.keys().isdisjoint(present):
        return None
    form = next((key for key in present if key in _FORMS), None)
    for key in present:
        owner = _FORM_OF_KEY.get(key)
        if owner != form:
            if form is None:
                raise Invalid(f"`{key}` goes with `{owner}`.", "/model/unary")
            raise Invalid(f"`{key}` does not go with `{form}`.", f"/model/unary/{key}")
    return form


def _from_unary(spec: ModelSpec, given: Unary, names: Names, layout: Layout, reader: Reader) -> Sites:
    match _form_of(given):
        case "observed":
            return _from_observed(given, layout, reader)
        case "labeling":
            return _from_labeling(spec, given, names, layout, reader)
        case "features":
            return _from_features(spec, given, layout, reader)
    scale, value = one_scale(given, "/model/unary")
    pointer = f"/model/unary/{scale}"
    if given.binary:
        values = _without_label_axis(spec, given, reader.per_site(value, pointer), pointer)
        mask = layout.inside(values.shape)
        return Sites(unary.from_binary(values, scale, mask, reader.reserve), mask)
    table = read_arrays(value, reader.parts, pointer, reader.reserve)
    if isinstance(table, list):
        return _from_rows(table, scale, given, names, layout, reader)
    if table.ndim < 2:
        detail = f"It must be shaped sites × labels, but is {shape_text(table.shape)}."
        raise Invalid(f"{detail} If it holds label 1's value only, set `binary: true`.", pointer)
    if given.label_axis is not None:
        table = np.moveaxis(table, _label_axis(spec, given.label_axis, table), -1)
    if table.shape[-1] == 1 and table.size > 1 and spec.labels is None:
        detail = (
            "The label axis has length 1, so every site would get label 0. If the table holds label 1's value, as a "
            "sigmoid gives it, set `binary: true`. If there really is one label, set `labels: 1`."
        )
        raise Invalid(detail, pointer)
    mask = layout.inside(table.shape[:-1])
    # A dense CRF is solved in float32 and its energy is an estimate, so wider costs would only take memory.
    return Sites(unary.from_table(table, scale, mask, reader.reserve, narrow=spec.dense is not None), mask)


def _label_axis(spec: ModelSpec, given: int, table: Array) -> int:
    """Counted from the first."""
    if not -table.ndim <= given < table.ndim:
        raise Invalid(f"The array has only {table.ndim} axes.", "/model/unary/label_axis")
    axis = given % table.ndim
    if spec.stacked and axis == 0:
        detail = "The first axis of a stack lists its members. For channels first, the label axis is 1."
        raise Invalid(detail, "/model/unary/label_axis")
    if spec.stacked is None and isinstance(spec.graph, Grid) and 0 < axis < table.ndim - 1 and len(table) > 1:
        detail = (
            f"The table is {shape_text(table.shape)} with its labels on axis {axis}, like a network's batch. Set "
            "`stacked: true` if the first axis lists separate pictures, or `stacked: false` if it is part of the grid."
        )
        raise Invalid(detail, "/model/stacked")
    return axis


def _without_label_axis(spec: ModelSpec, given: Unary, table: Array, pointer: str) -> Array:
    """A `binary` table, shaped like the sites."""
    if given.label_axis is not None:
        axis = _label_axis(spec, given.label_axis, table)
        if table.shape[axis] != 1:
            detail = f"With `binary` a label axis has length 1, but axis {axis} has length {table.shape[axis]}."
            raise Invalid(detail, "/model/unary/label_axis")
        table = table.squeeze(axis)
    else:
        fewest_axes = (2 if isinstance(spec.graph, Grid) else 1) + bool(spec.stacked)
        if table.ndim > fewest_axes and table.shape[-1] == 1:
            table = table.squeeze(-1)
    if not table.ndim:
        raise Invalid("Give one number per site.", pointer)
    return table


def _from_rows(rows: list[Array], scale: Scale, given: Unary, names: Names, layout: Layout, reader: Reader) -> Sites:
    pointer = f"/model/unary/{scale}"
    if layout.stacked:
        detail = "A stack is one array. Pad its sequences to one length and give the chain their `lengths`."
        raise Invalid(detail, pointer)
    costs = unary.from_rows(rows, scale, reader.reserve)
    if given.label_axis not in (None, -1, 1) or (len(costs.starts) and not names.per_site):
        detail = "The rows differ in length. If that is meant, give `labels` for each site, and no `label_axis`."
        raise Invalid(detail, pointer)
    return Sites(costs, layout.inside(costs.shape))


def _from_observed(given: Unary, layout: Layout, reader: Reader) -> Sites:
    if given.values is None:
        raise Invalid('`observed` needs `values`, one per label, or `labels: "continuous"`.', "/model/unary")
    values, weights = reader.array(given.values, "/model/unary/values"), _weights(given, reader)
    read = reader.per_site if values.ndim == 1 else reader.array
    observed = read(given.observed, "/model/unary/observed")
    mask = layout.inside(unary.observed_shape(observed, values))
    return Sites(unary.from_observed(observed, values, _sigma(given, reader), weights, mask, reader.reserve), mask)


def _weights(given: Unary, reader: Reader) -> Array | None:
    return None if given.weights is None else reader.per_site(given.weights, "/model/unary/weights")


def _sigma(given: Unary, reader: Reader) -> float | Array:
    if given.sigma is None:
        return 1.0
    pointer = "/model/unary/sigma"
    if isinstance(given.sigma, bool | str):
        raise Invalid("It must be a number, or an array of one number per label.", pointer)
    sigma = reader.array(given.sigma, pointer)
    if not ((sigma >= np.float64(SMALLEST_SIGMA)) & (sigma <= np.float64(LARGEST_SIGMA))).all():
        raise Invalid(f"A sigma is a number between {SMALLEST_SIGMA:g} and {LARGEST_SIGMA:g}.", pointer)
    return finite(sigma, pointer) if sigma.ndim else float(sigma)


def _from_labeling(spec: ModelSpec, given: Unary, names: Names, layout: Layout, reader: Reader) -> Sites:
    pointer = "/model/unary/labeling"
    if given.confidence is None:
        raise Invalid("`labeling` needs `confidence`: the probability that a given label is right.", "/model/unary")
    if spec.labels is None or names.per_site:
        raise Invalid("`labeling` needs `labels`: one count, or one list of names, for all sites.", "/model/labels")
    labeling = reader.per_site(names.labeling(given.labeling, pointer), pointer)
    if not labeling.ndim:
        raise Invalid("Give one label per site.", pointer)
    mask, labels = layout.inside(labeling.shape), _declared_labels(spec, names)
    return Sites(unary.from_labeling(labeling, given.confidence, labels, mask, reader.reserve), mask)


def _from_features(spec: ModelSpec, given: Unary, layout: Layout, reader: Reader) -> Sites:
    pointer = "/model/unary/features"
    if given.coefficients is None:
        raise Invalid("`features` needs `coefficients`, shaped features × labels.", "/model/unary")
    features = read_matrix(given.features, reader.parts, pointer, reader.reserve)
    if len(features.shape) < 2:
        raise Invalid(f"They must be shaped sites × features, but are {shape_text(features.shape)}.", pointer)
    if (layout.stacked or isinstance(spec.graph, Grid)) and not isinstance(features, np.ndarray):
        detail = (
            "A sparse matrix lists its sites along one axis, which cannot shape a grid or a stack. Send dense "
            "features, or let sequences follow one another with `lengths` and without `stacked`."
        )
        raise Invalid(detail, pointer)
    coefficients = reader.array(given.coefficients, "/model/unary/coefficients")
    mask = layout.inside(features.shape[:-1])
    return Sites(unary.from_features(features, coefficients, mask, reader.reserve), mask)


def _site_count(spec: ModelSpec) -> int:
    return len(spec.sites) if isinstance(spec.sites, list) else spec.sites or 0


def _check_site_count(spec: ModelSpec, costs: SiteCosts) -> None:
    found = math.prod(costs.shape[1:]) if spec.stacked else costs.size
    if spec.sites is not None and _site_count(spec) != found:
        where = "each member of the stack" if spec.stacked else "`unary` or `labels`"
        hint = f" {_COUNTS_NOT_NAMES}" if spec.unary is None else ""
        raise Invalid(f"There are {_site_count(spec)} sites here, but {found} in {where}.{hint}", "/model/sites")


def _check_label_counts(declared: Array, found: Array) -> None:
    if len(declared) != len(found):
        detail = f"There are labels for {len(declared)} sites, but `unary` has {len(found)}. {_COUNTS_NOT_NAMES}"
        raise Invalid(detail, "/model/labels")
    if len(wrong := np.flatnonzero(declared != found)):
        site = wrong[0]
        detail = f"Site {site} has {declared[site]} labels, but {found[site]} in `unary`. {_COUNTS_NOT_NAMES}"
        raise Invalid(detail, f"/model/labels/{site}")
