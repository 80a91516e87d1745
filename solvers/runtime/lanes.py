"""Machine-level primitives: unchecked views, branch-free minima, and vectors of 16 float32 lanes.

`as_lanes` views a float32 array as an array of vectors and leaves a float64 array as it is. Arithmetic and the
functions here take both vectors and numbers, so one source compiles to a loop over 16 sites at once and to a loop over
one site in full precision. LLVM splits the vectors to fit the processor.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload
from numba.np.arrayobj import populate_array

from solvers.runtime.vectors import INDEX, NO_NAN, VectorKind, filled, intrinsic, shuffled

LANES = 16
LANES_KIND = VectorKind("lanes", ir.FloatType(), LANES)
_VECTOR = LANES_KIND.vector


def _view(context: Any, builder: Any, array_type: Any, data: Any, length: Any) -> Any:
    view = context.make_array(array_type)(context, builder)
    size = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
    populate_array(view, builder.bitcast(data, view.data.type), [length], [size], size, None)
    return view._getvalue()


@intrinsic
def span(_: Any, array: Any, start: Any, length: Any) -> Any:
    """`array[start : start + length]` without the clamping, which costs as much as a short loop."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.make_array(array)(context, builder, args[0])
        if numba.config.BOUNDSCHECK:
            limit = builder.add(whole.nitems, whole.nitems.type(1))
            for index in (args[1], args[2], builder.add(args[1], args[2])):
                cgutils.do_boundscheck(context, builder, index, limit)
        return _view(context, builder, array, builder.gep(whole.data, [args[1]]), args[2])

    return array(array, types.intp, types.intp), generate


def _reinterpreted(array: Any, dtype: Any) -> Any:
    result = types.Array(dtype, 1, "C", aligned=dtype != LANES_KIND)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.make_array(array)(context, builder, args[0])
        size = whole.nitems.type(context.get_abi_sizeof(context.get_data_type(dtype)))
        return _view(
            context, builder, result, whole.data, builder.udiv(builder.mul(whole.nitems, whole.itemsize), size)
        )

    return result, generate


@intrinsic
def viewed(_: Any, array: Any, dtype: Any) -> Any:
    """`array.view(dtype)` without its checks."""
    result, generate = _reinterpreted(array, dtype.instance_type)
    return result(array, dtype), generate


@intrinsic
def as_lanes(_: Any, array: Any) -> Any:
    result, generate = _reinterpreted(array, LANES_KIND if array.dtype == types.float32 else array.dtype)
    return result(array), generate


def _elementwise(operands: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """Types an operation on vectors if any operand is one, and on float64 otherwise."""
    result = LANES_KIND if LANES_KIND in operands else types.float64

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def widened(value: Any, numba_type: Any) -> Any:
            if numba_type == result:
                return value
            if result == types.float64:
                return context.cast(builder, value, numba_type, result)
            number = context.cast(builder, value, numba_type, types.float32)
            return filled(builder, _VECTOR, number)

        return emit(builder, *map(widened, args, operands))

    return result(*operands), generate


def _if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b, flags=NO_NAN), then, otherwise, flags=NO_NAN)


@intrinsic
def if_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return _elementwise((a, b, then, otherwise), _if_less)


@intrinsic
def lower(_: Any, a: Any, b: Any) -> Any:
    return _elementwise((a, b), lambda builder, a, b: _if_less(builder, a, b, a, b))


@intrinsic
def higher(_: Any, a: Any, b: Any) -> Any:
    return _elementwise((a, b), lambda builder, a, b: _if_less(builder, b, a, a, b))


@intrinsic
def like(_: Any, example: Any, number: Any) -> Any:
    """`number`, in every lane if `example` is a vector."""
    return _elementwise((example, number), lambda builder, example, number: number)


@intrinsic
def rotated(_: Any, value: Any, by: Any) -> Any:
    """Lane k moves to lane k + `by`, cyclically, for `by` in -1, 0, 1."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result = args[0]
        if value == LANES_KIND:
            for step in (-1, 1):
                turned = shuffled(builder, args[0], [(lane - step) % LANES for lane in range(LANES)])
                result = builder.select(builder.icmp_signed("==", args[1], args[1].type(step)), turned, result)
        return result

    return value(value, types.intp), generate


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The float64 sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if value != LANES_KIND:
            return args[0]
        wide = builder.fpext(args[0], ir.VectorType(ir.DoubleType(), LANES))
        for step in (8, 4, 2, 1):
            wide = builder.fadd(wide, shuffled(builder, wide, [lane ^ step for lane in range(LANES)]))
        return builder.extract_element(wide, INDEX(0))

    return types.float64(value), generate


@intrinsic
def gathered(_: Any, table: Any, index: Any) -> Any:
    """`table[index]` for each lane, where the indices are whole numbers held as floats."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = context.make_array(table)(context, builder, args[0])

        def entry(position: Any) -> Any:
            position = builder.fptosi(position, whole.nitems.type)
            if numba.config.BOUNDSCHECK:
                cgutils.do_boundscheck(context, builder, position, whole.nitems)
            return builder.load(builder.gep(whole.data, [position]))

        if index != LANES_KIND:
            return entry(args[1])
        result = _VECTOR(None)
        for lane in map(INDEX, range(LANES)):
            number = builder.fptrunc(entry(builder.extract_element(args[1], lane)), ir.FloatType())
            result = builder.insert_element(result, number, lane)
        return result

    return index(table, index), generate


def _bits(number: int) -> Any:
    return ir.Constant(ir.VectorType(INDEX, LANES), [number] * LANES)


@intrinsic
def two_to(_: Any, exponent: Any) -> Any:
    """2 to the power of each lane, for whole numbers from -126 to 127."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.add(builder.fptosi(args[0], _bits(0).type), _bits(127))
        return builder.bitcast(builder.shl(biased, _bits(23)), _VECTOR)

    return LANES_KIND(LANES_KIND), generate


@intrinsic
def exponent_of(_: Any, value: Any) -> Any:
    """The floor of the base-2 logarithm of each lane, for positive normal numbers."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        biased = builder.lshr(builder.bitcast(args[0], _bits(0).type), _bits(23))
        return builder.sitofp(builder.sub(biased, _bits(127)), _VECTOR)

    return LANES_KIND(LANES_KIND), generate


def by_width(on_lanes: Callable[..., Any], on_numbers: Callable[..., Any]) -> Callable[..., Any]:
    """A helper that is `on_lanes` when its first argument is a vector, and `on_numbers` when it is a number."""

    def helper(*args: Any) -> Any:
        raise TypeError("This can only be called from a kernel.")

    @overload(helper, strict=False, jit_options={"forceinline": True, "_nrt": False})  # type: ignore[untyped-decorator]
    def choose(*args: Any) -> Any:
        chosen = on_lanes if args[0] == LANES_KIND else on_numbers
        return lambda *args: chosen(*args)

    return helper


def _define_arithmetic(instruction: str, *operators: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _elementwise((a, b), lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))

    def implementation(a: Any, b: Any) -> Any:
        return (lambda a, b: apply(a, b)) if LANES_KIND in (a, b) else None

    for python_operator in operators:
        overload(python_operator, strict=False, jit_options={"forceinline": True})(implementation)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)
