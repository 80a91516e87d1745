"""Cuts an object out of a picture by brush strokes. The model is sent once, and a correction takes milliseconds."""

import time

import numpy as np
from labelfield_client import Client
from scipy import ndimage

BACKGROUND, OBJECT = 0, 1


def colour_probabilities(image, strokes):
    """How common each pixel's colour is under the strokes of each label. `strokes` is -1 where there are none."""
    bins = np.ravel_multi_index(np.moveaxis(image // 32, -1, 0), (8, 8, 8))
    counts = np.stack([np.bincount(bins[strokes == label], minlength=512) for label in (BACKGROUND, OBJECT)], axis=-1)
    # The added share keeps a colour that no stroke has covered from being ruled out.
    return (counts / counts.sum(axis=0) + 0.1)[bins]


def start(client, image, strokes):
    model = {
        "unary": {"probs": colour_probabilities(image, strokes)},
        "graph": {"type": "grid", "connectivity": 8, "contrast": {"image": image, "sigma": 20}},
        "pairwise": {"type": "potts", "weight": 50},
        "evidence": strokes,
    }
    return client.keep(model)


def paint(live, stroke, label):
    """`stroke` is a mask. The label -1 would erase it."""
    return live.solve({"evidence": {"sites": np.flatnonzero(stroke), "labels": label}})


def made_up_scene(rng):
    """A fox among rocks of its own colour, with a tail tip that no first stroke covers: truth, picture and strokes."""
    y, x = np.mgrid[:360, :480]
    body = (np.hypot((x - 230) / 110, (y - 200) / 55) < 1) | (np.hypot(x - 345, y - 155) < 42)
    tail = ~body & (np.hypot((x - 95) / 42, (y - 185) / 20) < 1)
    rocks = (np.hypot(x - 80, y - 70) < 26) | (np.hypot((x - 400) / 30, (y - 300) / 20) < 1)
    colours = np.array([[80, 140, 80], [205, 110, 45], [235, 230, 220], [205, 110, 45]])
    image = colours[body + 2 * tail + 3 * rocks] + rng.normal(0, 7, (360, 480, 3))
    strokes = np.full((360, 480), -1)
    strokes[195:203, 170:300], strokes[320:328, 40:300] = OBJECT, BACKGROUND
    return body | tail, image.clip(0, 255).astype(np.uint8), strokes


def next_stroke(labeling, truth):
    """What a person would do: a short stroke in the middle of the largest mistake."""
    depth = ndimage.distance_transform_cdt(labeling != truth)
    y, x = np.unravel_index(depth.argmax(), depth.shape)
    stroke = np.zeros_like(truth)
    stroke[max(y - 3, 0) : y + 4, max(x - 15, 0) : x + 16] = True
    return stroke & (truth == truth[y, x]), int(truth[y, x])


if __name__ == "__main__":
    truth, image, strokes = made_up_scene(np.random.default_rng(0))
    with start(Client(), image, strokes) as live:
        before = np.mean(live.labeling != truth)
        for _ in range(3):
            stroke, label = next_stroke(live.labeling, truth)
            started = time.perf_counter()
            result = paint(live, stroke, label)
            milliseconds = 1000 * (time.perf_counter() - started)
            print(f"{stroke.sum()} pixels painted, {len(result.changed.sites):,} changed, in {milliseconds:.1f} ms")
        print(f"Wrong pixels: {before:.2%} before, {np.mean(live.labeling != truth):.2%} after")
        print(live.result)
