"""The kernels of a dense CRF as they are sent."""

from typing import Annotated

from pydantic import Field

from app.schemas.common import AnyArray, Strict

MOST_KERNELS = 64

_Sigma = Annotated[float, Field(ge=1e-50, le=1e50)]
Sigmas = _Sigma | Annotated[list[_Sigma], Field(min_length=1, fail_fast=True)]


class KernelSpec(Strict):
    """Joins every pair of sites with the strength exp(−‖f_i − f_j‖² / 2), normalised.

    A site's vector f is its position over `sigma_space`, then its `image` channels over `sigma_image`; or `features`.
    """

    weight: float = Field(1.0, description="What a site pays for differing from all the sites that are like it.")
    sigma_space: Sigmas | None = Field(None, description="In sites, or in units of `spacing`. One, or one per axis.")
    image: AnyArray = Field(None, description="Shaped like the sites, with an optional last (or first) channel axis.")
    sigma_image: Sigmas | None = Field(None, description="In the image's units. One, or one per channel.")
    features: AnyArray = Field(None, description="Sites × d, in units of sigma. In place of the three keys above.")
    compatibility: AnyArray = Field(None, description="A symmetric labels × labels table of costs. Default Potts.")


DenseKernels = Annotated[list[KernelSpec], Field(min_length=1, max_length=MOST_KERNELS, fail_fast=True)]
