"""Files that come packed with gzip or xz."""

import gzip
import io
import lzma
import zlib
from collections.abc import Iterator

from solvers.errors import Invalid, Reserve, TooLarge

SUFFIXES = (".gz", ".xz")
_BLOCK = 1 << 20


def unpacked_blocks(content: bytes, pointer: str | None = None) -> Iterator[bytes]:
    """The file's text piece by piece. A file that is not packed is its own one piece."""
    is_gzip, is_xz = content.startswith(b"\x1f\x8b"), content.startswith(b"\xfd7zXZ\x00")
    if not is_gzip and not is_xz:
        yield content
        return
    try:
        with gzip.open(io.BytesIO(content)) if is_gzip else lzma.open(io.BytesIO(content)) as file:
            while block := file.read(_BLOCK):
                yield block
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise Invalid(f"This is a broken {'gzip' if is_gzip else 'xz'} file: {error}.", pointer) from None


def unpacked(content: bytes, limit: int, reserve: Reserve, pointer: str) -> bytes:
    """The text is held to `limit` bytes as it grows."""
    text = io.BytesIO()
    for block in unpacked_blocks(content, pointer):
        if text.tell() + len(block) > limit:
            raise TooLarge(f"The packed part inflates to more than the limit of {limit:,} bytes.", pointer)
        reserve(len(block), "the inflated part")
        text.write(block)
    return text.getvalue()
