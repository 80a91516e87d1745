"""A priority queue over a fixed set of items whose keys change."""

from typing import NamedTuple

import numpy as np

from solvers.runtime.jit import F64, inline
from solvers.runtime.lanes import lower, span

_FAN = 8


class Tournament(NamedTuple):
    """A tree in which each node holds the lowest of its eight children, which share a cache line.

    Items that are close in number share their paths, so unlike in a heap most updates stay in cache and end early.
    Node 1 is the root, and the children of node k start at 8k. An item that is out of the queue has an infinite key.
    """

    keys: F64
    first_leaf: int


def tournament(items: int) -> Tournament:
    """With every item out."""
    width = _FAN ** max(1, -(-(items - 1).bit_length() // 3))
    spare = np.empty(width + items + 2 * _FAN)
    keys = spare[-spare.ctypes.data % 64 // 8 :]
    # Only the nodes above the items are ever read, so the pages of the others stay untouched.
    queue = Tournament(keys, width)
    while width:
        items = -(-items // _FAN)
        keys[width : width + _FAN * items] = np.inf
        width //= _FAN
    return queue


@inline
def lowest_key(queue: Tournament) -> float:
    return float(queue.keys[1])


@inline
def winner(queue: Tournament) -> int:
    """The item with the lowest key, the first among equals."""
    node = 1
    while node < queue.first_leaf:
        children, first = span(queue.keys, _FAN * node, _FAN), 0
        for child in range(_FAN - 1, -1, -1):
            first = child if children[child] == queue.keys[1] else first
        node = _FAN * node + first
    return node - queue.first_leaf


@inline
def set_key(queue: Tournament, item: int, key: float) -> None:
    node = np.uint64(queue.first_leaf + item)
    while queue.keys[node] != key:
        queue.keys[node] = key
        if node == 1:
            break
        node >>= np.uint64(3)
        children = span(queue.keys, _FAN * np.int64(node), _FAN)
        for child in range(_FAN):
            key = lower(key, children[child])
