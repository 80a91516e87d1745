"""Very large models in 5,200 MB: the whole call, the peak, what `/v1/inspect` expected, and the errors left."""

import base64
import io

import numpy as np
from scipy import ndimage

from benchmarks.harness import header, ms, multipart, peak_memory, post, row, service, timed

# The shape, the part of it that is generated and then repeated, the evidence for the true label, and the Potts weight.
CASES = {
    "picture": ((2160, 3840, 21), (270, 480), 2.5, 1.5),
    "volume": ((512, 512, 200, 3), (64, 64, 100), 1.5, 0.6),
}


def _noisy_logits(shape, block, evidence):
    """As float16, with the true labels."""
    rng, labels, repeats = np.random.default_rng(0), shape[-1], np.floor_divide(shape[:-1], block)
    fields = rng.standard_normal((*block, labels), np.float32)
    truth = ndimage.gaussian_filter(fields, 8, mode="wrap", axes=range(len(block))).argmax(-1).astype(np.uint8)
    logits = rng.standard_normal((*block, labels), np.float32) + evidence * np.eye(labels)[truth]
    errors = np.mean(logits.argmax(-1) != truth)
    return np.tile(logits.astype(np.float16), (*repeats, 1)), np.tile(truth, repeats), errors


def run(options):
    header("Model", "Whole call", "Solve", "Stopped", "Peak", "Expected", "Wrong labels")
    for name, (shape, block, evidence, weight) in CASES.items():
        if options.only not in name:
            continue
        logits, truth, errors = _noisy_logits(shape, block, evidence)
        model = {
            "unary": {"logits": logits},
            "graph": {"type": "grid"},
            "pairwise": {"type": "potts", "weight": weight},
        }
        files = multipart({"model": model, "arrays": "npy"})
        with service(LABELFIELD_MAX_MEMORY="5200MB") as server, server.client() as client:
            peak, (seconds, result) = peak_memory(server, lambda files=files: timed(lambda: post(client, files), 1))
            facts = post(client, multipart({"model": model}), "/v1/inspect")
        expected = facts["memory"] + next(fit["memory"] for fit in facts["solvers"] if fit["name"] == "auto")
        labeling = np.load(io.BytesIO(base64.b64decode(result["labeling"]["npy"])))
        row(
            " × ".join(map(str, shape)),
            ms(seconds),
            ms(result["seconds"]),
            result["stopped"],
            f"{peak / 1e6:,.0f} MB",
            f"{expected / 1e6:,.0f} MB",
            f"{errors:.1%} to {np.mean(labeling != truth):.2%}",
        )
