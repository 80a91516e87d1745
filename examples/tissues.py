"""Finds the tissue classes of a noisy scan, with no labelled example and no parameter to guess.

The scan is a made-up head: white matter inside folded grey matter, in fluid.
"""

import numpy as np
from labelfield_client import Client

TISSUES = ["fluid", "grey matter", "white matter"]
BRIGHTNESS, NOISE = np.array([30, 70, 100]), np.array([14, 12, 10])


def classify(client, scan, mask):
    """The classes come back from dark to bright."""
    model = {
        "labels": TISSUES,
        "graph": {"type": "grid", "mask": mask},
        "unary": {"observed": scan},
        "pairwise": {"type": "potts"},
    }
    return client.fit(model, ["/unary/values", "/unary/sigma", "/pairwise/weight"])


def made_up_head(size=64):
    """Each voxel's tissue, and the mask of the head."""
    x, y, z = np.indices((size, size, size)) / (size / 2) - 1
    radius = np.sqrt(x**2 + y**2 + z**2)
    folded = radius + 0.08 * np.sin(9 * x) * np.sin(9 * y) * np.sin(9 * z)
    return (folded < 0.85).astype(int) + (folded < 0.6), radius < 0.98


if __name__ == "__main__":
    truth, mask = made_up_head()
    scan = np.random.default_rng(0).normal(BRIGHTNESS[truth], NOISE[truth])
    fit = classify(Client(), scan, mask)

    means, sigmas = fit.parameters["/unary/values"], fit.parameters["/unary/sigma"]
    for tissue, mean, sigma in zip(TISSUES, means, sigmas, strict=True):
        print(f"{tissue}: {mean:.1f} with a sigma of {sigma:.1f}")
    print(f"Smoothness: {fit.parameters['/pairwise/weight']:.2f}")
    nearest = abs(scan[..., None] - BRIGHTNESS).argmin(axis=-1)
    before, after = (np.mean((labeling != truth)[mask]) for labeling in (nearest, fit.labeling))
    print(f"Wrong voxels: {before:.1%} before, {after:.1%} after")
