"""Reading a request's body: JSON alone, or JSON with binary parts."""

import asyncio
import io
from collections.abc import Mapping

import numpy as np
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from starlette.types import Receive

from app.errors import Malformed
from app.settings import Settings
from app.translation.payload import Payload
from solvers.errors import Invalid, Reserve, TooLarge, quoted
from solvers.runtime.jit import U8

# A part that is longer gets one buffer of its greatest possible size, whose untouched pages cost nothing.
_SHORT_PART = 1 << 18


async def read_payload(
    headers: Mapping[bytes, bytes], receive: Receive, settings: Settings, reserve: Reserve
) -> Payload:
    declared, content_type = int(headers.get(b"content-length", 0)), headers.get(b"content-type", b"")
    is_multipart, body = content_type[:10].lower() == b"multipart/", _Body(receive, declared, settings, reserve)
    _check_body_size(declared, settings)
    if not is_multipart:
        _check_json_size(declared, settings)
    reserve(declared, "the body")
    if is_multipart:
        boundary = parse_options_header(content_type.decode("latin-1"))[1].get("boundary", "")
        return await _read_parts(body, boundary, declared, settings)
    text = io.BytesIO()
    while body.more:
        text.write(await body.read())
        _check_json_size(text.tell(), settings)
    return Payload(text.getvalue(), {})


def _check_body_size(size: int, settings: Settings) -> None:
    if size > settings.max_body_size:
        raise TooLarge(f"The body is larger than the limit of {settings.max_body_size.human_readable()}.")


def _check_json_size(size: int, settings: Settings) -> None:
    if size > settings.max_json_size:
        limit = settings.max_json_size.human_readable()
        raise TooLarge(f"The JSON is larger than the limit of {limit}. Send its arrays as multipart parts instead.")


class _Body:
    """A body as it arrives. One of undeclared size is held to the limits chunk by chunk."""

    def __init__(self, receive: Receive, declared: int, settings: Settings, reserve: Reserve) -> None:
        self._receive, self._declared, self._settings, self._reserve = receive, declared, settings, reserve
        self._size, self.more = 0, True

    async def read(self) -> bytes:
        if (self._declared or self._size) <= _SHORT_PART:
            message = await self._receive()
        else:
            try:
                # A large upload that stalls would keep its memory from everyone else.
                async with asyncio.timeout(seconds := self._settings.upload_timeout):
                    message = await self._receive()
            except TimeoutError:
                raise Malformed(f"The body is incomplete: nothing came for {seconds:g} seconds.") from None
        if message["type"] == "http.disconnect":
            raise Malformed("The body is incomplete: the connection was closed.")
        chunk: bytes = message.get("body", b"")
        self.more = message.get("more_body", False)
        if not self._declared:
            self._size += len(chunk)
            _check_body_size(self._size, self._settings)
            self._reserve(len(chunk), "the body")
        return chunk


class _PartBuffer:
    """Collects one part, with no copy beyond its first bytes."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._buffer, self.size = capacity, np.empty(min(capacity, _SHORT_PART), np.uint8), 0

    def write(self, data: bytes | bytearray) -> None:
        if self.size + len(data) > len(self._buffer):
            start, self._buffer = self._buffer[: self.size], np.empty(self._capacity, np.uint8)
            self._buffer[: self.size] = start
        self._buffer[self.size : self.size + len(data)] = np.frombuffer(data, np.uint8)
        self.size += len(data)

    def finish(self) -> U8:
        self._buffer.resize(self.size, refcheck=False)
        return self._buffer


async def _read_parts(body: _Body, boundary: str, declared: int, settings: Settings) -> Payload:
    parts: dict[str, U8] = {}
    room, name, part = declared or int(settings.max_body_size), "", _PartBuffer(0)
    try:
        with PushMultipartParser(boundary) as parser:
            while body.more:
                # To the parser, an empty chunk is the end.
                for event in parser.parse(chunk) if (chunk := await body.read()) else ():
                    if isinstance(event, MultipartSegment):
                        name, part = event.name or "", _PartBuffer(room)
                        if name in parts:
                            raise Invalid(f"Two parts are named {quoted(name)}. Give each its own name.")
                        if len(parts) >= settings.max_parts:
                            raise TooLarge(f"The request has more than {settings.max_parts:,} parts.")
                    elif event is None:
                        parts[name], room = part.finish(), room - part.size
                    else:
                        part.write(event)
                        if name == "request":
                            _check_json_size(part.size, settings)
    except (MultipartError, UnicodeError) as error:
        raise Malformed(f"The body is not valid multipart/form-data: {str(error)[:200]}.") from None
    return Payload(parts.pop("request").tobytes() if "request" in parts else None, parts)
