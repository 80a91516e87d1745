"""What fuzzing the UAI and array readers found (see `tests/support/fuzz.py`)."""

import io
import json

import numpy as np
import pytest

from app.translation.arrays import read_array
from solvers.errors import Invalid
from solvers.model.build import uai


def read_npy(content):
    return read_array({"part": "a"}, {"a": np.frombuffer(bytearray(content), np.uint8)}, "")


def npy(version):
    content = io.BytesIO()
    np.lib.format.write_array(content, np.arange(3), version)
    return content.getvalue()


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_each_npy_version_is_read_and_no_other(version):
    content = npy(version)
    assert read_npy(content).tolist() == [0, 1, 2]
    for unknown in (bytes([version[0], 8]), b"\x04\x00", b"\x00\x00"):
        with pytest.raises(Invalid, match=r"not a \.npy file"):
            read_npy(content[:6] + unknown + content[8:])


@pytest.mark.parametrize(("bits", "kind"), [(np.uint32(0xFF800001), np.float32), (np.uint16(0x7C20), np.float16)])
def test_a_signalling_nan_is_refused_without_a_warning_in_the_log(server, http, bits, kind):
    content = io.BytesIO()
    np.save(content, np.full((2, 2), bits).view(kind))
    edges = {"graph": {"type": "edges", "edges": {"part": "a"}}, "pairwise": {"type": "potts"}}
    factors = {"factors": [{"sites": [0, 1], "costs": {"part": "a"}}]}
    for piece in ({"unary": {"probs": {"part": "a"}}}, edges, factors):
        model = {"sites": 2, "labels": 2, **piece}
        response = http.post("/v1/solve", files={"request": json.dumps({"model": model}), "a": content.getvalue()})
        assert (response.status_code, response.json()["code"]) == (422, "invalid")
    assert "RuntimeWarning" not in server.output()


def test_pythons_digit_separator_is_not_a_uai_number():
    with pytest.raises(Invalid, match="found '1_0'"):
        uai.read_model(b"MARKOV 1 2 1 1 0 2 1_0 5")
