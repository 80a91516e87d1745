"""The compiled contrast weights against their formula."""

import numpy as np
import pytest

from solvers.model.build.grid_weights import contrast_weights

OFFSETS = ((1, 0), (0, 1), (1, -1), (1, 1))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int16])
@pytest.mark.parametrize("shape", [(5, 7, 3), (6, 1, 1), (1, 4, 2), (150, 130, 3)])
def test_weights_follow_the_formula(dtype, shape):
    image = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    lengths = np.linalg.norm(OFFSETS, axis=1)
    padded = np.pad(image.astype(float), ((1, 1), (1, 1), (0, 0)), constant_values=np.inf)
    weights = contrast_weights(image, OFFSETS, lengths, 30)
    for direction, (down, right) in enumerate(OFFSETS):
        others = padded[1 + down :, 1 + right :][: shape[0], : shape[1]]
        expected = np.exp(-np.square(image - others).sum(-1) / 1800) / lengths[direction]
        np.testing.assert_allclose(weights[..., direction], expected, rtol=1e-13)


@pytest.mark.parametrize("dtype", [np.uint8, float])
@pytest.mark.parametrize("sigma", [1, 1e-200])
def test_no_weight_underflows(dtype, sigma):
    image = np.array([[[0] * 3, [255] * 3, [255] * 3]], dtype)
    sharp, flat, outside = contrast_weights(image, ((0, 1),), np.ones(1), sigma).ravel()
    assert 0 < sharp < 1e-250
    assert (flat, outside) == (1, 0)
