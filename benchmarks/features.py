"""Each kind of request through each interface, on a small and a large crop of a photograph, with default settings.

`--only` picks the kinds whose name contains it. Every time is the median of three calls, or one call if that is long.
"""

import base64
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from labelfield_client import Client
from scipy.spatial.distance import cdist
from scipy.special import softmax
from skimage import data

from benchmarks.harness import header, ms, multipart, npy, post, row, service, timed
from tests.support.servers import LABELFIELD

SIDES = (48, 768)
LABELS = 5
WAYS = ("Multipart", "Base64", "Batch of one", "Client", "Job", "Command line")
_POTTS = {"type": "potts", "weight": 2}


def _requests(side):
    """The probabilities are those of a noisy classifier of each pixel's colour."""
    rng, photo = np.random.default_rng(0), data.retina()[300 : 300 + side, 100 : 100 + side].copy()
    colours = photo.reshape(-1, 3).astype(np.float32)
    distances = cdist(colours, rng.choice(colours, LABELS)).reshape(side, side, LABELS)
    probs = softmax(rng.normal(-4 * distances / distances.mean()), -1).astype(np.float32)
    graph = {"type": "grid", "contrast": {"image": photo, "sigma": 10}}
    picture = {"unary": {"probs": probs}, "graph": graph, "pairwise": _POTTS}
    kernels = [{"weight": 3, "sigma_space": 3}, {"weight": 10, "sigma_space": 80, "image": photo, "sigma_image": 13}]
    costs = -np.log(probs)
    costs[side // 2, :, 1:], costs[3, 3] = 1e30, 1e30
    rows = {"stacked": True, "unary": {"probs": probs}, "graph": {"type": "chain"}, "pairwise": _POTTS}
    quarters = {"stacked": True, "unary": {"probs": probs.reshape(4, -1, side, LABELS)}, "graph": {"type": "grid"}}
    hidden = {"labels": LABELS, "unary": {"observed": photo}, "graph": {"type": "grid"}, "pairwise": _POTTS}
    example = {"model": {"unary": {"probs": probs}}, "truth": distances.argmin(-1).astype(np.uint8)}
    return {
        "Plain grid": {"model": picture},
        "Huge costs": {"model": picture | {"unary": {"costs": costs}}},
        "Dense CRF": {"model": {"unary": {"probs": probs}, "graph": {"type": "grid"}, "dense": kernels}},
        "Stack of 4 pictures": {"model": picture | quarters},
        "Label costs": {"model": picture | {"label_costs": np.full(LABELS, side * 2.0)}},
        "Rows as sequences, 5 best": {"model": rows, "best": 5},
        "Rows as sequences, marginals": {"model": rows, "include": ["marginals"]},
        "Estimated min-marginals": {"model": picture, "include": ["min_marginals"], "approximate": True},
        "Fit by EM": {"model": hidden, "learn": ["/unary/values", "/unary/sigma", "/pairwise/weight"]},
        "Fit by likelihood": {
            "model": {"graph": graph, "pairwise": _POTTS},
            "learn": ["/pairwise/weight"],
            "examples": [example],
        },
    }


def _calls(request, http, client, folder):
    """One for each of WAYS, or None where that interface does not take the request."""
    is_fit, options = "learn" in request, {key: value for key, value in request.items() if key != "model"}
    path, packed = "/v1/fit" if is_fit else "/v1/solve", request | {"arrays": "npy"}
    files, batch = multipart(packed), multipart(packed | {"items": [{}]})
    text = json.dumps(packed, default=lambda array: {"npy": base64.b64encode(npy(array)).decode()})
    (file := Path(folder, "request.json")).write_text(text)
    ask, submit = (client.fit, client.submit_fit) if is_fit else (client.solve, client.submit)
    return (
        lambda: post(http, files, path),
        lambda: http.post(path, content=text).raise_for_status().json(),
        None if is_fit else lambda: post(http, batch, "/v1/batch"),
        lambda: ask(request["model"], **options),
        lambda: submit(request["model"], **options).wait(),
        lambda: subprocess.run([LABELFIELD, "fit" if is_fit else "solve", file], capture_output=True, check=True),
    )


def _time(call):
    if call is None:
        return ""
    first = timed(call, 1)[0]
    return ms(first if first > 0.3 else timed(call, 3)[0])


def run(options):
    header("Request", "Pixels", *WAYS)
    with service() as server, server.client() as http, Client(server.url) as client:
        for side in SIDES:
            for name, request in _requests(side).items():
                if options.only.lower() in name.lower():
                    with tempfile.TemporaryDirectory() as folder:
                        row(name, f"{side} × {side}", *map(_time, _calls(request, http, client, folder)))
