"""A fit through the client, as a job, and on the command line."""

import json
from pathlib import Path

import numpy as np
import pytest
from labelfield_client import Client, Fit, Invalid, fits
from scipy import sparse

from app.cli.main import main
from app.translation.fit_examples import merged
from tests.support.fits import COEFFICIENTS, POTTS_GRID, SIGMA, VALUES, WEIGHT

TRUTH = np.indices((20, 20))[0] // 10
NOISY = TRUTH + np.random.default_rng(0).normal(0, 0.4, TRUTH.shape)
HIDDEN = POTTS_GRID | {"labels": 2, "unary": {"observed": NOISY}}


@pytest.fixture(scope="module")
def client(server):
    with Client(server.url) as client:
        yield client


def test_the_client_hands_back_a_model_that_is_ready_to_solve(client):
    fit = client.fit(HIDDEN, [VALUES, SIGMA, WEIGHT])
    assert np.mean(fit.labeling == TRUTH) > 0.98
    assert np.mean(client.solve(fit.model).labeling == TRUTH) > 0.98
    assert np.mean(client.solve(fit.model_for({"unary": {"observed": NOISY.T}})).labeling == TRUTH.T) > 0.98
    assert HIDDEN["unary"].keys() == {"observed"}


def test_examples_may_have_sparse_features_and_named_labels(client):
    features = sparse.csr_array(np.eye(3)[[0, 1, 2, 2, 1, 0]])
    shared = {"labels": ["a", "b"], "graph": {"type": "chain"}, "pairwise": {"type": "table", "costs": np.eye(2)}}
    example = {"model": {"unary": {"features": features}}, "truth": ["a", "b", "b", -1, "b", "a"]}
    fit = client.fit(shared, [COEFFICIENTS, "/pairwise/costs/0/1"], iter([example]), l2=0.01)
    model = fit.model_for(example["model"])
    assert model["pairwise"]["costs"].tolist() == [[1, fit.parameters["/pairwise/costs/0/1"]], [0, 1]]
    assert client.solve(model).labeling[[0, 1, 2, 4, 5]].tolist() == [0, 1, 1, 1, 0]


@pytest.mark.parametrize(
    "own",
    [
        {"dense": [{"image": 1}]},
        {"dense": [{}, {"weight": 2}, {"weight": 3}]},
        {"graph": {"contrast": {"image": 1}}},
        {"graph": {"type": "grid", "contrast": {"image": 1}}},
        {"graph": {"type": "grid", "mask": 1, "contrast": {"image": 1}}},
        {"graph": {"type": "chain"}},
        {"unary": {"features": 1}},
        {"unary": {"observed": 1}},
        {"unary": {"observed": 1, "values": 2}},
        {"unary": {"probs": 1}},
    ],
)
def test_the_client_merges_a_model_as_the_service_does(own):
    shared = {"dense": [{"weight": 5}, {"weight": 6}], "unary": {"coefficients": 7, "values": 8, "sigma": 9}}
    shared["graph"] = {"type": "grid", "connectivity": 8, "contrast": {"sigma": 4}}
    assert fits.merged(shared, own) == merged(shared, own)


def test_a_job_gives_what_the_call_does(client):
    job, called = client.submit_fit(HIDDEN, [VALUES, WEIGHT]), client.fit(HIDDEN, [VALUES, WEIGHT])
    fit = job.wait(60)
    assert (fit.objective, fit.model["pairwise"]) == (called.objective, called.model["pairwise"])
    assert job.status().progress == fit.trace[-1]
    found_again = client.job(job.id).wait()
    assert isinstance(found_again, Fit)
    assert found_again.applied_to(HIDDEN)["pairwise"] == called.model["pairwise"]
    with pytest.raises(Invalid, match="/examples/0/truth"):
        client.submit_fit(HIDDEN | {"unary": {"costs": np.zeros((2, 2, 2))}}, WEIGHT, [{"truth": [0]}])


def test_a_job_that_is_cancelled_keeps_its_best_parameters(client):
    rng = np.random.default_rng(1)
    model = POTTS_GRID | {"unary": {"costs": rng.random((100, 100, 6))}}
    model["pairwise"] = {"type": "table", "costs": 1 - np.eye(6)}
    examples = [{"truth": rng.integers(6, size=(100, 100))}]
    job = client.submit_fit(model, "/pairwise/costs", examples, objective="accuracy", solver="icm")
    first = next(job.progress())
    job.cancel()
    fit = job.wait(60)
    assert (fit.stopped, job.status().state) == ("cancelled", "cancelled")
    assert fit.objective >= first["objective"]


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_writes_a_model_that_the_next_one_solves(server, remote, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("scan.npy", NOISY)
    Path("fit.json").write_text(json.dumps({"model": HIDDEN | {"unary": {"observed": {"part": "scan"}}}}))
    common = ["--part", "scan=scan.npy", *(["--url", server.url] if remote else [])]
    learn = ["--learn", VALUES, "--learn", SIGMA, "--learn", WEIGHT]
    assert main(["fit", "fit.json", *learn, *common, "-f", "model", "-o", "model.json"]) == 0
    assert main(["solve", "model.json", *common]) == 0
    assert np.mean(json.loads(capsys.readouterr().out)["labeling"] == TRUTH) > 0.98

    assert main(["fit", "fit.json", *learn, *common, "-f", "summary", "--iterations", "0"]) == 0
    assert f"{WEIGHT} 0.3\n" in capsys.readouterr().out
    for words, cause in ([], "--learn"), (["--learn", "/labels"], "/learn/0: '/labels' cannot be learned"):
        assert main(["fit", "fit.json", *words, *common]) == 2
        assert cause in capsys.readouterr().err
