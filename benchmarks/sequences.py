"""2,000 sentences of 12 words with 17 labels, in each form that they can be sent in, beside one long chain."""

from functools import partial

import numpy as np

from benchmarks.harness import header, ms, multipart, row, service, timed

SENTENCES, WORDS, LABELS = 2000, 12, 17
FEATURES, FEATURES_PER_WORD = 16_000, 8


def requests(rng):
    """Each form's name, route and request."""
    logits = rng.normal(size=(SENTENCES, WORDS, LABELS)).astype(np.float32)
    chain = {"graph": {"type": "chain"}, "pairwise": {"type": "table", "logits": rng.normal(size=(LABELS, LABELS))}}
    stack = chain | {"stacked": True, "unary": {"logits": logits}}
    forbidden = logits.copy()
    forbidden[SENTENCES // 3, 0] = -np.inf
    rows = np.arange(SENTENCES * WORDS, dtype=np.int32).repeat(FEATURES_PER_WORD)
    features = {
        "rows": rows,
        "columns": rng.integers(FEATURES, size=len(rows), dtype=np.int32),
        "values": np.ones(len(rows), np.float32),
        "shape": [SENTENCES * WORDS, FEATURES],
    }
    tagger = {"features": features, "coefficients": rng.normal(size=(FEATURES, LABELS)).astype(np.float32)}
    models = {
        "one long chain": chain | {"unary": {"logits": logits.reshape(-1, LABELS)}},
        "a stack": stack,
        "a padded stack": stack | {"graph": {"type": "chain", "lengths": rng.integers(1, WORDS + 1, SENTENCES)}},
        "a stack with a forbidden member": stack | {"unary": {"logits": forbidden}},
        "sparse features": chain | {"unary": tagger, "graph": {"type": "chain", "lengths": np.full(SENTENCES, WORDS)}},
    }
    for name, model in models.items():
        yield name, "/v1/solve", {"model": model}
    yield "a batch", "/v1/batch", {"model": chain, "items": [{"model": {"unary": {"logits": one}}} for one in logits]}


def run(options):
    header("Form", "Whole call")
    with service() as server, server.client() as client:
        for name, path, request in requests(np.random.default_rng(0)):
            if options.only in name:
                encoded = client.build_request("POST", path, files=multipart(request | {"arrays": "npy"}))
                headers = {"Content-Type": encoded.headers["Content-Type"]}
                seconds, response = timed(partial(client.post, path, content=encoded.read(), headers=headers), 15)
                response.raise_for_status()
                row(name, ms(seconds))
