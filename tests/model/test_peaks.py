"""What the builders reserve, against what they really take."""

import tracemalloc

import numpy as np
import pytest

from app.schemas.common import validated
from app.schemas.request import SolveRequest
from app.translation.models import Translator
from app.translation.payload import parse_document
from solvers.errors import TooLarge
from tests.model.test_pictures import saved
from tests.support.requests import call_for

RNG = np.random.default_rng(0)
SHAPE, SITES = (400, 500), 200_000
TABLE, IMAGE = RNG.random((*SHAPE, 6), np.float32), RNG.integers(256, size=(*SHAPE, 3), dtype=np.uint8)
ENDS = (np.arange(2 * SITES)[:, None] + [0, 7]) % SITES
ROUGH = IMAGE[..., 0] % 6
SPARSE = {"rows": ENDS[:, 0], "columns": ENDS[:, 1], "values": np.ones(2 * SITES), "shape": [SITES, SITES]}


def grid(unary, **graph):
    return {"unary": unary, "graph": {"type": "grid", **graph}, "pairwise": {"type": "potts"}}


MODELS = {
    "logits in place": grid({"logits": TABLE}),
    "half floats, channels first": grid({"logits": np.moveaxis(TABLE, -1, 0).astype(np.float16, "C"), "label_axis": 0}),
    "probabilities": grid({"probs": TABLE}, connectivity=8, contrast={"image": IMAGE, "sigma": 9}),
    "weights": grid(
        {"costs": TABLE}, weights=[TABLE[1:, :, 0], TABLE[:, 1:, 0]], contrast={"image": TABLE, "sigma": 1}
    ),
    "mask": grid({"costs": TABLE}, mask=ROUGH > 2),
    "evidence": grid({"logits": TABLE}) | {"evidence": ROUGH.astype(np.int8) - 1},
    "binary": grid({"probs": TABLE[..., 0], "binary": True}),
    "observed": grid({"observed": IMAGE, "values": IMAGE[0, :4], "sigma": [1, 2, 3, 4]}),
    "rough picture": grid({"labeling": saved(ROUGH, "PNG"), "confidence": 0.6}) | {"labels": 6},
    "features": grid({"features": IMAGE, "coefficients": TABLE[0, :3]}),
    "padding": grid({"logits": TABLE}, type="chain", lengths=np.arange(101, 501)) | {"stacked": True},
    "edges": grid({"costs": TABLE}, type="edges", edges=ENDS),
    "adjacency": grid({"costs": TABLE}, type="adjacency", matrix=SPARSE),
}


def building(model, memory=None):
    """The call, and a function that builds its model."""
    call = call_for({"model": model}, memory)
    spec = validated(SolveRequest, parse_document(call.payload, call.memory.reserve)).model
    return call, lambda: Translator(call.payload.parts, call.settings, call.memory.reserve).model(spec)


@pytest.fixture
def peak():
    def measure(work):
        tracemalloc.start()
        work()
        return tracemalloc.get_traced_memory()[1]

    yield measure
    tracemalloc.stop()


@pytest.mark.parametrize("name", MODELS)
def test_the_reservation_covers_the_peak_without_being_far_above_it(name, peak):
    call, build = building(MODELS[name])
    building(MODELS[name])[1]()  # so that loading kernels is not counted
    taken = peak(build)
    # Twelve bytes per site are reserved for the labeling and its text, which do not exist yet.
    assert taken <= call.memory.reserved <= 1.6 * taken + 12 * SITES


@pytest.mark.parametrize("name", ["half floats, channels first", "probabilities", "rough picture", "features"])
def test_what_cannot_fit_is_refused_before_memory_is_taken(name, peak):
    _, build = building(MODELS[name], memory=3_000_000)

    def refused():
        with pytest.raises(TooLarge):
            build()

    assert peak(refused) < 1_000_000
