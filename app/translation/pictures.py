"""PNG, JPEG and TIFF files as arrays. Pillow decodes them, once their decoded size has been reserved.

Where Pillow would change a value, the raw modes in `Image.tile` are set right. Tests hold each such case.
"""

import functools
import io
import itertools
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from solvers.errors import Invalid, Reserve, TooLarge
from solvers.model.model import Array
from solvers.runtime.jit import U8

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

_FORMATS = ("PNG", "JPEG", "TIFF")
_SIGNATURES = (b"\x89PNG\r\n\x1a\n", b"\xff\xd8\xff", b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+")
# Finding each page takes Pillow longer the more there are. No scan has this many.
_MOST_PAGES = 10_000
# While a page is decoded: Pillow's own four bytes, and as many for a turned or converted copy.
_PILLOW_BYTES_PER_PIXEL = 8
# TIFF tags, and the values of theirs that matter here.
_SUBFILE_TYPE, _BITS_PER_SAMPLE, _SAMPLE_FORMAT = 254, 258, 339
_THUMBNAIL, _UNSIGNED, _SIGNED = 1, 1, 2
_NATIVE_RAW_MODES = {"I;16BS": "I;16NS", "I;32BS": "I;32NS", "F;32BF": "F;32NF"}
_PNG_DEPTH_AT = 24  # the byte of the header that holds the bits per channel


def is_picture(content: U8) -> bool:
    return content[:8].tobytes().startswith(_SIGNATURES)


def open_picture(content: U8, pointer: str) -> "ImageFile":
    """Reads the header alone: the size, the mode and any palette."""
    with _refusing(pointer):
        return _pillow().open(io.BytesIO(content.data), formats=_FORMATS)  # type: ignore[no-any-return]


def read_picture(content: U8, pointer: str, reserve: Reserve) -> Array:
    """Rows × columns as a viewer shows them, with a last axis if it has channels, and a first if it has pages.

    A palette picture gives its indices, and CMYK becomes RGB. An alpha channel is left out if it is opaque all over.
    """
    reserve(2 * len(content), "the picture")
    with open_picture(content, pointer) as picture, _refusing(pointer):
        pages = _pages(picture, pointer)
        picture.seek(pages[0])
        pixels, channels = picture.width * picture.height, len(picture.getbands())
        deep_colour = channels > 1 and _bits_per_channel(picture, content) > 8
        depth = 2 if deep_colour or picture.mode.startswith("I;16") else 4 if picture.mode in ("I", "F") else 1
        # Beside the result, a page passes through two copies on its way out of Pillow.
        reserve(pixels * (channels * depth * (len(pages) + 2) + _PILLOW_BYTES_PER_PIXEL), "the decoded picture")
        has_alpha = picture.mode in ("LA", "RGBA")

        def read(page: int) -> Array:
            return _deep_colour_page(content, page, pointer) if deep_colour else _page(picture, page)

        array = read(pages[0])
        if len(pages) > 1:
            array = np.repeat(array[None], len(pages), axis=0)
            for place, page in enumerate(pages[1:], 1):
                array[place] = read(page)
    if has_alpha and array[..., -1].min() == np.iinfo(array.dtype).max:
        array = np.ascontiguousarray(array[..., 0] if channels == 2 else array[..., :-1])
    return array


def read_grey_picture(content: U8, pointer: str, reserve: Reserve) -> Array:
    """Where one number per site is wanted, channels would pass for an axis of the grid. Grey saved as RGB is taken."""
    array = read_picture(content, pointer, reserve)
    with open_picture(content, pointer) as picture, _refusing(pointer):
        axes = 2 if len(_pages(picture, pointer)) == 1 else 3
    if array.ndim == axes:
        return array
    if (array != array[..., :1]).any():
        detail = "Each site takes one number here, but the picture has colours or alpha. Save it as grey or a palette."
        raise Invalid(detail, pointer)
    return np.ascontiguousarray(array[..., 0])


@functools.cache
def _pillow() -> Any:
    from PIL import Image

    # The memory limit takes the place of Pillow's fixed one.
    Image.MAX_IMAGE_PIXELS = None
    # It warns of odd metadata, which is not read here.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    return Image


@contextmanager
def _refusing(pointer: str) -> Iterator[None]:
    """Pillow has no one class of error for a broken file."""
    try:
        yield
    except _pillow().UnidentifiedImageError:
        detail = "This picture is broken, or of a kind that cannot be decoded, such as float64 TIFF. Send it as .npy."
        raise Invalid(detail, pointer) from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, ArithmeticError, struct.error) as error:
        raise Invalid(f"The picture cannot be decoded: {str(error)[:100].rstrip('.')}.", pointer) from None


def _pages(picture: Any, pointer: str) -> list[int]:
    """The frames that make up the array: not a camera's further JPEG frames, nor a TIFF's thumbnails."""
    if picture.format == "PNG" and picture.is_animated:
        raise Invalid("This PNG is an animation. Send one frame, or a TIFF with a page for each.", pointer)
    if picture.format != "TIFF":
        return [0]
    pages, kinds = [], set()
    for page in itertools.count():
        try:
            picture.seek(page)
        except EOFError:
            break
        if page == _MOST_PAGES:
            raise TooLarge(f"A TIFF has at most {_MOST_PAGES:,} pages. Send it as .npy.", pointer)
        if not picture.tag_v2.get(_SUBFILE_TYPE, 0) & _THUMBNAIL:
            pages.append(page)
            kinds.add((picture.size, picture.mode, *map(picture.tag_v2.get, (_BITS_PER_SAMPLE, _SAMPLE_FORMAT))))
    if len(kinds) > 1:
        raise Invalid("The pages of this TIFF differ in size or type, so they are no volume. Send one.", pointer)
    return pages or [0]


def _bits_per_channel(picture: Any, content: U8) -> int:
    if picture.format == "TIFF":
        return int(np.max(picture.tag_v2.get(_BITS_PER_SAMPLE, 1)))
    return int(content[_PNG_DEPTH_AT]) if picture.format == "PNG" else 8


def _page(picture: Any, page: int) -> Array:
    from PIL import ImageOps

    picture.seek(page)
    sample_format = np.max(picture.tag_v2.get(_SAMPLE_FORMAT, _UNSIGNED)) if picture.format == "TIFF" else None
    picture.tile = list(map(_as_libtiff_gives_it, picture.tile))
    picture.load()
    ImageOps.exif_transpose(picture, in_place=True)
    if picture.mode in ("CMYK", "YCbCr", "RGBX"):
        picture = picture.convert("RGB")
    array = np.array(picture.getchannel(0) if picture.mode == "PA" else picture)
    if picture.mode == "1":
        return np.asarray(array.view(np.uint8) != 0)  # Pillow stores true as 255, which NumPy does not expect
    # Pillow has no mode for these two types, and hands over their bits in its nearest one.
    if picture.mode == "L" and sample_format == _SIGNED:
        return array.view(np.int8)
    if picture.mode == "I" and sample_format == _UNSIGNED:
        return array.view(np.uint32)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _as_libtiff_gives_it(tile: Any) -> Any:
    """libtiff decompresses into this machine's byte order. For some types, Pillow would swap the bytes once more."""
    if tile.codec_name != "libtiff" or tile.args[0] not in _NATIVE_RAW_MODES:
        return tile
    return tile._replace(args=(_NATIVE_RAW_MODES[tile.args[0]], *tile.args[1:]))


def _deep_colour_page(content: U8, page: int, pointer: str) -> Array:
    """Of 16-bit colour, Pillow keeps each value's high byte. Told the other byte order, it keeps the low one."""
    halves = []
    for swap in (False, True):
        with open_picture(content, pointer) as picture:
            picture.seek(page)
            tiles = [_with_byte_order(tile, swap, pointer) for tile in picture.tile]
            picture.tile = tiles
            halves.append(_page(picture, page))
    return np.asarray(halves[0].astype(np.uint16) << 8 | halves[1])


def _with_byte_order(tile: Any, swap: bool, pointer: str) -> Any:
    """A tile's `args` are its raw mode, such as "RGB;16B", or a tuple that starts with it."""
    raw_mode = tile.args if isinstance(tile.args, str) else tile.args[0]
    bands, _, order = raw_mode.partition(";16")
    if bands not in ("RGB", "RGBA") or order not in ("B", "L", "N"):
        raise Invalid("Of pictures with 16 bits, only grey, RGB and RGBA are read. Send this one as .npy.", pointer)
    if not swap:
        return tile
    is_big = order == "B" or (order == "N" and not np.little_endian)
    swapped = f"{bands};16{'L' if is_big else 'B'}"
    return tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
