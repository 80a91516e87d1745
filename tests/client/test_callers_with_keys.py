"""The client and the command line against a service that needs a key."""

import os
import socket

import pytest
from labelfield_client import Client, Unauthorized, Unreachable

from app.cli.main import main
from tests.support.servers import running_server
from tests.support.workloads import grid

KEY = "a-key-for-the-callers"


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with running_server(tmp_path_factory.mktemp("locked"), LABELFIELD_API_KEYS=KEY) as server:
        yield server.url


def test_the_client_takes_a_key_directly_or_from_the_environment(url, monkeypatch):
    # Large enough that the refusal comes while the body is still being sent.
    with pytest.raises(Unauthorized):
        Client(url, api_key="wrong", retries=0).solve(grid(1000, 1000))
    assert Client(url, api_key=f"{KEY}\n").submit(grid(), solver="icm").wait(30).status == "feasible"
    monkeypatch.setenv("LABELFIELD_API_KEY", KEY)
    assert Client(url).solvers()


def test_the_command_line_takes_it_from_the_environment(url, monkeypatch, tmp_path, capsys):
    (tmp_path / "model.uai").write_text("MARKOV 1 2 0")
    words = ["solve", str(tmp_path / "model.uai"), "--url", url]
    assert main(words) == 1
    assert "LABELFIELD_API_KEY" in capsys.readouterr().err
    monkeypatch.setenv("LABELFIELD_API_KEY", KEY)
    assert main(words) == 0


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_neither_sends_a_call_for_this_machine_to_a_proxy(url, monkeypatch, tmp_path, variable):
    (tmp_path / "model.uai").write_text("MARKOV 1 2 0")
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LABELFIELD_API_KEY", KEY)
    with socket.socket() as dead_proxy:
        dead_proxy.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{dead_proxy.getsockname()[1]}"
        monkeypatch.setenv(variable, proxy)
        for host in "127.0.0.1", "localhost":
            assert Client(url.replace("127.0.0.1", host), retries=0).solvers()
        assert main(["solve", str(tmp_path / "model.uai"), "--url", url]) == 0
        # A proxy that the program itself names is used.
        with pytest.raises(Unreachable):
            Client(url, retries=0, proxy=proxy).solvers()
