"""The cheapest assignment that keeps every cluster's size within bounds, by successive shortest paths.

This is a transport problem, and the prices are its dual. Each row starts where its cost plus price is least, and stays
so. While a cluster has too many rows, Dijkstra's algorithm finds the cheapest chain of moves from it to one with too
few. Prices rise until that chain costs nothing, and the moves are made.

The graph has a node for each cluster. The *arc* from one to another holds, in a heap, the rows that could make that
move, by what it adds to their cost. One more node, the *hub*, has the price 0 and is owed every row. Each cluster hands
it a *quota* within the bounds: the most if its price is positive, and the least if it is negative.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.sizes.heaps import Nodes, empty_nodes, pop, push

_DIGIT = 2**12
"""More than a row can have choices."""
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
    moves: Nodes  # A move's value is its row and two choices, as the digits of one number.
    table: NDArray[np.int32]  # The arcs, hashed by their ends.
    tails: NDArray[np.int32]
    heads: NDArray[np.int32]
    roots: NDArray[np.int32]  # Each arc's heap, whose root is a move that can still be made.
    rises: NDArray[np.float64]  # The key of that root.
    nexts: NDArray[np.int32]  # The next arc from the same cluster.
    firsts: NDArray[np.int32]
    used: NDArray[np.int64]


class _Paths(NamedTuple):
    queue: Nodes
    distances: NDArray[np.float64]  # Infinite, between searches.
    parents: NDArray[np.int64]
    moves: NDArray[np.int64]  # By which a node is reached from its parent; -1 if one of them is the hub.
    reached: NDArray[np.int64]


def _room_for(rows: int, choices: int, k: int) -> tuple[int, int]:
    """The moves and arcs of a graph: those that there are at first, and half as many again."""
    moves = (3 * rows // 2 + 2 * k + 2) * choices
    return moves, min(moves, k * k)


def graph_bytes(rows: int, choices: int, k: int) -> int:
    moves, arcs = _room_for(rows, choices, k)
    return 24 * moves + 64 * arcs


def settle(choices: Choices, balance: Balance, spread: float) -> None:
    """Change the flows and prices in place until no excess is left, or none that the choices can carry away.

    Prices then move apart by up to `spread`, as far as no row moves with them, so that few rows are left on a tie.
    """
    k = len(balance.prices) - 1
    moves, arcs = _room_for(len(choices.labels), choices.labels.shape[1], k)
    table, (tails, heads, roots, nexts) = np.empty(2 << arcs.bit_length(), np.int32), np.empty((4, arcs), np.int32)
    firsts, used = np.empty(k + 1, np.int32), np.empty(2, np.int64)
    graph = _Graph(empty_nodes(moves), table, tails, heads, roots, np.empty(arcs), nexts, firsts, used)
    paths = _Paths(empty_nodes(arcs + 2 * k + 1), np.full(k + 1, math.inf), *np.empty((3, k + 1), np.int64))
    is_done = False
    while not is_done:
        table[:], firsts[:], used[:] = -1, -1, 0
        is_done = _settle(choices, balance, graph, paths)
    prices, quotas = balance.prices, balance.quotas
    prices -= prices[k] if balance.least < balance.most else 0  # With no room between the bounds, any level will do.
    # The signs that the quotas allow, which rounding may have lost.
    lowest, highest = np.where(quotas > balance.least, 0, -math.inf), np.where(quotas < balance.most, 0, math.inf)
    np.clip(prices, lowest, highest, out=prices)
    if spread:
        _spread(graph, prices, lowest, highest, spread, np.empty((2, k)))


@helper
def _arc(graph: _Graph, tail: int, head: int) -> Any:
    """Its number. It is made if it is new."""
    mask = len(graph.table) - 1
    slot = (tail * 1_000_003 + head) * 0x9E3779B1 >> 8 & mask
    while graph.table[slot] >= 0:
        arc = np.int64(graph.table[slot])
        if graph.tails[arc] == tail and graph.heads[arc] == head:
            return arc
        slot = slot + 1 & mask
    arc = graph.used[_ARCS]
    graph.table[slot], graph.used[_ARCS] = arc, arc + 1
    graph.tails[arc], graph.heads[arc], graph.roots[arc] = tail, head, -1
    graph.nexts[arc], graph.firsts[tail] = graph.firsts[tail], arc
    return arc


@helper
def _update_arcs(choices: Choices, graph: _Graph, row: int, choice: int) -> None:
    """After a row has come to one of its choices, or has wholly left it."""
    labels, flows, moves = choices.labels, choices.flows, graph.moves
    for other in range(choices.labels.shape[1]):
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
def _search(balance: Balance, graph: _Graph, paths: _Paths, source: int, wanted: int) -> Any:
    """Find shortest paths to `wanted` nodes that lack rows, and raise the prices that make those paths free.

    Returns how many nodes it has listed as `reached`.
    """
    prices, quotas, distances, queue, hub = (
        balance.prices,
        balance.quotas,
        paths.distances,
        paths.queue,
        len(balance.prices) - 1,
    )
    root, queued, count, distance, bound = push(queue, -1, 0, 0.0, source), 1, 1, 0.0, math.inf
    distances[source], paths.reached[0], paths.parents[source] = 0, source, -1
    settled, median = 0, 0.0
    while root >= 0 and wanted:
        node, key, root = int(queue.values[root]), float(queue.keys[root]), pop(queue, root)
        if key > distances[node]:
            continue
        distance, wanted = key, wanted - (balance.excess[node] < 0)
        settled, median = settled + 1, key if 2 * settled <= hub else median
        # The hub can give a row back to any cluster. A cluster has its arcs and then, as the arc -1, the hub.
        step = hub - 1 if node == hub else np.int64(graph.firsts[node])
        while wanted:
            if node == hub:
                head, rise = step, 0.0 if quotas[step] > balance.least else math.inf
            elif step < 0:
                head, rise = hub, 0.0 if quotas[node] < balance.most else math.inf
            else:
                head, rise = np.int64(graph.heads[step]), graph.rises[step]
            further = distance + max(0.0, rise + (prices[head] - prices[node]))
            if further < distances[head] and further < bound:
                paths.reached[min(count, hub)] = head if distances[head] == math.inf else paths.reached[min(count, hub)]
                count += distances[head] == math.inf
                distances[head], paths.parents[head] = further, node
                paths.moves[head] = -1 if hub in (node, head) else graph.moves.values[graph.roots[step]]
                root, queued = push(queue, root, queued, further, head), queued + 1
                bound = further if wanted == 1 and balance.excess[head] < 0 else bound
            if step < (node == hub):
                break
            step = step - 1 if node == hub else np.int64(graph.nexts[step])
    # Only differences count. Most prices are kept where they are, since a far cluster's would drown their digits.
    level = median if 2 * settled > hub else distance
    for other in range(hub + 1 if level < distance else 0):
        prices[other] -= distance - level if distances[other] == math.inf else 0.0
    for at in range(count):
        node = paths.reached[at]
        prices[node] += level - min(distance, distances[node])
        # Only a node that is no farther than the last one found has a shortest path.
        paths.reached[at], distances[node] = node if distances[node] <= distance else source, math.inf
    return count


@helper
def _send(choices: Choices, balance: Balance, graph: _Graph, paths: _Paths, source: int, sink: int) -> Any:
    """Move as many rows as the path to `sink` can carry. Returns how many."""
    hub, flows, quotas = len(balance.prices) - 1, choices.flows, balance.quotas
    amount = min(balance.excess[source], -balance.excess[sink])
    for is_moving in range(2):
        head = sink
        while head != source and amount > 0:
            tail, move = int(paths.parents[head]), paths.moves[head]
            row, old, new = move // _DIGIT**2, move // _DIGIT % _DIGIT, move % _DIGIT
            if not is_moving:
                room = balance.most - quotas[tail] if head == hub else quotas[head] - balance.least
                amount = min(amount, room if move < 0 else flows[row, old])
            elif move < 0:
                quotas[tail if head == hub else head] += amount if head == hub else -amount
            else:
                flows[row, old] -= amount
                flows[row, new] += amount
                for choice in (old, new):
                    if flows[row, choice] == (amount if choice == new else 0):
                        _update_arcs(choices, graph, row, choice)
            head = tail
    amount = max(amount, 0)
    balance.excess[source] -= amount
    balance.excess[sink] += amount
    return amount


@kernel
def _settle(choices: Choices, balance: Balance, graph: _Graph, paths: _Paths) -> bool:
    """False if the graph has filled up with moves that are gone, and must be made anew."""
    excess, hub = balance.excess, len(balance.prices) - 1
    for row in range(len(choices.labels)):
        for choice in range(choices.labels.shape[1]):
            if choices.flows[row, choice]:
                _update_arcs(choices, graph, row, choice)
    for source in range(hub + 1):
        sent = 1
        while excess[source] > 0 and sent:
            # Paths from the hub part at once, so that one search serves every cluster that lacks rows.
            wanted = 1
            for node in range(hub if source == hub else 0):
                wanted += excess[node] < 0
            count, sent = _search(balance, graph, paths, source, max(1, wanted - 1)), 0
            for at in range(count):
                if excess[paths.reached[at]] < 0:
                    if graph.used[_MOVES] + hub * choices.labels.shape[1] > len(graph.moves.keys):
                        return False
                    sent += _send(choices, balance, graph, paths, source, np.int64(paths.reached[at]))
    return True


@kernel
def _spread(graph: _Graph, prices: Any, lowest: Any, highest: Any, spread: float, slack: Any) -> None:
    """Move each price a third of the way to where a row would leave its cluster, less that to where one would join."""
    for _ in range(_SPREADINGS):
        for j in range(slack.shape[1]):
            slack[0, j] = slack[1, j] = spread / _SPREADINGS
        for arc in range(graph.used[_ARCS]):
            tail, head = graph.tails[arc], graph.heads[arc]
            free = max(0.0, graph.rises[arc] + (prices[head] - prices[tail]))
            slack[0, tail], slack[1, head] = min(slack[0, tail], free), min(slack[1, head], free)
        for j in range(slack.shape[1]):
            prices[j] = min(highest[j], max(lowest[j], prices[j] + (slack[0, j] - slack[1, j]) / 3))
