"""Says why a model is infeasible, where the cause lies at one site."""

import numpy as np

from app.translation.models import NamedModel
from solvers.errors import quoted


def infeasible_site(named: NamedModel) -> str | None:
    """A sentence about the first site that allows no label, or `None` if the cause is spread over cliques."""
    model = named.model
    allows = np.logical_or.reduceat(model.costs < np.inf, model.label_starts[:-1])
    if allows.all():
        return None
    site = int(allows.argmin())
    name = quoted(named.names.sites[site]) if named.names.sites else str(site)
    if len(model.shape) > 1:
        name += f" at {[int(index) for index in np.unravel_index(site, model.shape)]}"
    cause = "its own costs forbid every label"
    if site in model.pinned:
        cause = "evidence pins it to one that its own costs forbid"
    others = np.count_nonzero(~allows) - 1
    return f"Site {name} has no allowed label: {cause}." + (f" So it is with {others:,} more." if others else "")
