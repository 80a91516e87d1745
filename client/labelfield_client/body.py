"""Writes a request as JSON and binary parts. Arrays are streamed from where they lie, never copied whole."""

import base64
import functools
import io
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Up to this size a list is quicker than a part. It also covers `spacing` and a factor's `sites`, which must be lists.
_LONGEST_LIST = 64
# The service takes 10,000 parts unless it is set up otherwise. Further arrays go into the JSON, as base64.
_MOST_PARTS = 9000
_BLOCK = 1 << 18


class Body:
    """A request's body. It can be iterated again, for another attempt."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        self._parts: list[tuple[bytes, NDArray[Any]]] = []  # a head, and the data that follows it
        self._written: dict[int, Any] = {}  # by the `id` of a value in the request, so that each is sent once
        self._json = json.dumps(request, default=self._write, separators=(",", ":")).encode()
        if not self._parts:
            self.headers = {"Content-Type": "application/json"}
            self.content: bytes | Body = self._json
            return
        self._boundary = os.urandom(16).hex()
        size = len(self._opening()) + len(self._closing())
        for index, (head, data) in enumerate(self._parts):
            size += len(self._delimiter(str(index))) + len(head) + data.nbytes
        self.headers = {"Content-Type": f"multipart/form-data; boundary={self._boundary}", "Content-Length": str(size)}
        self.content = self

    def __iter__(self) -> Iterator[bytes]:
        """Small pieces are joined, because each write is a system call and a packet."""
        pending, size = [], 0
        for piece in self._pieces():
            pending.append(piece)
            size += len(piece)
            if size >= _BLOCK:
                yield b"".join(pending)
                pending, size = [], 0
        yield b"".join(pending)

    def _pieces(self) -> Iterator[bytes]:
        yield self._opening()
        for index, (head, data) in enumerate(self._parts):
            yield self._delimiter(str(index)) + head
            yield from _blocks(data)
        yield self._closing()

    def _delimiter(self, name: str) -> bytes:
        return f'\r\n--{self._boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'.encode()

    def _opening(self) -> bytes:
        return self._delimiter("request").removeprefix(b"\r\n") + self._json

    def _closing(self) -> bytes:
        return f"\r\n--{self._boundary}--\r\n".encode()

    def _write(self, value: Any) -> Any:
        """What stands in the JSON for a value that `json` cannot write."""
        if isinstance(value, np.generic):
            return float(value) if isinstance(value, np.floating) else value.item()
        if id(value) not in self._written:
            # Holding on to the value keeps its `id` from being reused.
            self._written[id(value)] = (value, self._write_new(value))
        return self._written[id(value)][1]

    def _write_new(self, value: Any) -> Any:
        if isinstance(value, bytes | os.PathLike):
            content = value if isinstance(value, bytes) else Path(value).read_bytes()
            return self._part(b"", np.frombuffer(content, np.uint8))
        if isinstance(value, Mapping):
            return dict(value)
        if hasattr(value, "tocoo"):
            return _sparse(value.tocoo())
        if not hasattr(value, "__array__") and not hasattr(value, "__array_interface__"):
            raise TypeError(f"A request cannot hold a {type(value).__name__}. Use arrays, lists, dicts and numbers.")
        if hasattr(value, "fill_value") and np.ma.is_masked(value):
            raise TypeError("A masked array would lose its mask. Fill it, and give the grid a `mask`.")
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or 0 < array.size <= _LONGEST_LIST or array.shape == (0,):
            return array.tolist()
        by_columns = array.flags.f_contiguous and not array.flags.c_contiguous
        head, data = _npy_head(array.dtype.str, by_columns, array.shape), array.T if by_columns else array
        if len(self._parts) >= _MOST_PARTS:
            return {"npy": base64.b64encode(head + data.tobytes()).decode()}
        return self._part(head, data)

    def _part(self, head: bytes, data: NDArray[Any]) -> dict[str, str]:
        self._parts.append((head, data))
        return {"part": str(len(self._parts) - 1)}


def _sparse(matrix: Any) -> dict[str, Any]:
    """Any of SciPy's sparse types, by its coordinates."""
    if len(matrix.shape) != 2:
        raise TypeError(f"A sparse matrix has two axes, but this one is shaped {matrix.shape}.")
    return {"rows": matrix.row, "columns": matrix.col, "values": matrix.data, "shape": list(matrix.shape)}


@functools.lru_cache(256)
def _npy_head(dtype: str, by_columns: bool, shape: tuple[int, ...]) -> bytes:
    head = io.BytesIO()
    np.lib.format.write_array_header_1_0(head, {"descr": dtype, "fortran_order": by_columns, "shape": shape})
    return head.getvalue()


def _blocks(data: NDArray[Any]) -> Iterator[bytes]:
    """The array's bytes row by row, whatever its strides."""
    if data.nbytes <= _BLOCK:
        yield data.tobytes()
        return
    blocks: Any = np.nditer(data, ["external_loop", "buffered"], order="C", buffersize=_BLOCK // data.itemsize)
    for block in blocks:
        yield block.tobytes()


def plain_model(model: Mapping[str, Any]) -> dict[str, Any]:
    """Converts what the API takes only as JSON lists and keys."""
    plain = dict(model)
    for key in ("sites", "labels"):
        if hasattr(plain.get(key), "__array__"):
            plain[key] = np.asarray(plain[key]).tolist()
    if isinstance(evidence := plain.get("evidence"), Mapping):
        plain["evidence"] = {str(site): label for site, label in evidence.items()}
    return plain
