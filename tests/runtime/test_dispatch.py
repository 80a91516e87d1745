"""What we rely on inside Numba, and the path of calls that skips its type checks."""

import numba
import numpy as np
import pytest

from solvers.runtime import direct, storing
from solvers.runtime.dispatch import bypass_cache, on_first_call
from solvers.runtime.jit import KERNELS
from tests.support.oracle import check_claims, random_model, solve


def test_a_call_that_finds_no_code_asks_us_and_compiles_nothing_itself():
    doubled, asked = numba.njit(lambda x: 2 * x), []

    def provide(kernel):
        asked.append(kernel)
        if len(asked) == 1:
            raise LookupError
        kernel.compile((numba.float64,))
        kernel.disable_compile()

    on_first_call(doubled, provide)
    with pytest.raises(LookupError):
        doubled(1)
    assert not doubled.signatures
    assert (doubled(2), doubled(3)) == (4, 6)
    assert asked == [doubled, doubled]
    assert doubled.signatures == [(numba.float64,)]


def halved(x):
    return x / 2


def test_a_kernel_can_be_compiled_past_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    assert numba.njit(cache=True)(halved)(1.0) == 0.5
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"damaged")
    kernel = numba.njit(cache=True)(halved)
    bypass_cache(kernel)
    assert kernel(3.0) == 1.5


def test_the_checksum_covers_an_index_and_the_code_of_each_signature():
    for kernel in KERNELS:
        suffixes = [file.suffix for file in storing._files(kernel)]
        assert sorted(suffixes) == [".nbc"] * len(kernel.signatures) + [".nbi"], kernel


def test_a_kernel_that_another_calls_with_a_constant_is_compiled_once():
    assert all(len(kernel.signatures) <= 2 for kernel in KERNELS)
    assert not any(isinstance(kind, numba.types.Literal) for kernel in KERNELS for kind in kernel.signatures[0])


@pytest.mark.parametrize("solver", ["dp", "auto", "icm"])
def test_unchecked_calls_give_the_answers_of_checked_ones(monkeypatch, solver):
    models = [random_model(seed, 6, order=3, forest=True, forbidden=0.05, whole=False) for seed in range(20)]
    expected = [solve(model.request(), solver) for model in models]
    monkeypatch.setattr(direct, "CHECKS_TYPES", False)
    monkeypatch.setattr(direct, "_entry_points", {})
    for model, checked in zip(models, expected, strict=True):
        result = solve(model.request(), solver)
        check_claims(result, model)
        assert np.array_equal(result["labeling"], checked["labeling"])
    assert direct._entry_points
