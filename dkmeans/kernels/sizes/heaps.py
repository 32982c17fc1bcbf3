"""Pairing heaps, any number of them, whose nodes share three arrays. A heap is known by its root, and -1 is empty."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import helper


class Nodes(NamedTuple):
    keys: NDArray[np.float64]
    values: NDArray[np.int64]
    children: NDArray[np.int32]  # The first.
    siblings: NDArray[np.int32]  # The next.


def empty_nodes(count: int) -> Nodes:
    return Nodes(np.empty(count), np.empty(count, np.int64), *np.empty((2, count), np.int32))


@helper
def _meld(nodes: Nodes, a: int, b: int) -> Any:
    if a < 0 or b < 0:
        return max(a, b)
    root, child = (b, a) if nodes.keys[b] < nodes.keys[a] else (a, b)
    nodes.siblings[child], nodes.children[root] = nodes.children[root], child
    return root


@helper
def push(nodes: Nodes, root: int, node: int, key: float, value: int) -> Any:
    """Put an unused `node` in a heap. Returns the root."""
    nodes.keys[node], nodes.values[node], nodes.children[node] = key, value, -1
    return _meld(nodes, np.int64(root), np.int64(node))


@helper
def pop(nodes: Nodes, root: int) -> Any:
    """Take the root off a heap. Returns the next root."""
    child, pairs = np.int64(nodes.children[root]), np.int64(-1)
    while child >= 0:  # Meld the children two by two, and then all the pairs, from the last to the first.
        other = np.int64(nodes.siblings[child])
        after = np.int64(nodes.siblings[other] if other >= 0 else -1)
        pair = _meld(nodes, child, other)
        nodes.siblings[pair], pairs, child = pairs, pair, after
    result = np.int64(-1)
    while pairs >= 0:
        after = np.int64(nodes.siblings[pairs])
        result, pairs = _meld(nodes, result, pairs), after
    return result
