"""A labeling that a user sends."""

import numpy as np

from solvers.errors import Invalid
from solvers.model.build.costs import finite, indices
from solvers.model.continuous import ContinuousModel
from solvers.model.model import Array, Model, shape_text


def checked_labeling(model: Model, values: Array, pointer: str) -> Array:
    """Flat, in the solvers' type. It may come flat or shaped like the sites. What the mask leaves out is not read."""
    if values.shape not in (model.shape, (model.sites,)):
        raise Invalid(f"It must be shaped {shape_text(model.shape)}, but is {shape_text(values.shape)}.", pointer)
    values = values.reshape(-1)
    if isinstance(model, ContinuousModel):
        labeling = finite(values if model.mask is None else np.where(model.mask, values, model.data.observed), pointer)
    else:
        limits = model.label_counts if len(model.terms.unary.starts) else model.labels
        labeling = indices(values if model.mask is None else np.where(model.mask, values, 0), limits, "label", pointer)
    if len(broken := np.flatnonzero(labeling[model.pinned] != model.pinned_labels)):
        site, label = model.pinned[broken[0]], model.pinned_labels[broken[0]]
        raise Invalid(f"It gives site {site} the label {labeling[site]}, but evidence pins it to {label}.", pointer)
    return labeling
