"""Vectors of eight float64 numbers, for a matrix product that keeps its sums in registers.

LLVM splits them to fit the processor.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from solvers.runtime.lanes import intrinsic

DOUBLES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), DOUBLES)
_INDEX = ir.IntType(32)
_NO_NAN = ("nnan", "nsz")


class _Doubles(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("doubles")


class _DoublesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


register_model(_Doubles)(_DoublesModel)
_doubles = _Doubles()


def _address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    whole = context.make_array(array_type)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        for index in (start, builder.add(start, start.type(DOUBLES - 1))):
            cgutils.do_boundscheck(context, builder, index, whole.nitems)
    return builder.bitcast(builder.gep(whole.data, [start]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=8)

    return _doubles(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, start: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=8)
        return context.get_dummy_value()

    return types.none(array, types.intp, _doubles), generate


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, DOUBLES)([0] * DOUBLES))

    return _doubles(types.float64), generate


@intrinsic
def accumulated(_: Any, as_costs: Any, total: Any, a: Any, b: Any) -> Any:
    """`min(total, a + b)` if `as_costs`, and otherwise `total + a * b`. A constant `as_costs` leaves just the one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        as_costs, total, a, b = args
        cost = builder.fadd(a, b)
        lowest = builder.select(builder.fcmp_ordered("<", total, cost, flags=_NO_NAN), total, cost, flags=_NO_NAN)
        mass = builder.fadd(total, builder.fmul(a, b, flags=("contract",)), flags=("contract",))
        return builder.select(as_costs, lowest, mass)

    return _doubles(types.boolean, _doubles, _doubles, _doubles), generate
