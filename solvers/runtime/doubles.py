"""Vectors of eight float64 numbers, for a matrix product that keeps its sums in registers.

LLVM splits them to fit the processor.
"""

from typing import Any

from llvmlite import ir
from numba import types

from solvers.runtime.vectors import NO_NAN, VectorKind, filled, intrinsic, load_and_store

DOUBLES = 8
_doubles = VectorKind("doubles", ir.DoubleType(), DOUBLES)
_VECTOR = _doubles.vector
load, store = load_and_store(_doubles, alignment=8)


@intrinsic
def repeated(_: Any, number: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return filled(builder, _VECTOR, args[0])

    return _doubles(types.float64), generate


@intrinsic
def accumulated(_: Any, as_costs: Any, total: Any, a: Any, b: Any) -> Any:
    """`min(total, a + b)` if `as_costs`, and otherwise `total + a * b`. A constant `as_costs` leaves just the one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        as_costs, total, a, b = args
        cost = builder.fadd(a, b)
        lowest = builder.select(builder.fcmp_ordered("<", total, cost, flags=NO_NAN), total, cost, flags=NO_NAN)
        mass = builder.fadd(total, builder.fmul(a, b, flags=("contract",)), flags=("contract",))
        return builder.select(as_costs, lowest, mass)

    return _doubles(types.boolean, _doubles, _doubles, _doubles), generate
