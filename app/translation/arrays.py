"""The three forms of an array: nested lists, base64 of a .npy file, and a .npy part."""

import binascii
import io
import math
import tokenize
import warnings
from typing import Any

import numpy as np
import orjson
import pybase64

from solvers.errors import Invalid, quoted
from solvers.model.model import Array, shape_text
from solvers.runtime.jit import U8

_LONGEST_HEADER = 10_000
_MOST_AXES = 64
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


def read_array(value: Any, parts: dict[str, U8], pointer: str) -> Array:
    """Binary arrays keep their type and are not copied."""
    if isinstance(value, dict):
        if value.keys() == {"part"}:
            return _from_npy(part_named(parts, value["part"], pointer), pointer)
        if value.keys() != {"npy"} or not isinstance(value["npy"], str):
            raise Invalid(_FORMS, pointer)
        return _from_npy(np.frombuffer(_from_base64(value["npy"], pointer), np.uint8), pointer)
    try:
        return np.array(value, np.float64)
    except (ValueError, TypeError, OverflowError):
        raise _fault_in_lists(value, pointer) from None


def read_arrays(value: Any, parts: dict[str, U8], pointer: str) -> Array | list[Array]:
    """Like `read_array`, where a list may also hold arrays of different shapes, each in any form."""
    try:
        return read_array(value, parts, pointer)
    except Ragged:
        return [read_array(item, parts, f"{pointer}/{index}") for index, item in enumerate(value)]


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
    header = io.BytesIO(content[:_LONGEST_HEADER].tobytes())
    try:
        shape, fortran_order, dtype = _HEADER_READERS[np.lib.format.read_magic(header)](header)
    except (ValueError, TypeError, SyntaxError, RecursionError, LookupError, MemoryError, tokenize.TokenError):
        hint = " It is a zip archive, such as .npz: send one array of it." if content[:2].tobytes() == b"PK" else ""
        raise Invalid(f"This is not a .npy file as numpy.save writes it.{hint}", pointer) from None
    if dtype.kind not in "biuf":
        raise Invalid(f"The array's type is {quoted(dtype.name)}, but it must be real or boolean.", pointer)
    data = content[header.tell() :]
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


def number(value: float | None) -> float | str | None:
    """Strict JSON has no infinity."""
    return value if value is None or math.isfinite(value) else str(value)


def json_array(array: Array) -> Any:
    """What orjson writes as nested lists. Results hold no -inf or NaN, so each null that orjson makes is +inf."""
    array = np.ascontiguousarray(array)
    if array.dtype.kind != "f":
        return array
    return orjson.Fragment(orjson.dumps(array, option=orjson.OPT_SERIALIZE_NUMPY).replace(b"null", b'"inf"'))


def npy_array(array: Array) -> Any:
    array, content = np.ascontiguousarray(array), io.BytesIO()
    np.lib.format.write_array_header_1_0(content, np.lib.format.header_data_from_array_1_0(array))
    content.write(array.reshape(-1).view(np.uint8).data)
    return {"npy": pybase64.b64encode_as_string(content.getbuffer())}
