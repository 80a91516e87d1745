"""Reading a request's body: JSON alone, or JSON with binary parts, and either of them gzipped or not."""

import asyncio
import io
import zlib
from collections.abc import Mapping

import numpy as np
from multipart import MultipartError, MultipartSegment, PushMultipartParser, parse_options_header
from starlette.types import Message, Receive

from app.errors import Malformed, UnsupportedEncoding
from app.settings import Settings
from app.translation.payload import Payload
from solvers.errors import Invalid, TooLarge, quoted
from solvers.runtime.jit import U8
from solvers.runtime.memory import Memory

# A caller must send or take this much in every `upload_timeout`. More would free the memory of a crawling caller
# sooner, but turn away slower links: at the default timeout, this is 4 kB a second.
LEAST_PROGRESS = 256 << 10
# A part that is longer gets one buffer of its greatest possible size, whose untouched pages cost nothing.
_SHORT_PART = 1 << 18
# Inflating this much holds the event loop for about a millisecond. Less would cost more turns of the loop.
_INFLATED_CHUNK = 256 << 10
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


async def read_payload(headers: Mapping[bytes, bytes], receive: Receive, settings: Settings, memory: Memory) -> Payload:
    """Memory is reserved as the bytes arrive, so that merely declaring a large body keeps nothing from others."""
    declared = int(headers.get(b"content-length", 0))
    content_type = headers.get(b"content-type", b"")
    is_multipart = content_type[:10].lower() == b"multipart/"
    _check_body_size(declared, settings)
    if not is_multipart:
        _check_json_size(declared, settings)
    if declared > LEAST_PROGRESS:
        # A body for which there is no room now is refused before it is sent.
        with memory.scope():
            memory.reserve(declared, "the body")

    upload = _Upload(receive, settings, memory)
    body: _Upload | _Inflater = upload
    greatest_size = declared or int(settings.max_body_size)
    if b"content-encoding" in headers and _is_gzip(headers[b"content-encoding"]):
        body, greatest_size = _Inflater(upload, settings, memory), int(settings.max_body_size)
    if is_multipart:
        boundary = parse_options_header(content_type.decode("latin-1"))[1].get("boundary", "")
        return await _read_parts(body, boundary, greatest_size, settings)
    text = io.BytesIO()
    while body.more:
        text.write(await body.read())
        _check_json_size(text.tell(), settings)
    return Payload(text.getvalue(), {})


def _is_gzip(content_encoding: bytes) -> bool:
    encoding = content_encoding.decode("latin-1").lower()
    # Some libraries put the character set here, and that changes no byte.
    if encoding in ("", "identity", "utf-8"):
        return False
    if encoding not in ("gzip", "x-gzip"):
        raise UnsupportedEncoding(f"The Content-Encoding {quoted(encoding)} is not read. Send gzip, or no encoding.")
    return True


def _check_body_size(size: int, settings: Settings) -> None:
    if size > settings.max_body_size:
        raise TooLarge(f"The body is larger than the limit of {settings.max_body_size.human_readable()}.")


def _check_json_size(size: int, settings: Settings) -> None:
    if size > settings.max_json_size:
        limit = settings.max_json_size.human_readable()
        raise TooLarge(f"The JSON is larger than the limit of {limit}. Send its arrays as multipart parts instead.")


class _Upload:
    """A body as it arrives, held to the limits on size, memory and time. `more` is False after the last chunk."""

    def __init__(self, receive: Receive, settings: Settings, memory: Memory) -> None:
        self._receive, self._settings, self._memory = receive, settings, memory
        self._size, self.more = 0, True
        # The body must have grown to `_size_due` by `_deadline`.
        self._size_due, self._deadline = 0, 0.0

    async def read(self) -> bytes:
        # Until something has come, no memory is held. That spares most small requests the timer.
        message = await (self._receive_in_time() if self._size else self._receive())
        if message["type"] == "http.disconnect":
            raise Malformed("The body is incomplete: the connection was closed.")
        chunk: bytes = message.get("body", b"")
        self.more = message.get("more_body", False)
        self._size += len(chunk)
        _check_body_size(self._size, self._settings)
        self._memory.reserve(len(chunk), "the body")
        return chunk

    async def _receive_in_time(self) -> Message:
        seconds = self._settings.upload_timeout
        if self._size >= self._size_due:
            self._size_due = self._size + LEAST_PROGRESS
            self._deadline = asyncio.get_running_loop().time() + seconds
        try:
            async with asyncio.timeout_at(self._deadline):
                return await self._receive()
        except TimeoutError:
            least = f"{LEAST_PROGRESS >> 10} KiB"
            raise Malformed(f"The body is incomplete: less than {least} came in {seconds:g} seconds.") from None


class _Inflater:
    """The content of a gzipped body, which is held to the limits as it grows. It is read as an `_Upload` is."""

    def __init__(self, packed: _Upload, settings: Settings, memory: Memory) -> None:
        self._packed, self._settings, self._memory = packed, settings, memory
        self._stream, self._unread = zlib.decompressobj(_GZIP_FORMAT), b""
        self._size, self.more = 0, True

    async def read(self) -> bytes:
        if self._unread or not self._packed.more:
            await asyncio.sleep(0)  # Other requests get their turn.
        else:
            # The packed bytes are gone once they are inflated.
            with self._memory.scope():
                self._unread = await self._packed.read()
        chunk = self._inflate()
        if not (chunk or self._unread or self._packed.more):
            if not self._stream.eof:
                raise Malformed("The gzipped body is cut short.")
            self.more = False
        self._size += len(chunk)
        _check_body_size(self._size, self._settings)
        self._memory.reserve(len(chunk), "the inflated body")
        return chunk

    def _inflate(self) -> bytes:
        if self._stream.eof:
            if not self._unread:
                return b""
            # A gzip file may hold several members, one after another.
            self._stream = zlib.decompressobj(_GZIP_FORMAT)
        try:
            chunk = self._stream.decompress(self._unread, _INFLATED_CHUNK)
        except zlib.error as error:
            raise Malformed(f"The body is not gzip, as its Content-Encoding says, or is damaged: {error}.") from None
        self._unread = self._stream.unused_data if self._stream.eof else self._stream.unconsumed_tail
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


async def _read_parts(body: _Upload | _Inflater, boundary: str, greatest_size: int, settings: Settings) -> Payload:
    parts: dict[str, U8] = {}
    room, name, part = greatest_size, "", _PartBuffer(0)
    try:
        with PushMultipartParser(boundary) as parser:
            while body.more:
                chunk = await body.read()
                if not chunk:
                    continue  # The parser would take it for the end.
                # For each part the parser gives its head, then its bytes in pieces, then None.
                for event in parser.parse(chunk):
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
    request = parts.pop("request", None)
    return Payload(None if request is None else request.tobytes(), parts)
