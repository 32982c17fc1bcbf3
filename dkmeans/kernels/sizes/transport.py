"""The cheapest assignment that keeps every cluster's size within bounds, by successive shortest paths.

This is a transport problem, and the prices are its dual. Each row starts where its cost plus price is least, and stays
so. Dijkstra's algorithm finds the cheapest chains of moves from clusters with too many rows to those with too few.
Prices change until those chains cost nothing, and the moves are made.

The graph has a node for each cluster. The *arc* from one to another holds, in a heap, the rows that could make that
move, by what it adds to their cost. One more node, the *hub*, has the price 0 and is owed every row. Each cluster hands
it a *quota* within the bounds: the most if its price is positive, and the least if it is negative.

One search serves many chains if it spreads out from the hub. So searches first go backwards, from the hub and every
cluster that lacks rows, until none has too many. Then they go forwards, from the hub to those that still lack some.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.memory import pointer
from dkmeans.kernels.sizes.heaps import Nodes, empty_nodes, pop, push

_DIGIT = 2**12
"""More than a row can have choices. A move is one number, whose digits are its row, and the choices from and to."""
_TAIL, _HEAD = range(2)  # The ends of an arc. A search leaves a node by the arcs of which it is the one or the other.
_MOVES, _ARCS = range(2)  # How many of each are in use.
_SPREADINGS = 48
"""A chain of tied moves comes apart from its ends, by about one cluster each time."""


class Choices(NamedTuple):
    """Row by choice."""

    labels: NDArray[np.int32]  # -1 for none. No row has a centre twice.
    costs: NDArray[np.float64]
    flows: NDArray[np.int64]  # How many of the rows that this one stands for are there.


class Balance(NamedTuple):
    """For each cluster, and then the hub."""

    prices: NDArray[np.float64]
    quotas: NDArray[np.int64]
    excess: NDArray[np.int64]  # A cluster's rows less its quota; the sum of the quotas less all rows.
    least: int
    most: int


class _Graph(NamedTuple):
    moves: Nodes
    table: NDArray[np.int32]  # The arcs, hashed by their ends.
    ends: NDArray[np.int32]  # End by arc.
    nexts: NDArray[np.int32]  # End by arc: the next arc that shares that end.
    firsts: NDArray[np.int32]  # End by node.
    roots: NDArray[np.int32]  # Each arc's heap, whose root is a move that can still be made.
    rises: NDArray[np.float64]  # The key of that root.
    used: NDArray[np.int64]


class _Paths(NamedTuple):
    queue: Nodes
    distances: NDArray[np.float64]
    parents: NDArray[np.int64]  # -1 where a search began.
    moves: NDArray[np.int64]  # Between a node and its parent; -1 if one of them is the hub.
    found: NDArray[np.int64]  # The nodes that the search was for, nearest first.


def _room_for(rows: int, choices: int, k: int) -> tuple[int, int]:
    """The moves and arcs of a graph: those that there are at first, and half as many again."""
    moves = (3 * rows // 2 + 2 * k + 2) * choices
    return moves, min(moves, k * k)


def graph_bytes(rows: int, choices: int, k: int) -> int:
    moves, arcs = _room_for(rows, choices, k)
    return 24 * moves + 68 * arcs


def settle(choices: Choices, balance: Balance, spread: float) -> None:
    """Change the flows and prices in place until no excess is left, or none that the choices can carry away.

    Prices then move apart by up to `spread`, as far as no row moves with them, so that few rows are left on a tie.
    """
    k = len(balance.prices) - 1
    is_done = False
    while not is_done:
        moves, arcs = _room_for(int(np.count_nonzero(choices.flows)), choices.labels.shape[1], k)
        table, (ends, nexts) = np.full(2 << arcs.bit_length(), -1, np.int32), np.empty((2, 2, arcs), np.int32)
        firsts, used = np.full((2, k + 1), -1, np.int32), np.zeros(2, np.int64)
        graph = _Graph(empty_nodes(moves), table, ends, nexts, firsts, np.empty(arcs, np.int32), np.empty(arcs), used)
        paths = _Paths(empty_nodes(arcs + 3 * k + 1), np.empty(k + 1), *np.empty((3, k + 1), np.int64))
        is_done = _settle(choices, balance, graph, paths)
    prices, quotas = balance.prices, balance.quotas
    # With no room between the bounds any level will do, and the median keeps most prices small, and so precise.
    prices -= prices[k] if balance.least < balance.most else np.sort(prices[:k])[k // 2]
    # The signs that the quotas allow, which rounding may have lost.
    lowest, highest = np.where(quotas > balance.least, 0, -math.inf), np.where(quotas < balance.most, 0, math.inf)
    np.clip(prices, lowest, highest, out=prices)
    _spread(graph, prices, lowest, highest, spread, np.empty((2, k)))


@helper
def _arc(graph: _Graph, tail: int, head: int) -> Any:
    """Its number. It is made if it is new."""
    mask = len(graph.table) - 1
    slot = (tail * 1_000_003 + head) * 0x9E3779B1 >> 8 & mask
    while graph.table[slot] >= 0:
        arc = np.int64(graph.table[slot])
        if graph.ends[_TAIL, arc] == tail and graph.ends[_HEAD, arc] == head:
            return arc
        slot = slot + 1 & mask
    arc = graph.used[_ARCS]
    graph.table[slot], graph.used[_ARCS], graph.roots[arc] = arc, arc + 1, -1
    for end in range(2):
        node = tail if end == _TAIL else head
        graph.ends[end, arc], graph.nexts[end, arc], graph.firsts[end, node] = node, graph.firsts[end, node], arc
    return arc


@helper
def _update_arcs(choices: Choices, graph: _Graph, row: int, choice: int) -> None:
    """After a row has come to one of its choices, or has wholly left it."""
    labels, flows, moves = choices.labels, choices.flows, graph.moves
    for other in range(labels.shape[1]):
        if other != choice and labels[row, other] >= 0:
            arc = _arc(graph, np.int64(labels[row, choice]), np.int64(labels[row, other]))
            root = np.int64(graph.roots[arc])
            if flows[row, choice]:
                rise, move = choices.costs[row, other] - choices.costs[row, choice], (row * _DIGIT + choice) * _DIGIT
                root = push(moves, root, graph.used[_MOVES], rise, move + other)
                graph.used[_MOVES] += 1
            else:
                while root >= 0 and not flows[moves.values[root] // _DIGIT**2, moves.values[root] // _DIGIT % _DIGIT]:
                    root = pop(moves, root)
            graph.roots[arc], graph.rises[arc] = root, moves.keys[root] if root >= 0 else math.inf


@helper
def _supply(balance: Balance, node: int, end: int) -> Any:
    """Positive where a search from this `end` of the arcs begins, and negative at the nodes that it is for."""
    if end == _TAIL:
        return balance.excess[node]
    return 2**62 if node == len(balance.excess) - 1 else -balance.excess[node]


@helper
def _hub_room(balance: Balance, cluster: int, is_to_hub: bool) -> Any:
    return balance.most - balance.quotas[cluster] if is_to_hub else balance.quotas[cluster] - balance.least


@helper
def _search(balance: Balance, graph: _Graph, paths: _Paths, end: int) -> Any:
    """Find the shortest paths, and change the prices so that they cost nothing. Returns how many it has `found`."""
    prices, distances, queue, hub = (
        pointer(balance.prices, 0),
        pointer(paths.distances, 0),
        paths.queue,
        len(paths.found) - 1,
    )
    others, nexts = pointer(graph.ends, (1 - end) * len(graph.roots)), pointer(graph.nexts, end * len(graph.roots))
    root, queued, wanted, sign = np.int64(-1), 0, 0, 1.0 if end == _TAIL else -1.0
    for node in range(hub + 1):
        distances[node], paths.parents[node], wanted = math.inf, -1, wanted + (_supply(balance, node, end) < 0)
        if _supply(balance, node, end) > 0:
            distances[node], root, queued = 0, push(queue, root, queued, 0.0, node), queued + 1
    count, settled, distance, median = 0, 0, 0.0, 0.0
    while root >= 0 and count < wanted:
        node, key, root = int(queue.values[root]), float(queue.keys[root]), pop(queue, root)
        if key > distances[node]:
            continue
        distance, settled, median = key, settled + 1, key if 2 * settled <= hub else median
        paths.found[count], count = node, count + (_supply(balance, node, end) < 0)
        # The hub has a way to every cluster. A cluster has its arcs and then, as the arc -1, the hub.
        step = hub - 1 if node == hub else np.int64(graph.firsts[end, node])
        while True:
            if node == hub:
                other, rise = step, 0.0 if _hub_room(balance, step, end == _HEAD) else math.inf
            elif step < 0:
                other, rise = hub, 0.0 if _hub_room(balance, node, end == _TAIL) else math.inf
            else:
                other, rise = np.int64(others[step]), pointer(graph.rises, 0)[step]
            further = distance + max(0.0, rise + sign * (prices[other] - prices[node]))
            if further < distances[other]:
                distances[other], paths.parents[other] = further, node
                paths.moves[other] = -1 if hub in (node, other) else graph.moves.values[graph.roots[step]]
                root, queued = push(queue, root, queued, further, other), queued + 1
            if step < (node == hub):
                break
            step = step - 1 if node == hub else np.int64(nexts[step])
    # Only differences count. Most prices are kept about where they are, or a far cluster's would drown their digits.
    level = median if 2 * settled > hub else distance
    for node in range(hub + 1):
        prices[node] += sign * (level - min(distance, distances[node]))
    return count


@helper
def _send(choices: Choices, balance: Balance, graph: _Graph, paths: _Paths, found: int, end: int) -> Any:
    """Move as many rows as the path to a node that was `found` can still carry. Returns how many."""
    hub, flows, amount = len(balance.prices) - 1, choices.flows, -_supply(balance, found, end)
    for is_moving in range(2):
        node = found
        while paths.parents[node] >= 0 and amount > 0:
            parent, move = int(paths.parents[node]), paths.moves[node]
            row, old, new = move // _DIGIT**2, move // _DIGIT % _DIGIT, move % _DIGIT
            cluster, is_to_hub = min(node, parent), (node == hub) == (end == _TAIL)
            if not is_moving:
                amount = min(amount, _hub_room(balance, cluster, is_to_hub) if move < 0 else flows[row, old])
            elif move < 0:
                balance.quotas[cluster] += amount if is_to_hub else -amount
            else:
                flows[row, old] -= amount
                flows[row, new] += amount
                for choice in (old, new):
                    if flows[row, choice] == (amount if choice == new else 0):
                        _update_arcs(choices, graph, row, choice)
            node = parent
        amount = amount if is_moving else max(0, min(amount, _supply(balance, node, end)))
    balance.excess[node] -= amount if end == _TAIL else -amount
    balance.excess[found] += amount if end == _TAIL else -amount
    return amount


@kernel
def _settle(choices: Choices, balance: Balance, graph: _Graph, paths: _Paths) -> bool:
    """False if the graph has filled up with moves that are gone, and must be made anew."""
    rows, width = choices.labels.shape
    for row in range(rows):
        for choice in range(width):
            if choices.flows[row, choice]:
                _update_arcs(choices, graph, row, choice)
    for end in range(_HEAD, _TAIL - 1, -1):
        sent = 1
        while sent:
            count, sent = _search(balance, graph, paths, end), 0
            for at in range(count):
                if graph.used[_MOVES] + len(paths.found) * width > len(graph.moves.keys):
                    return False
                sent += _send(choices, balance, graph, paths, paths.found[at], end)
    return True


@kernel
def _spread(graph: _Graph, prices: Any, lowest: Any, highest: Any, spread: float, slack: Any) -> None:
    """Move each price a third of the way to where a row would leave its cluster, less that to where one would join."""
    count, step = 0, spread / _SPREADINGS
    for arc in range(graph.used[_ARCS]):  # The others stay clear of a tie. Their room in `roots` serves as a list.
        free = graph.rises[arc] + (prices[graph.ends[_HEAD, arc]] - prices[graph.ends[_TAIL, arc]])
        graph.roots[count], count = arc, count + (free < spread)
    for _ in range(_SPREADINGS):
        for j in range(slack.shape[1]):
            slack[_TAIL, j] = slack[_HEAD, j] = step
        for at in range(count):
            tail, head = graph.ends[_TAIL, graph.roots[at]], graph.ends[_HEAD, graph.roots[at]]
            free = max(0.0, graph.rises[graph.roots[at]] + (prices[head] - prices[tail]))
            slack[_TAIL, tail], slack[_HEAD, head] = min(slack[_TAIL, tail], free), min(slack[_HEAD, head], free)
        for j in range(slack.shape[1]):
            prices[j] = min(highest[j], max(lowest[j], prices[j] + (slack[_TAIL, j] - slack[_HEAD, j]) / 3))
