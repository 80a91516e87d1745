"""Single machine instructions that Numba does not offer."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from solvers.runtime.vectors import INDEX, intrinsic


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Starts loading an entry into the cache. The position may lie outside the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        pointer = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [pointer.type, INDEX, INDEX, INDEX])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        for_reading, into_all_levels, of_data = INDEX(0), INDEX(3), INDEX(1)
        builder.call(function, [pointer, for_reading, into_all_levels, of_data])

    return types.none(array, types.intp), generate


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set. There must be one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), generate
