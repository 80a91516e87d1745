"""Dense CRFs beside pydensecrf: the whole HTTP call against its call in this process, for 10 iterations."""

import base64
import io

import numpy as np
from pydensecrf import densecrf
from scipy import ndimage, special
from skimage import data

from benchmarks.harness import header, ms, multipart, peak_memory, post, row, service, timed

ITERATIONS = 10
# The sites, the labels, and the appearance kernel's sigmas in space and in the image.
CASES = [
    ("picture", 2, 80, 13),
    ("picture", 5, 80, 13),
    ("picture", 21, 80, 13),
    ("volume", 4, 10, 13),
    ("picture", 21, 67, 3),
    ("thumbnail", 21, 20, 13),
    ("large picture", 2, 240, 13),
]


def scene(kind, labels):
    """Smooth probabilities as a network gives them, and the image."""
    rng = np.random.default_rng(labels)
    if kind == "volume":
        coarse, zoom = rng.normal(size=(8, 12, 12, labels)), (8, 8, 8, 1)
    else:
        image = data.astronaut()
        if kind == "thumbnail":
            image = image[::4, ::4]
        elif kind == "large picture":
            image = ndimage.zoom(image, (3, 3, 1), order=1)
        coarse, zoom = rng.normal(size=(8, 8, labels)), (len(image) / 8, len(image) / 8, 1)
    logits = 3 * ndimage.zoom(coarse.astype(np.float32), zoom, order=1)
    if kind == "volume":
        image = (50 * logits.argmax(-1) + rng.normal(0, 8, logits.shape[:-1])).astype(np.float32)
    return special.softmax(logits, -1), image


def peer(probs, image, sigma_space, sigma_image):
    """A call that gives pydensecrf's labels. Its arrays are made beforehand, and that is not timed."""
    shape, labels = probs.shape[:-1], probs.shape[-1]
    places = np.indices(shape).reshape(len(shape), -1)
    appearance = np.vstack([places / sigma_space, image.reshape(places.shape[1], -1).T / sigma_image])
    unary, smoothness, appearance = (
        np.ascontiguousarray(array, np.float32)
        for array in (-np.log(probs).reshape(-1, labels).T, places / 3, appearance)
    )

    def call():
        crf = densecrf.DenseCRF(places.shape[1], labels)
        crf.setUnaryEnergy(unary)
        crf.addPairwiseEnergy(smoothness, 3)
        crf.addPairwiseEnergy(appearance, 10)
        return np.array(crf.inference(ITERATIONS))

    return call


def request(probs, image, sigma_space, sigma_image):
    appearance = {"weight": 10, "sigma_space": sigma_space, "image": image, "sigma_image": sigma_image}
    model = {
        "unary": {"probs": probs},
        "graph": {"type": "grid"},
        "dense": [{"weight": 3, "sigma_space": 3}, appearance],
    }
    solver = {"name": "mean_field", "tolerance": 0}
    return multipart({"model": model, "solver": solver, "stop": {"iterations": ITERATIONS}, "arrays": "npy"})


def run(options):
    header("Case", "Sigmas", "Labelfield", "pydensecrf", "Ratio", "Same label")
    with service() as server, server.client() as client:
        for kind, labels, *sigmas in CASES:
            if options.only not in f"{kind}, {labels} labels":
                continue
            probs, image = scene(kind, labels)
            files = request(probs, image, *sigmas)
            ours, result = timed(lambda files=files: post(client, files))
            theirs, marginals = timed(peer(probs, image, *sigmas), 3)
            labeling = np.load(io.BytesIO(base64.b64decode(result["labeling"]["npy"])))
            same = np.mean(labeling.ravel() == marginals.argmax(0))
            name = f"{kind}, {' × '.join(map(str, probs.shape[:-1]))}, {labels} labels"
            row(name, "{} and {}".format(*sigmas), ms(ours), ms(theirs), f"{theirs / ours:.1f}", f"{same:.1%}")
    if options.only in "memory":
        probs, image = scene("picture", 21)
        files = request(probs, image, 80, 13)
        # A fresh service holds no memory that an earlier request freed.
        with service() as server, server.client() as client:
            peak, _ = peak_memory(server, lambda: post(client, files))
        print(f"\nPeak memory at 21 labels: {peak / probs.nbytes:.1f} float32 cost volumes.")
