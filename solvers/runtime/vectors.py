"""What the vector types share. Numba has none, so they are added through its interface for extensions."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as numba_intrinsic
from numba.extending import models, register_model

INDEX = ir.IntType(32)
# No NaN ever reaches a minimum, and saying so lets LLVM vectorise a running one. Infinities keep their meaning.
NO_NAN = ("nnan", "nsz")

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = numba_intrinsic


class VectorKind(types.Type):  # type: ignore[misc]
    """The Numba type of values that LLVM holds as a vector of `count` elements."""

    def __init__(self, name: str, element: Any, count: int) -> None:
        self.vector = ir.VectorType(element, count)
        super().__init__(name)


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorKind) -> None:
        super().__init__(manager, kind, kind.vector)


register_model(VectorKind)(_VectorModel)


def picked(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    """The entries that `order` names, of the two vectors laid end to end."""
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INDEX, len(order)), order))


def shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    return picked(builder, vector, vector, order)


def filled(builder: Any, vector_type: Any, number: Any) -> Any:
    """A vector with `number` in every place."""
    return shuffled(builder, builder.insert_element(vector_type(None), number, INDEX(0)), [0] * vector_type.count)


def address(context: Any, builder: Any, array_type: Any, array: Any, position: Any, vector_type: Any) -> Any:
    """A pointer to the vector that starts at an array's entry."""
    whole = context.make_array(array_type)(context, builder, array)
    if numba.config.BOUNDSCHECK:
        for index in (position, builder.add(position, position.type(vector_type.count - 1))):
            cgutils.do_boundscheck(context, builder, index, whole.nitems)
    return builder.bitcast(builder.gep(whole.data, [position]), vector_type.as_pointer())


def load_and_store(kind: VectorKind, alignment: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """`load(array, position)` and `store(array, position, vector)`, for vectors that start at any entry."""

    @intrinsic
    def load(_: Any, array: Any, position: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(address(context, builder, array, args[0], args[1], kind.vector), align=alignment)

        return kind(array, types.intp), generate

    @intrinsic
    def store(_: Any, array: Any, position: Any, vector: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
            builder.store(args[2], address(context, builder, array, args[0], args[1], kind.vector), align=alignment)

        return types.none(array, types.intp, kind), generate

    return load, store
