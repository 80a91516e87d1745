"""UAI files as they really come."""

import numpy as np
import pytest

from solvers.errors import Invalid
from solvers.model.build.uai import read_model
from tests.support.oracle import solve

CLEAN = "MARKOV\n3\n2 3 2\n2\n2 1 0\n1 2\n\n6\n1 2\n3 0.9\n5 4\n\n2\n0.25 0.75\n"
BEST = ([0, 2, 1], -np.log(5 * 0.75))


def best(text, **more):
    result = solve({"uai": text, **more})
    return result["labeling"], pytest.approx(result["energy"])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", " # a comment, 1 2 3\r"),
        CLEAN.replace(" ", "\t").replace("MARKOV", "bayes"),
        "\ufeff# größe\n" + CLEAN.replace("\n", "#\n"),
        CLEAN.replace("0.9", "9E-001").replace("0.75", "+.75e+0").replace("5 4", "5.00000000000000000000000 4."),
        CLEAN + "0 1 whatever follows",
    ],
)
def test_spellings_of_one_file(text):
    assert best(text) == BEST


def test_odd_but_legal_structure():
    text = "MARKOV 4  2 1 2 3  4  2 2 0  2 0 2  0  1 1   4 1 2 3 4  4 1 1 9 1  1 0.5  1 2"
    assert best(text) == ([1, 0, 0, 0], -np.log(2 * 9 * 0.5 * 2))


def test_numbers_are_read_exactly():
    rng = np.random.default_rng(0)
    values = rng.normal(size=600) * 10.0 ** rng.integers(-30, 30, 600)
    words = [
        f"{value:.{digits}{form}}"
        for value, digits, form in zip(values, rng.integers(20, size=600), "eg" * 300, strict=True)
    ]
    words += ["5e-324", "1e101", "inf", "9007199254740993"]
    model = read_model(f"MARKOV 1 {len(words)} 1 1 0 {len(words)} {' '.join(words)}".encode(), "costs")
    assert model.costs.tolist() == list(map(float, words))


@pytest.mark.parametrize("evidence", ["1 0 1", "1\n1 0 1", "1\n1\n0\n1\n", "2 0 1 0 1 # twice"])
def test_both_forms_of_evidence(evidence):
    assert best(CLEAN, evidence=evidence) == ([1, 2, 1], -np.log(4 * 0.75))


@pytest.mark.parametrize("evidence", ["", "0", "1 0", "1\r\n0\r\n"])
def test_no_evidence(evidence):
    assert best(CLEAN, evidence=evidence) == BEST


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("MARKOV", "GRAPH", "Line 1.*MARKOV or BAYES"),
        ("2 3 2", "2 0 2", "Line 3.*labels of site 1"),
        ("2 1 0", "2 1 3", "Line 5.*site from 0 to 2"),
        ("2 1 0", "2 1 1", "Line 5.*site 1 twice"),
        ("\n6\n", "\n5\n", "Line 8: expected 6"),
        ("0.9", "0,9", "Line 10.*'0,9'"),
        ("0.9", "-0.9", "Line 10.*set scale"),
        (" 0.75", "", "ends.*factor 1"),
    ],
)
def test_a_broken_file_is_refused_with_the_place_and_the_cause(old, new, message):
    with pytest.raises(Invalid, match=message):
        solve({"uai": CLEAN.replace(old, new)})


@pytest.mark.parametrize(
    ("evidence", "message"), [("2 0 1", "expected 1"), ("1 1 3", "label from 0 to 2"), ("2 0 1 0 0", "already")]
)
def test_broken_evidence_is_refused(evidence, message):
    with pytest.raises(Invalid, match=message):
        solve({"uai": CLEAN, "evidence": evidence})
