"""Pairing heaps, any number of them, whose nodes share one array. A heap is known by its root, and -1 is empty."""

from typing import Any, TypeAlias

import numpy as np

from dkmeans.kernels.jit import helper

NODE = np.dtype([("key", "f8"), ("value", "i8"), ("child", "i4"), ("sibling", "i4")], align=True)
"""A node knows its first child, and its next sibling."""
Nodes: TypeAlias = Any


@helper
def _meld(nodes: Nodes, a: int, b: int) -> Any:
    if a < 0 or b < 0:
        return max(a, b)
    root, child = (b, a) if nodes[b].key < nodes[a].key else (a, b)
    nodes[child].sibling, nodes[root].child = nodes[root].child, child
    return root


@helper
def push(nodes: Nodes, root: int, node: int, key: float, value: int) -> Any:
    """Put an unused `node` in a heap. Returns the root."""
    nodes[node].key, nodes[node].value, nodes[node].child = key, value, -1
    return _meld(nodes, np.int64(root), np.int64(node))


@helper
def pop(nodes: Nodes, root: int) -> Any:
    """Take the root off a heap. Returns the next root."""
    child, pairs = np.int64(nodes[root].child), np.int64(-1)
    while child >= 0:  # Meld the children two by two, and then all the pairs, from the last to the first.
        other = np.int64(nodes[child].sibling)
        after = np.int64(nodes[other].sibling if other >= 0 else -1)
        pair = _meld(nodes, child, other)
        nodes[pair].sibling, pairs, child = pairs, pair, after
    result = np.int64(-1)
    while pairs >= 0:
        after = np.int64(nodes[pairs].sibling)
        result, pairs = _meld(nodes, result, pairs), after
    return result
