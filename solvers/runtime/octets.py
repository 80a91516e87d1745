"""Vectors of 8 float32 numbers, and the turn between them and the 16 lanes of `solvers.runtime.lanes`.

An octet holds 8 labels of one site, where lanes hold one label of 16 sites. Octets suit work that scatters each site to
places of its own. All positions here count float32 numbers from the start of an array.
"""

from typing import Any

from llvmlite import ir
from numba import types

from solvers.runtime.lanes import LANES, LANES_KIND
from solvers.runtime.vectors import INDEX, VectorKind, address, filled, intrinsic, load_and_store, picked

OCTET = 8
_octet = VectorKind("octet", ir.FloatType(), OCTET)
_OCTET_VECTOR, _LANE_VECTOR = _octet.vector, LANES_KIND.vector
load_octet, store_octet = load_and_store(_octet, alignment=4)


@intrinsic
def zero_octet(_: Any) -> Any:
    return _octet(), lambda context, builder, signature, args: _OCTET_VECTOR([0.0] * OCTET)


@intrinsic
def plus_times(_: Any, base: Any, factor: Any, octet: Any) -> Any:
    """base + factor · octet, for a number `factor`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        product = builder.fmul(filled(builder, _OCTET_VECTOR, args[1]), args[2], flags=("contract",))
        return builder.fadd(args[0], product, flags=("contract",))

    return _octet(_octet, types.float32, _octet), generate


@intrinsic
def stream_lanes(_: Any, array: Any, position: Any, value: Any) -> Any:
    """Stores a vector of lanes past the cache, which spares reading its place first. That must start a cache line.

    Other threads see it once this one has taken a lock, as every kernel does for the GIL when it returns.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        store = builder.store(args[2], address(context, builder, array, args[0], args[1], _LANE_VECTOR), align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([INDEX(1)]))

    return types.none(array, types.intp, value), generate


# Both turns transpose 128 numbers in 8 vectors. Interleaving the first 64 with the last 64 rotates the 7 bits of each
# number's position by one, so three such rounds move the label's 3 bits past the site's 4.
_ROUNDS = 3


@intrinsic
def lanes_to_octets(_: Any, source: Any, position: Any, stride: Any, rows: Any, target: Any) -> Any:
    """Reads `rows` vectors of lanes, at most 8 and `stride` apart, and writes 16 octets to the start of `target`.

    The octets' spare entries repeat the last row.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vectors, place, integer = [], args[1], args[1].type
        for row in range(OCTET):
            vectors.append(builder.load(address(context, builder, source, args[0], place, _LANE_VECTOR), align=4))
            has_more = builder.icmp_signed("<", integer(row + 1), args[3])
            place = builder.select(has_more, builder.add(place, args[2]), place)
        interleaved = [index // 2 + LANES * (index % 2) for index in range(2 * LANES)]
        for _ in range(_ROUNDS):
            pairs = zip(vectors[: OCTET // 2], vectors[OCTET // 2 :], strict=True)
            orders = interleaved[:LANES], interleaved[LANES:]
            vectors = [picked(builder, first, second, order) for first, second in pairs for order in orders]
        for row, vector in enumerate(vectors):
            pointer = address(context, builder, target, args[4], integer(row * LANES), _LANE_VECTOR)
            builder.store(vector, pointer, align=4)

    return types.none(source, types.intp, types.intp, types.intp, target), generate


@intrinsic
def octets_to_lanes(_: Any, source: Any, position: Any, stride: Any, target: Any) -> Any:
    """Reads 16 octets that are `stride` apart, and writes 8 vectors of lanes to the start of `target`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        octets, integer = [], args[1].type
        for site in range(LANES):
            place = builder.add(args[1], builder.mul(args[2], integer(site)))
            octets.append(builder.load(address(context, builder, source, args[0], place, _OCTET_VECTOR), align=4))
        pairs = zip(octets[::2], octets[1::2], strict=True)
        vectors = [picked(builder, first, second, list(range(LANES))) for first, second in pairs]
        evens, odds = list(range(0, 2 * LANES, 2)), list(range(1, 2 * LANES, 2))
        for _ in range(_ROUNDS):
            neighbours = list(zip(vectors[::2], vectors[1::2], strict=True))
            vectors = [picked(builder, first, second, order) for order in (evens, odds) for first, second in neighbours]
        for row, vector in enumerate(vectors):
            pointer = address(context, builder, target, args[3], integer(row * LANES), _LANE_VECTOR)
            builder.store(vector, pointer, align=4)

    return types.none(source, types.intp, types.intp, target), generate
