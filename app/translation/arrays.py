"""The three forms of an array: nested lists, base64 of a .npy file, and a part that is a .npy file or a picture."""

import binascii
import functools
import io
import math
import re
import tokenize
import warnings
from typing import Any

import numpy as np
import orjson
import pybase64

from app.translation.pictures import is_picture, read_picture
from solvers.errors import Invalid, Reserve, quoted
from solvers.model.model import Array, shape_text
from solvers.runtime.jit import U8

_LONGEST_HEADER = 10_000
_MOST_AXES = 64
# A header takes longer to read or write than a sentence takes to solve, and a batch repeats a few of them.
_KEPT_HEADERS = 512
_NAN_IN_RESULT = "A result holds NaN."
# By the format's version. The third differs from the second only in the names of fields, which no real type has.
_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
    (3, 0): np.lib.format.read_array_header_2_0,
}
_FORMS = 'An array is nested lists of numbers, {"npy": base64 text} or {"part": name}.'

# NumPy warns of headers that Python 2 wrote, and reads them all the same.
warnings.filterwarnings("ignore", "Reading `.npy` or `.npz` file required additional header parsing")
# It also warns when a builder touches a signalling NaN, which is then refused like any other.
warnings.filterwarnings("ignore", "invalid value encountered", module=r"(app|solvers\.model\.build)\.")


class Ragged(Invalid):
    """Nested lists of unequal length, which only some places accept."""


def part_named(parts: dict[str, U8], name: object, pointer: str) -> U8:
    if not isinstance(name, str) or name not in parts:
        raise Invalid(f"There is no part named {quoted(name)}. Send it in a multipart/form-data request.", pointer)
    return parts[name]


def read_array(value: Any, parts: dict[str, U8], pointer: str, reserve: Reserve | None = None) -> Array:
    """Binary arrays keep their type and are not copied. A picture grows as it is decoded, so it needs `reserve`."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, dict):
        if value.keys() == {"part"}:
            content = part_named(parts, value["part"], pointer)
            if reserve is not None and is_picture(content):
                return read_picture(content, pointer, reserve)
            return _from_npy(content, pointer)
        if value.keys() != {"npy"} or not isinstance(value["npy"], str):
            raise Invalid(_FORMS, pointer)
        return _from_npy(np.frombuffer(_from_base64(value["npy"], pointer), np.uint8), pointer)
    try:
        return np.array(value, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise _fault_in_lists(value, pointer) from None


def read_arrays(value: Any, parts: dict[str, U8], pointer: str, reserve: Reserve | None = None) -> Array | list[Array]:
    """Like `read_array`, where a list may also hold arrays of different shapes, each in any form."""
    try:
        return read_array(value, parts, pointer, reserve)
    except Ragged:
        return [read_array(item, parts, f"{pointer}/{index}", reserve) for index, item in enumerate(value)]


def _fault_in_lists(value: Any, pointer: str) -> Invalid:
    """Finds the first entry that is no number, or the first list that is shaped unlike the one before it."""
    if not isinstance(value, list):
        return Invalid(f'Expected a number or "inf", but found {quoted(value)}. {_FORMS}', pointer)
    shape = None
    for index, item in enumerate(value):
        if isinstance(item, dict):
            return Ragged(f"Entry {index} is an object, where a number or a list must be.", pointer)
        try:
            found = np.array(item, np.float64).shape
        except (ValueError, TypeError, OverflowError):
            inner = _fault_in_lists(item, f"{pointer}/{index}")
            return Invalid(inner.detail, inner.pointer)
        if shape is not None and found != shape:
            return Ragged(
                f"Entry {index} is {shape_text(found)}, but those before it are {shape_text(shape)}.", pointer
            )
        shape = found
    return Invalid(f"An array has at most {_MOST_AXES} axes.", pointer)


def _from_base64(text: str, pointer: str) -> bytearray:
    try:
        # The `base64` command and MIME encoders break their output into lines.
        return pybase64.b64decode_as_bytearray("".join(text.split()) if "\n" in text else text, validate=True)
    except (binascii.Error, ValueError):
        raise Invalid("`npy` must be standard base64, with its padding.", pointer) from None


def _from_npy(content: U8, pointer: str) -> Array:
    """The header is checked against the bytes that are there, so it cannot ask for memory."""
    try:
        header = _header_of(content)
        shape, fortran_order, dtype = _parsed_header(header)
    except (ValueError, TypeError, SyntaxError, RecursionError, LookupError, MemoryError, tokenize.TokenError):
        raise Invalid(f"This is not a .npy file as numpy.save writes it. {_what_else(content)}", pointer) from None
    if dtype.kind not in "biuf":
        raise Invalid(f"The array's type is {quoted(dtype.name)}, but it must be real or boolean.", pointer)
    data = content[len(header) :]
    if len(shape) > _MOST_AXES or any(not 0 <= size < 2**31 or isinstance(size, bool) for size in shape):
        raise Invalid("The .npy header declares an impossible shape.", pointer)
    if (declared := math.prod(shape) * dtype.itemsize) != len(data):
        detail = f"The .npy header declares {declared:,} bytes of data, but {len(data):,} follow it."
        raise Invalid(f"{detail} Was the file cut short, or sent as text?", pointer)
    try:
        array = data.view(dtype).reshape(shape, order="F" if fortran_order else "C")
    except ValueError:
        raise Invalid("The .npy header declares an impossible shape.", pointer) from None
    return array if array.flags.aligned else array.copy()


def _header_of(content: U8) -> bytes:
    """The magic string takes 6 bytes and the version 2. The length of the rest follows, in 2 bytes or later in 4."""
    opening = content[:12].tobytes()
    end = 10 if opening[6] == 1 else 12
    return content[: min(_LONGEST_HEADER, end + int.from_bytes(opening[8:end], "little"))].tobytes()


@functools.lru_cache(_KEPT_HEADERS)
def _parsed_header(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype]:
    file = io.BytesIO(header)
    return _HEADER_READERS[np.lib.format.read_magic(file)](file)


def _what_else(content: U8) -> str:
    if not len(content):
        return "It is empty."
    if content[:2].tobytes() == b"PK":
        return "It is a zip archive, such as .npz: send one array of it."
    if is_picture(content):
        return "It is a picture, which a model takes as a part of its own."
    return "A part may also be a PNG, JPEG or TIFF picture."


def number(value: float | None) -> float | str | None:
    """Strict JSON has no infinity."""
    if value is None or math.isfinite(value):
        return value
    if math.isnan(value):
        raise FloatingPointError(_NAN_IN_RESULT)
    return str(value)


def json_array(array: Array) -> Any:
    """What orjson writes as nested lists, with infinities as text."""
    array = np.ascontiguousarray(array)
    if array.dtype.kind != "f":
        return array
    lowest = _checked_minimum(array)
    # orjson writes null for whatever is not finite.
    text = orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY)
    if lowest > -math.inf:
        return orjson.Fragment(text.replace(b"null", b'"inf"'))
    signs = iter(array[np.isinf(array)].tolist())
    return orjson.Fragment(re.sub(b"null", lambda _: b'"inf"' if next(signs) > 0 else b'"-inf"', text))


def npy_array(array: Array) -> Any:
    array = np.ascontiguousarray(array)
    if array.dtype.kind == "f":
        _checked_minimum(array)
    content = b"".join((_npy_header(array.dtype.str, array.shape), array.reshape(-1).view(np.uint8).data))
    return {"npy": pybase64.b64encode_as_string(content)}


def _checked_minimum(array: Array) -> float:
    """A NaN in a result is the service's fault, and must show as one. Any NaN makes the minimum NaN."""
    lowest = float(array.min(initial=math.inf))
    if math.isnan(lowest):
        raise FloatingPointError(_NAN_IN_RESULT)
    return lowest


@functools.lru_cache(_KEPT_HEADERS)
def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": dtype, "fortran_order": False, "shape": shape})
    return header.getvalue()
