"""The term Σ_kernels weight · Σ_{i<j} K_ij · μ(x_i, x_j) of a dense CRF (Krähenbühl and Koltun 2011).

`solvers.model.dense.filters` defines K and planes. μ is a kernel's compatibility table, or Potts.
"""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import numpy as np

from solvers.errors import Reserve, unlimited
from solvers.kernels.dense.tables import mark_labels, sum_by_label, sum_other_labels
from solvers.model.dense.blur import BlurFilter, grid_blur, taps_per_site
from solvers.model.dense.features import FeatureSpace
from solvers.model.dense.filters import (
    Filtering,
    GaussianFilter,
    Pace,
    Unhurried,
    blocks,
    each_patch,
    empty_planes,
    plane_length,
    take_all,
)
from solvers.model.dense.lattice import LatticeFilter
from solvers.model.dense.pairs import PairFilter
from solvers.model.kinds import GlobalTerm, Kind
from solvers.model.model import Array, Model
from solvers.runtime.jit import F32, F64, I32

DENSE = Kind("dense kernels")
# Messages are float32, and the sum of a site's must not overflow.
LARGEST_DENSE_COST = 1e32

# Up to this many sites, visiting every pair takes well under a millisecond an iteration.
_FEW_SITES = 1000
# In more dimensions than this, sites share few vertices and the lattice is coarse. Visiting every pair is then worth
# up to about 0.3 seconds an iteration.
_MANY_DIMENSIONS, _FEW_SITES_IN_MANY_DIMENSIONS = 8, 16_384
# With more taps than this for each site, the lattice is faster than the blur. The blur is closer to a true Gaussian.
_MOST_TAPS = 160
# Sites that one task marks. Fewer would not pay for waking a thread.
_TASK_SITES = 65_536
# Labels that the energy filters at a time. More take more memory, and the lattice is no quicker for them.
_ENERGY_PLANES = 24


def _filter_type(space: FeatureSpace) -> type[BlurFilter | LatticeFilter | PairFilter]:
    if space.sites <= (_FEW_SITES_IN_MANY_DIMENSIONS if space.dimensions > _MANY_DIMENSIONS else _FEW_SITES):
        return PairFilter
    if not space.sigmas and taps_per_site(grid_blur(space)) <= _MOST_TAPS:
        return BlurFilter
    return LatticeFilter


@dataclass(eq=False)
class DenseKernel:
    """`dataclasses.replace` with another weight or table keeps the filter. Another space needs `filter=None`."""

    weight: float
    compatibility: F64 | None  # labels × labels and symmetric, or None for Potts
    space: FeatureSpace
    filter: GaussianFilter | None = None  # built at its first use

    def built(self, pace: Pace) -> GaussianFilter:
        if self.filter is None:
            self.filter = _filter_type(self.space)(self.space, pace)
        return self.filter

    @property
    def memory(self) -> int:
        """The bytes that its filter is known to take before it is built."""
        return _filter_type(self.space).memory(self.space)

    def columns(self, labels: int, chosen: Array) -> F64:
        """(labels, len(chosen)): these columns of μ."""
        if self.compatibility is None:
            return np.not_equal.outer(np.arange(labels), chosen).astype(np.float64)
        return self.compatibility[:, chosen]


@dataclass(eq=False)
class DenseTerm(GlobalTerm):
    """A stack's term is only ever cut up by `of_member`."""

    kind: ClassVar[Kind] = DENSE

    kernels: tuple[DenseKernel, ...]
    reserve: Reserve = field(default=unlimited, repr=False)  # for `energy`, which has no run to ask

    @property
    def active(self) -> list[DenseKernel]:
        return [kernel for kernel in self.kernels if kernel.weight]

    @property
    def is_potts(self) -> bool:
        return all(kernel.compatibility is None for kernel in self.active)

    def of_member(self, model: Model, index: int) -> "DenseTerm":
        assert model.members is not None
        start, stop = map(int, model.members.starts[index : index + 2])
        shape = model.shape[1:] if model.members.stacked else (stop - start,)
        kernels = [replace(kernel, space=kernel.space.part(start, stop, shape), filter=None) for kernel in self.kernels]
        return replace(self, kernels=tuple(kernels))

    def adopt_filters(self, earlier: "DenseTerm") -> None:
        """Takes over the filters whose sigmas are unchanged, from a term with the same images, features and mask."""
        for kernel, old in zip(self.kernels, earlier.kernels, strict=True):
            if (kernel.space.steps, kernel.space.sigmas) == (old.space.steps, old.space.sigmas):
                kernel.filter = old.filter

    def memory(self, sites: int, rows: int) -> int:
        """The bytes to build the filters, filter this many planes and find an energy, less any lattice's vertices."""
        size = 4 * min(_ENERGY_PLANES, rows) * plane_length(sites)
        for kernel in self.active:
            size += kernel.memory + _filter_type(kernel.space).filtering_memory(kernel.space, rows)
        return size

    def energy(self, model: Model, labeling: Array) -> float:
        """The filters' estimate."""
        self.reserve(self.memory(model.sites, min(_ENERGY_PLANES, model.labels)), "the dense kernels")
        return self.paced_energy(model.labels, np.ascontiguousarray(labeling, np.int32), Unhurried(self.reserve))

    def paced_energy(self, labels: int, labeling: I32, pace: Pace, spare: F32 | None = None) -> float:
        """Filters, a few labels at a time, the planes that are 1 where a site has the label.

        `spare` has a plane for each label, and may be overwritten. Touching new memory takes longer than filling it.
        """
        sites = len(labeling)
        present = np.arange(labels) if labels <= _ENERGY_PLANES else np.flatnonzero(np.bincount(labeling))
        rows = min(_ENERGY_PLANES, len(present))
        indicators = empty_planes(rows, sites) if spare is None else spare[:rows]
        indicators[:, sites:] = 0
        filterings = [kernel.built(pace).filtering(rows, pace) for kernel in self.active]
        sums: list[float] = []
        for first in range(0, len(present), rows):
            # No site has the label -1, which fills up the last planes.
            chosen = np.append(present, np.full(rows, -1))[first : first + rows].astype(np.int32)
            pace.in_parallel(partial(mark_labels, labeling, chosen, indicators.ravel()), sites, _TASK_SITES)
            take_all(filterings, indicators, sites, pace)
            for filtering in filterings:
                filtering.spread(indicators, pace)
            add_up = self._potts_energy if self.is_potts else self._table_energy
            sums += each_patch(partial(add_up, filterings, labels, chosen, labeling), sites, pace)
        # The sums count each pair twice, and each site once with itself.
        return (math.fsum(sums) - self._self_energy(labeling, pace)) / 2

    def _potts_energy(
        self, filterings: list[Filtering], labels: int, chosen: I32, labeling: I32, patch: int, start: int, stop: int
    ) -> float:
        """What a patch's sites pay towards the `chosen` labels, whose planes the `filterings` have spread."""
        rows, energy = np.full(labels + 1, -1, np.int32), 0.0
        rows[chosen] = np.arange(len(chosen))
        for block in blocks(patch, start, stop, len(chosen)):
            for kernel, filtering in zip(self.active, filterings, strict=True):
                filtering.give(kernel.weight, block)
            planes = block.planes
            energy += sum_other_labels(rows, planes.ravel(), planes.shape[1], labeling[block.start : block.stop])
        return energy

    def _table_energy(
        self, filterings: list[Filtering], labels: int, chosen: I32, labeling: I32, patch: int, start: int, stop: int
    ) -> float:
        """The same for any tables."""
        energy = 0.0
        for kernel, filtering in zip(self.active, filterings, strict=True):
            table = kernel.columns(labels, chosen).ravel()
            for block in blocks(patch, start, stop, len(chosen)):
                filtering.give(kernel.weight, block)
                planes = block.planes
                energy += sum_by_label(table, planes.ravel(), planes.shape[1], labeling[block.start : block.stop])
        return energy

    def _self_energy(self, labeling: I32, pace: Pace) -> float:
        """Σ_kernels weight · Σ_i K_ii · μ(x_i, x_i), which filters include and the energy does not."""
        energy = 0.0
        for kernel in self.active:
            if kernel.compatibility is not None and kernel.compatibility.diagonal().any():
                # K_ii is 1 / n_i, and n_i is at least 1, although a lattice may find it a little less.
                shares = np.minimum(kernel.built(pace).scales[: len(labeling)] ** 2, 1)
                energy += kernel.weight * float(np.sum(shares * kernel.compatibility.diagonal()[labeling]))
        return energy
