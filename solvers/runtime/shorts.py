"""Machine-level primitives for vectors that are not laid out as an array of vectors.

A short is an unsigned 16-bit whole number. Any array can hold shorts, and their positions are counted in shorts.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils

from solvers.runtime.lanes import LANES, LANES_KIND
from solvers.runtime.vectors import NO_NAN, filled, intrinsic, shuffled

LARGEST_SHORT = 65535.0
_VECTOR = LANES_KIND.vector
_SHORTS = ir.VectorType(ir.IntType(16), LANES)
_WHOLES = ir.VectorType(ir.IntType(32), LANES)


def _pointer(context: Any, builder: Any, array: Any, value: Any, position: Any, vector: Any, size: int) -> Any:
    """To the `vector` that starts at `position`, where each of its lanes takes `size` bytes."""
    whole, number = context.make_array(array)(context, builder, value), position.type
    first = builder.mul(position, number(size))
    if numba.config.BOUNDSCHECK:
        for byte in (first, builder.add(first, number(LANES * size - 1))):
            cgutils.do_boundscheck(context, builder, byte, builder.mul(whole.nitems, whole.itemsize))
    start = builder.bitcast(whole.data, ir.IntType(8).as_pointer())
    return builder.bitcast(builder.gep(start, [first]), vector.as_pointer())


@intrinsic
def floats_at(_: Any, array: Any, position: Any) -> Any:
    """The 16 entries of a float32 array from `position` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, array, args[0], args[1], _VECTOR, 4), align=4)

    return LANES_KIND(array, types.intp), generate


@intrinsic
def shorts_at(_: Any, array: Any, position: Any) -> Any:
    """The 16 shorts from `position` on, as floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shorts = builder.load(_pointer(context, builder, array, args[0], args[1], _SHORTS, 2), align=2)
        return builder.sitofp(builder.zext(shorts, _WHOLES), _VECTOR)

    return LANES_KIND(array, types.intp), generate


@intrinsic
def store_shorts(_: Any, array: Any, position: Any, value: Any, count: Any) -> Any:
    """Writes the first `count` lanes, rounded down, and touches nothing after them. Every lane must fit a short."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, array, args[0], args[1], _SHORTS, 2)
        shorts, index = builder.trunc(builder.fptosi(args[2], _WHOLES), _SHORTS), _WHOLES.element
        counts = filled(builder, _WHOLES, builder.trunc(args[3], index))
        wanted = builder.icmp_signed("<", _WHOLES(list(range(LANES))), counts)
        kind = ir.FunctionType(ir.VoidType(), [_SHORTS, pointer.type, index, wanted.type])
        store = cgutils.get_or_insert_function(builder.module, kind, f"llvm.masked.store.v{LANES}i16.p0")
        builder.call(store, [shorts, pointer, index(2), wanted])
        return context.get_dummy_value()

    return types.none(array, types.intp, LANES_KIND, types.intp), generate


@intrinsic
def least(_: Any, value: Any) -> Any:
    """The lowest of the lanes, in every lane."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        for step in (8, 4, 2, 1):
            other = shuffled(builder, result, [lane ^ step for lane in range(LANES)])
            is_lower = builder.fcmp_ordered("<", result, other, flags=NO_NAN)
            result = builder.select(is_lower, result, other, flags=NO_NAN)
        return result

    return LANES_KIND(LANES_KIND), generate


@intrinsic
def first_lane(_: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fpext(builder.extract_element(args[0], _WHOLES.element(0)), ir.DoubleType())

    return types.float64(LANES_KIND), generate
