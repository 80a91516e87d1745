"""Requests and results in a folder or in S3.

Each job has a folder of objects. An object is one line of JSON, which names the format's version, and then bytes:

    request     {"format": 1, "json": size or null, "parts": [[name, size], ...]}, the JSON, and each part in that order
    result-*    {"format": 1, "size": size, "outcome": {...}}, and the result as the API writes it

The size and the outcome (see `app.jobs.record`) are optional. With them, a job that starts again finds its work done.
"""

import hashlib
import itertools
import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

import numpy as np
import orjson
from obstore.exceptions import BaseError
from obstore.store import LocalStore, S3Store

from app.settings import Settings
from app.translation.payload import Payload
from solvers.errors import Reserve

if TYPE_CHECKING:
    from obstore.store import RetryConfig

FORMAT = 1
# Objects are written in parts of this size, three at a time. Larger ones need fewer requests, but more memory.
_CHUNK = 8 << 20
# Objects are read in ranges of this size, each a request of its own. The store's timeout covers a whole response, so
# one long response would fail for a slow reader. Larger ranges need fewer requests, but a faster link and more memory.
_RANGE = 4 << 20
_RESULT_PREFIX = "result-"


class StorageError(Exception):
    """The storage is full, away or misconfigured."""


class Unreadable(Exception):
    """An object is missing, damaged or from a later release, so that trying again is no use."""


@contextmanager
def _translated_errors() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        raise StorageError(str(error).partition("\n")[0]) from None


@contextmanager
def _missing_is_unreadable() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Unreadable("it is not in the storage. Do all processes share LABELFIELD_STORAGE_URL?") from None


def _header(**content: Any) -> memoryview:
    return memoryview(orjson.dumps({"format": FORMAT, **content}) + b"\n")


def _request_pieces(payload: Payload) -> list[memoryview]:
    names = sorted(payload.parts)
    header = _header(
        json=None if payload.json is None else len(payload.json),
        parts=[(name, len(payload.parts[name])) for name in names],
    )
    return [header, memoryview(payload.json or b""), *(payload.parts[name].data for name in names)]


def new_result_name() -> str:
    return _RESULT_PREFIX + secrets.token_hex(8)


def fingerprint(payload: Payload) -> str:
    """The same for the same JSON text and parts, whatever their order and boundary."""
    digest = hashlib.sha256()
    for piece in _request_pieces(payload):
        digest.update(piece)
    return digest.hexdigest()


class Storage:
    def __init__(self, settings: Settings) -> None:
        url = settings.storage_url or str(settings.data_dir / "jobs")
        self._store: LocalStore | S3Store
        self._root: Path | None = None
        with _translated_errors():
            if url.startswith("s3://"):
                # The default keeps a request waiting for three minutes.
                retries: RetryConfig = {"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
                self._store = S3Store.from_url(url, retry_config=retries)
            else:
                self._root = Path(url2pathname(urlsplit(url).path) if url.startswith("file://") else url).absolute()
                self._root.mkdir(0o700, parents=True, exist_ok=True)
                self._store = LocalStore(self._root)

    def _put(self, folder: str, name: str, pieces: Sequence[memoryview]) -> None:
        with _translated_errors():
            if sum(map(len, pieces)) <= _CHUNK:
                self._store.put(f"{folder}/{name}", b"".join(pieces), use_multipart=False)
            else:
                chunks = (piece[start : start + _CHUNK] for piece in pieces for start in range(0, len(piece), _CHUNK))
                self._store.put(f"{folder}/{name}", chunks, chunk_size=_CHUNK, max_concurrency=3)
            # The store writes atomically, but leaves it to the system when the bytes reach the disk.
            if self._root and sys.platform != "win32":
                for path in (self._root / folder / name, self._root / folder, self._root):
                    descriptor = os.open(path, os.O_RDONLY)
                    try:
                        os.fsync(descriptor)
                    finally:
                        os.close(descriptor)

    def _get(self, folder: str, name: str) -> tuple[dict[str, Any], int, Iterator[memoryview]]:
        """An object's header, and the size and chunks of what follows it. The chunks may be read at any pace."""
        path, start = f"{folder}/{name}", b""
        with _translated_errors(), _missing_is_unreadable():
            found = self._store.get(path)
            size = found.meta["size"]
            for chunk in found.stream(1 << 20):
                start += bytes(chunk)
                if b"\n" in start:
                    break
        line, _, rest = start.partition(b"\n")
        try:
            header = orjson.loads(line)
            version = header["format"]
        except (ValueError, KeyError, TypeError):
            raise Unreadable("it is damaged.") from None
        if version != FORMAT:
            raise Unreadable(f"it has format {version}, which needs a later release.")
        return header, size - len(line) - 1, itertools.chain([memoryview(rest)], self._ranges(path, len(start), size))

    def _ranges(self, path: str, start: int, size: int) -> Iterator[memoryview]:
        for offset in range(start, size, _RANGE):
            with _translated_errors(), _missing_is_unreadable():
                content = self._store.get_range(path, start=offset, end=min(offset + _RANGE, size))
            yield memoryview(content)

    def put_request(self, folder: str, payload: Payload) -> None:
        self._put(folder, "request", _request_pieces(payload))

    def get_request(self, folder: str, reserve: Reserve) -> Payload:
        header, size, chunks = self._get(folder, "request")
        sizes = [header["json"] or 0, *(size for _, size in header["parts"])]
        if sum(sizes) != size:
            raise Unreadable("it is cut short.")
        reserve(size, "the body")
        buffers, chunk = [np.empty(size, np.uint8) for size in sizes], memoryview(b"")
        for buffer in buffers:
            room = buffer.data
            while room:
                chunk = chunk or next(chunks)
                count = min(len(room), len(chunk))
                room[:count] = chunk[:count]
                room, chunk = room[count:], chunk[count:]
        parts = {name: buffer for (name, _), buffer in zip(header["parts"], buffers[1:], strict=True)}
        return Payload(None if header["json"] is None else buffers[0].tobytes(), parts)

    def put_result(self, folder: str, outcome: dict[str, Any], result: bytes) -> None:
        self._put(folder, outcome["result"], [_header(size=len(result), outcome=outcome), memoryview(result)])

    def stored_outcome(self, folder: str) -> dict[str, Any] | None:
        """That of a whole result in the folder. A machine that lost its power may have left one that is cut short."""
        with _translated_errors():
            names = [found["path"].rpartition("/")[2] for found in self._store.list(folder).collect()]
        for name in names:
            if name.startswith(_RESULT_PREFIX):
                with suppress(Unreadable):
                    header, size, _ = self._get(folder, name)
                    if header.get("size") == size:
                        return dict(header["outcome"])
        return None

    def get_result(self, folder: str, name: str) -> tuple[int, Iterator[memoryview]]:
        """Its size and chunks."""
        return self._get(folder, name)[1:]

    def remove(self, folder: str) -> None:
        with _translated_errors():
            if self._root:
                # The store would not see a file that a killed process left half written. The first try fails if the
                # job's process adds or renames its result meanwhile.
                shutil.rmtree(self._root / folder, ignore_errors=True)
                with suppress(FileNotFoundError):
                    shutil.rmtree(self._root / folder)
            elif paths := [found["path"] for found in self._store.list(folder).collect()]:
                self._store.delete(paths)

    def folders(self) -> Sequence[str]:
        with _translated_errors():
            return self._store.list_with_delimiter()["common_prefixes"]
