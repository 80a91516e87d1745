"""`dp` on random trees of two sizes, and each question on 2,000 short sequences."""

from functools import partial

import numpy as np

from benchmarks.harness import header, ms, multipart, post, row, service, timed

_QUESTIONS = {
    "the best path": {},
    "the 5 best paths": {"best": 5},
    "marginals and ln Z": {"include": ["marginals", "log_partition"]},
    "10 samples": {"samples": {"count": 10}},
}


def _seconds(client, model, **options):
    files = multipart({"model": model, "solver": "dp", "arrays": "npy", **options})
    return timed(partial(post, client, files), 9)[0]


def _random_tree(rng, sites, labels):
    """Each site hangs from any earlier one, and then the sites and the edges are shuffled."""
    children = np.arange(1, sites)
    edges = rng.permutation(sites).astype(np.int32)[np.stack([children, rng.integers(children)], axis=1)]
    return {
        "unary": {"costs": rng.random((sites, labels), np.float32)},
        "graph": {"type": "edges", "edges": rng.permutation(edges)},
        "pairwise": {"type": "potts", "weight": 0.5},
    }


def run(options):
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 25, 2000)
    sentences = {
        "unary": {"logits": rng.standard_normal((lengths.sum(), 17), np.float32)},
        "graph": {"type": "chain", "lengths": lengths},
        "pairwise": {"type": "table", "logits": rng.standard_normal((17, 17))},
    }
    with service() as server, server.client() as client:
        header("Random tree", "30,000 sites", "300,000 sites", "Ratio")
        for labels in (2, 8, 32):
            small, large = (_seconds(client, _random_tree(rng, sites, labels)) for sites in (30_000, 300_000))
            row(f"{labels} labels", ms(small), ms(large), f"{large / small:.1f}")
        print()
        header(f"2,000 sequences, {lengths.sum():,} × 17", "Time")
        for name, question in _QUESTIONS.items():
            row(name, ms(_seconds(client, sentences, **question)))
