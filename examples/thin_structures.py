"""Recovers a bench's slats and legs from a network's coarse output, with a dense CRF.

A grid would smooth them away. A dense CRF joins each pixel to all that look like it, however thin they are.
"""

import numpy as np
from labelfield_client import Client


def refine(client, probability, photo):
    """`probability` is the network's belief in the object, height × width, and `photo` is height × width × 3."""
    model = {
        "unary": {"probs": probability, "binary": True},
        "graph": {"type": "grid"},
        "dense": [
            {"weight": 8, "sigma_space": 25, "image": photo, "sigma_image": 10},  # like colours agree
            {"weight": 1, "sigma_space": 1},  # and so do close neighbours
        ],
    }
    return client.solve(model)


def made_up_scene(rng):
    """A bench's true mask, its picture, and the output of a network that sees it only as a blob."""
    y, x = np.mgrid[:180, :240]
    slats = (abs(x - 120) < 80) & (y >= 50) & (y < 110) & (y % 10 < 5)
    legs = (abs(abs(x - 120) - 70) < 3) & (y >= 50) & (y < 140)
    truth = slats | legs
    photo = np.where(truth[..., None], [140, 90, 50], [90, 150, 80]) + rng.normal(0, 6, (180, 240, 3))
    blob = np.exp(-(((x - 120) / 88) ** 8) - ((y - 85) / 48) ** 8)
    return truth, photo.astype(np.uint8), (0.1 + 0.6 * blob).astype(np.float32)


if __name__ == "__main__":
    truth, photo, probability = made_up_scene(np.random.default_rng(0))
    result = refine(Client(), probability, photo)
    before, after = np.mean((probability > 0.5) != truth), np.mean(result.labeling != truth)
    print(f"Wrong pixels: {before:.1%} before, {after:.1%} after")
    print(result)
