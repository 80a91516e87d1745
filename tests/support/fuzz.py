"""Fuzzes the UAI and array readers against slow, literal ones. What it finds goes into `tests/model/test_readers.py`.

uv run --with atheris python -m tests.support.fuzz uai|npy|lists [CORPUS_FOLDER] -max_total_time=200
"""

import base64
import io
import json
import math
import os
import re
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import atheris
import numpy as np

from solvers.runtime.compiler import compile_kernels

# Numba reads the bytecode of kernels, so they are loaded before the rest is instrumented.
compile_kernels()
with atheris.instrument_imports(include=["app", "solvers"]):
    from app.operations.memory import MemoryAccount
    from app.schemas.model import ModelSpec
    from app.settings import Settings
    from app.translation.arrays import read_array, read_arrays
    from app.translation.models import Translator
    from app.translation.payload import Payload, parse_document
    from app.web.problems import refusal_response
    from solvers.errors import Refusal

SETTINGS = Settings(max_body_size=1 << 20)
WORDS = ["inf", "-inf", "nan", "1e308", "5e-324", "2147483648", "9007199254740993", "-0", "1e+", "#", "1_0", "\ufeff"]
WORDS += ["'<f2'", "'>f16'", "'|b1'", "'<u8'", "'O'", "True", "0L", "(0,)", "()", '"inf"', '{"npy":', "null", "[[]]"]


def built(model, **parts):
    parts = {name: np.frombuffer(bytearray(content), np.uint8) for name, content in parts.items()}
    return Translator(parts, SETTINGS, MemoryAccount(20 << 20).reserve).model(ModelSpec.model_validate(model)).model


def literal_uai_energy(text, labeling, scale):
    tokens = re.findall(rb"[^\0- #]+", re.sub(rb"#[^\r\n]*", b" ", text.removeprefix(b"\xef\xbb\xbf")))
    numbers = map(float, tokens[1:])

    def take(count=None):
        return [next(numbers) for _ in range(int(next(numbers)) if count is None else count)]

    counts, terms = take(), []
    for scope in [take() for _ in range(int(next(numbers)))]:
        index = 0
        for site in map(int, scope):
            index = index * int(counts[site]) + labeling[site]
        value = take()[index]
        terms.append({"costs": value, "logits": -value}.get(scale) if scale != "probs" else -np.log(value))
    return math.fsum(terms), sum(map(abs, terms))


def uai(data):
    text, _, evidence = data[1:].partition(b"|")
    scale = ("probs", "logits", "costs")[data[0] % 3] if data else "probs"
    model = built({"uai": {"part": "uai"}, "evidence": {"part": "e"}, "scale": scale}, uai=text, e=evidence)
    if text[:2] != b"\x1f\x8b":
        labeling = model.first_guess()
        with np.errstate(divide="ignore"):
            expected, size = literal_uai_energy(text, labeling.tolist(), scale)
        energy = model.energy(labeling)
        # Evidence that the tables forbid leaves no labeling that the first guess could be.
        if evidence and energy == math.inf:
            return
        assert energy == expected or abs(energy - expected) <= 1e-12 * size, (energy, expected)


def as_every_input(value, **parts):
    """Whatever a reader lets through must be safe for each builder that takes an array."""
    costs, potts = {"costs": [[0, 1], [2, 0], [1, 1]]}, {"type": "potts"}
    grid = {"unary": {"costs": [costs["costs"]] * 2}, "pairwise": potts}
    for spec in (
        *({"unary": {scale: value}} for scale in ("costs", "probs", "logits")),
        {"unary": {"observed": value, "values": [0, 1]}},
        {"unary": {"observed": [0, 1, 2], "values": value}},
        {"unary": {"observed": value}, "labels": "continuous"},
        {"unary": costs, "graph": {"type": "edges", "edges": value}, "pairwise": potts},
        {"unary": costs, "graph": {"type": "chain", "weights": value}, "pairwise": potts},
        {"unary": costs, "graph": {"type": "chain"}, "pairwise": {"type": "table", "costs": value}},
        {"unary": costs, "factors": [{"sites": [2, 0], "probs": value}]},
        grid | {"graph": {"type": "grid", "mask": value}},
        grid | {"graph": {"type": "grid", "contrast": {"image": value, "sigma": 1}}},
    ):
        with suppress(Refusal):
            model = built(spec, **parts)
            assert not math.isnan(model.energy(model.first_guess()))


def npy(data):
    array = read_array({"part": "a"}, {"a": np.frombuffer(bytearray(data), np.uint8)}, "")
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_array_equal(array, np.load(io.BytesIO(data)), strict=True)
    as_every_input({"part": "a"}, a=data)


def lists(data):
    value = parse_document(Payload(data, {}), MemoryAccount(20 << 20).reserve)
    read_arrays(value, {}, "")
    if value is not None:
        as_every_input(value)


def saved(array):
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


ARRAYS = [
    np.arange(math.prod(shape)).reshape(shape) % 3 for shape in [(), (2,), (2, 2), (3, 2), (2, 3), (2, 2, 2), (0, 2)]
]
SEEDS = {
    uai: [
        b"0MARKOV 3 2 1 3 4 1 0 2 2 0 3 0 1 2 0 2 .5 6.8e-005 6 1 2 3 4 0 6 6 1 1 1 2 2 2 1 7|1 2 1",
        b"1BAYES\r\n2 # sites\r\n2 2\r\n2 1 0 2 0 1\r\n2 -1 1e-300 4 1 2 3 4 rest|1 1 0 1",
        b"2MARKOV 2 2 2 2 2 0 1 2 1 0 4 0 inf 1 0 4 1 2 3 4",
    ],
    npy: [saved(np.array(array, kind, order=order)) for array in ARRAYS for kind in "?bHiQefdg" for order in "CF"],
    lists: [json.dumps(array.tolist()).encode() for array in ARRAYS]
    + [b'[[1,"inf"],[2.5e3,true]]', b'[[1],[2,3],{"npy":"%b"}]' % base64.b64encode(saved(ARRAYS[1]))],
}


def main():
    target = {function.__name__: function for function in SEEDS}[sys.argv[1]]

    def check(data):
        try:
            target(data)
        except Refusal as refusal:
            body = refusal_response(refusal).body
        else:
            return
        assert len(body) < 2000

    # A warning would write to the log on a caller's say-so.
    warnings.filterwarnings("error", append=True)
    folder = Path(tempfile.mkdtemp())
    (folder / "words").write_text(
        "".join('"' + "".join(f"\\x{byte:02x}" for byte in w.encode()) + '"\n' for w in WORDS)
    )
    (seeds := folder / "seeds").mkdir()
    for number, seed in enumerate(SEEDS[target]):
        (seeds / str(number)).write_bytes(seed)
    atheris.Setup([sys.argv[0], f"-dict={folder / 'words'}", "-max_len=600", *sys.argv[2:], str(seeds)], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
