"""Checks a solver's answers to the questions beyond the labeling against enumeration."""

import numpy as np
import pytest

from tests.support.oracle import solve


def _log_sum(values, axes=None):
    return np.logaddexp.reduce(values.ravel()) if axes is None else np.logaddexp.reduce(values, axes)


def check_probabilities(solver, model):
    energies = model.energies()
    result = solve(model.request(), solver, include=["min_marginals", "marginals", "log_partition"])
    optimum = energies.min()
    if optimum == np.inf:
        assert (result["status"], result["log_partition"]) == ("infeasible", "-inf")
        return
    masses = np.exp(optimum - energies)
    assert result["energy"] == pytest.approx(optimum, rel=1e-12, abs=1e-9)
    assert result["log_partition"] == pytest.approx(np.log(masses.sum()) - optimum, rel=1e-12, abs=1e-9)
    alone = solve(model.request(), solver, include=["log_partition"])["log_partition"]
    assert alone == pytest.approx(result["log_partition"], rel=1e-12, abs=1e-9)
    for site in range(energies.ndim):
        others = tuple(axis for axis in range(energies.ndim) if axis != site)
        np.testing.assert_allclose(np.array(result["min_marginals"][site], float), energies.min(others), 1e-12, 1e-9)
        np.testing.assert_allclose(result["marginals"][site], masses.sum(others) / masses.sum(), 0, 1e-9)


def check_best(solver, model, count):
    energies, best = model.energies(), solve(model.request(), solver, best=count)["best"]
    found = np.array(best["energies"], float)
    np.testing.assert_allclose(found, np.sort(np.append(energies, [np.inf] * count))[:count], 1e-12, 1e-9)
    real = [tuple(labeling) for labeling, energy in zip(best["labelings"], found, strict=True) if energy < np.inf]
    assert len(set(real)) == len(real)
    np.testing.assert_allclose([energies[labeling] for labeling in real], found[: len(real)], 1e-12, 1e-9)
    assert (np.array(best["labelings"][len(real) :]) == -1).all()


def check_samples(solver, model, count=4000):
    energies = model.energies()
    samples = solve(model.request(), solver, samples={"count": count, "seed": 3})["samples"]
    if energies.min() == np.inf:
        assert samples is None
        return
    seen = np.bincount(np.ravel_multi_index(np.transpose(samples), energies.shape), minlength=energies.size)
    expected = count * np.exp(-energies - _log_sum(-energies)).ravel()
    assert not seen[expected < 1e-6].any()
    assert (abs(seen - expected) < 5 * np.sqrt(expected) + 4).all()


def check_marginal_map(solver, model, sites):
    energies, kept = model.energies(), sorted(set(sites))
    summed = -energies
    for axis in reversed(range(energies.ndim)):
        summed = summed if axis in kept else _log_sum(summed, axis)
    result = solve(model.request(), solver, maximize=list(sites))
    if energies.min() == np.inf:
        assert result["status"] == "infeasible"
        return
    labeling = np.array(result["labeling"])
    assert np.flatnonzero(labeling >= 0).tolist() == kept
    assert result["status"] == "optimal"
    assert [result["energy"], -summed[tuple(labeling[kept])]] == pytest.approx([-summed.max()] * 2, abs=1e-9)
