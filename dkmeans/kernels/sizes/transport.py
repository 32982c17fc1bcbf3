"""The cheapest assignment that keeps every cluster's size within bounds, by successive shortest paths.

This is a transport problem, and the prices are its dual. Dijkstra's algorithm finds the cheapest chains of moves from
clusters with too many rows to those with too few. Prices change until those chains cost nothing, and the moves are
made. The assignment is the cheapest when no excess is left, and every row is where its cost plus price is least.

Rows may start elsewhere, as they do when the centres have moved under an assignment. They can then be let go a few
at a time. Where only a price was out of date, the first to go are sent back, which corrects it for all the others.

The graph has a node for each cluster. The *arc* from one to another holds, in a heap, the rows that could make that
move, by what it adds to their cost. One more node, the *hub*, is owed every row. Each cluster hands it a *quota*
within the bounds: the most if its price is above the hub's, and the least if it is below.

One search serves many chains. It goes backwards, from the hub and every cluster that lacks rows, or forwards, from
every node that has too many. The directions alternate: a search leaves large trees of free moves, and another in the
same direction would send each whole tree to one cluster, which has room for few of its rows.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import Repeated, helper, kernel
from dkmeans.kernels.simd.lanes import bits, lane_numbers, least, lowest_bit, where
from dkmeans.kernels.simd.memory import load_first, pointer
from dkmeans.kernels.simd.segments import gather
from dkmeans.kernels.sizes.heaps import NODE, Nodes, pop, push
from dkmeans.kernels.space import DOUBLES

_DIGIT = 2**12
"""More than a row can have choices. A move is one number, whose digits are its row, and the choices from and to."""
_TAIL, _HEAD = range(2)  # The ends of an arc. A search leaves a node by the arcs of which it is the one or the other.
_MOVES, _ARCS = range(2)  # How many of each are in use.
TIED = 2.0**-46
"""Of the terms in a comparison of costs plus prices: what rounding may have put between them."""
_USUAL_GRAPHS, _MOST_GRAPHS = 3, 12
"""Rounding among huge prices could call for any number."""
_SPREADINGS = 48
"""A chain of tied moves comes apart from its ends, by about one cluster each time."""


class Choices(NamedTuple):
    """The first three are row by choice."""

    labels: NDArray[np.int32]
    costs: NDArray[np.float64]  # Infinite for none. No row has a centre twice.
    flows: NDArray[np.int32]  # How many of the rows that this one stands for are there.
    assigned: NDArray[np.int32]  # Each row's label; one of them, if it is divided.
    counts: NDArray[np.int64]  # The sum of its flows.


class Balance(NamedTuple):
    """For each cluster, and then the hub."""

    prices: NDArray[np.float64]
    quotas: NDArray[np.int64]
    excess: NDArray[np.int64]  # A cluster's rows less its quota; the sum of the quotas less all rows.
    least: int
    most: int


class Tactics(NamedTuple):
    reaches: tuple[float, ...] = (math.inf,)
    """A graph holds only the moves that lose less than such a share of their two costs. The next is tried if one is
    too short for the excess, or if prices keep overshooting the moves that are left out."""
    is_gradual: bool = False
    """Rows that start in a dear place go a few at a time, and not all at once."""
    tolerated: float = math.inf
    """The result is checked on a new graph, until no more than this many moves are made on one."""
    spread: float = 0
    """Prices then move apart by up to this, as far as no row moves with them, so that few rows are left on a tie."""


class _Graph(NamedTuple):
    moves: Nodes
    table: NDArray[np.int32]  # The arcs, hashed by their ends.
    ends: NDArray[np.int32]  # End by arc.
    nexts: NDArray[np.int32]  # End by arc: the next arc that shares that end.
    firsts: NDArray[np.int32]  # End by node.
    roots: NDArray[np.int32]  # Each arc's heap, where moves that are gone stay until they reach the root.
    rises: NDArray[np.float64]  # The key of that root.
    used: NDArray[np.int64]
    reach: float
    spread: float  # Moves that lose less than this are held too.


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


def settle(choices: Choices, balance: Balance, tactics: Tactics) -> tuple[bool, bool]:
    """Change the assignment and prices in place until no excess is left, or none that the choices can carry away.

    Says whether any move was made, and whether the last graph showed that none is needed.
    """
    k, reaches, has_moved = len(balance.prices) - 1, list(tactics.reaches), False
    prices, quotas = balance.prices, balance.quotas
    for graphs in range(1, _MOST_GRAPHS + 1):
        moves, arcs = _room_for(int(np.count_nonzero(choices.flows)), choices.labels.shape[1], k)
        table, (ends, nexts) = np.full(2 << arcs.bit_length(), -1, np.int32), np.empty((2, 2, arcs), np.int32)
        firsts, used = np.full((2, k + 1), -1, np.int32), np.zeros(2, np.int64)
        arrays = np.empty(moves, NODE), table, ends, nexts, firsts, np.empty(arcs, np.int32), np.empty(arcs), used
        graph = _Graph(*arrays, float(reaches[0]), float(tactics.spread))
        paths = _Paths(np.empty(arcs + 3 * k + 1, NODE), np.empty(k + 1), *np.empty((3, k + 1), np.int64))
        moved, is_full = _repeated_settle(choices, balance, graph, paths, tactics.is_gradual)
        has_moved |= moved > 0
        prices -= np.sort(prices[:k])[k // 2]  # Only differences count, and so most prices are small, and precise.
        # With no room between the bounds any level will do.
        level = prices[k] = prices[k] if balance.least < balance.most else 0
        # The sides of it that the quotas allow, which rounding may have lost.
        lowest = np.where(quotas > balance.least, level, -math.inf)
        highest = np.where(quotas < balance.most, level, math.inf)
        np.minimum(np.maximum(prices, lowest), highest, out=prices)
        if is_full:
            continue
        if balance.excess.any() or (graphs >= _USUAL_GRAPHS and len(reaches) > 1):
            del reaches[0]
        if not reaches or (moved <= tactics.tolerated and not balance.excess.any()):
            break
    if tactics.spread:
        _spread(choices, graph, prices, lowest, highest, np.empty((2, k)))
    return has_moved, not moved and not balance.excess.any()


@helper
def _choice_of(labels: Any, costs: Any, width: int, label: int) -> Any:
    choice = label if label < width and labels[label] == label and costs[label] < math.inf else 0  # As in a table.
    while labels[choice] != label:
        choice += 1
    return choice


@helper
def _cheapest_choice(labels: Any, costs: Any, width: int, prices: Any) -> Any:
    best, lowest = 0, math.inf
    for first in range(0, width, DOUBLES):
        their_prices = gather(prices, load_first(labels, first, width - first, DOUBLES), 1, 1)
        priced = load_first(costs, first, width - first, DOUBLES) + their_prices
        priced = where(lane_numbers(DOUBLES) < width - first, priced, math.inf)
        lowest_here = least(priced)
        best = best if lowest <= lowest_here else first + lowest_bit(bits(priced == lowest_here))
        lowest = min(lowest, lowest_here)
    return best


@kernel
def place(choices: Choices, prices: Any, slack: float, sizes: Any) -> None:
    """Put each row's `counts` in its flows and in `sizes`.

    It goes where it is cheapest, unless it is `assigned` to a choice that costs at most the share `slack` more.
    """
    width, counts = choices.labels.shape[1], choices.counts
    for row in range(len(counts)):
        labels, costs = pointer(choices.labels, row * width), pointer(choices.costs, row * width)
        own = _choice_of(labels, costs, width, choices.assigned[row]) if choices.assigned[row] >= 0 else -1
        if own < 0:
            own = _cheapest_choice(labels, costs, width, prices)
        elif slack < math.inf:
            best = _cheapest_choice(labels, costs, width, prices)
            paid, asked = prices[labels[own]], prices[labels[best]]
            if (costs[own] + paid) - (costs[best] + asked) > slack * (costs[best] + abs(paid) + abs(asked)):
                own = best
        choices.flows[row, own], choices.assigned[row] = counts[row], labels[own]
        sizes[labels[own]] += counts[row]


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
def _add_moves(choices: Choices, prices: Any, graph: _Graph, row: int, choice: int, came_from: int) -> None:
    """Those within reach, of a row that has come to one of its choices; and always the move back."""
    width = choices.labels.shape[1]
    labels, costs = pointer(choices.labels, row * width), pointer(choices.costs, row * width)
    tail, cost = np.int64(labels[choice]), costs[choice]
    for first in range(0, width, DOUBLES):
        numbers, others = lane_numbers(DOUBLES) + first, load_first(costs, first, width - first, DOUBLES)
        their_prices = gather(prices, load_first(labels, first, width - first, DOUBLES), 1, 1)
        losses = (others - cost) + (their_prices - (pointer(prices, 0)[tail] + graph.spread))
        is_wanted = (losses * (1 / graph.reach) <= others + cost) | (numbers == came_from)
        waiting = bits(is_wanted & (others < math.inf) & (numbers < width) & (numbers != choice))
        while waiting:
            other, waiting = first + lowest_bit(waiting), waiting & (waiting - 1)
            arc, move = _arc(graph, tail, np.int64(labels[other])), (row * _DIGIT + choice) * _DIGIT + other
            root = push(graph.moves, graph.roots[arc], graph.used[_MOVES], costs[other] - cost, move)
            graph.roots[arc], graph.rises[arc] = root, graph.moves[root].key
            graph.used[_MOVES] += 1


@helper
def _cheapest_move(choices: Choices, graph: _Graph, arc: int) -> Any:
    """Of an arc, or -1. It drops those before it whose rows have left, and so brings the arc's rise up to date."""
    moves, root = graph.moves, np.int64(graph.roots[arc])
    while root >= 0 and not choices.flows[moves[root].value // _DIGIT**2, moves[root].value // _DIGIT % _DIGIT]:
        root = pop(moves, root)
    graph.roots[arc], graph.rises[arc] = root, moves[root].key if root >= 0 else math.inf
    return moves[root].value if root >= 0 else -1


@helper
def _make_move(choices: Choices, balance: Balance, graph: _Graph, move: int, amount: int) -> None:
    row, old, new, flows = move // _DIGIT**2, move // _DIGIT % _DIGIT, move % _DIGIT, choices.flows
    flows[row, old] -= amount
    flows[row, new] += amount
    balance.excess[choices.labels[row, old]] -= amount
    balance.excess[choices.labels[row, new]] += amount
    if flows[row, new] > flows[row, old]:
        choices.assigned[row] = choices.labels[row, new]
    if flows[row, new] == amount:
        _add_moves(choices, balance.prices, graph, row, new, old)


@helper
def _release(choices: Choices, balance: Balance, graph: _Graph) -> Any:
    """Make the best move of each arc where that gains. Returns how many it has made."""
    prices, count = balance.prices, 0
    for arc in range(graph.used[_ARCS]):
        paid, asked = prices[graph.ends[_TAIL, arc]], prices[graph.ends[_HEAD, arc]]
        limit = (paid - asked) - TIED * (abs(paid) + abs(asked))
        if graph.rises[arc] < limit:
            move = _cheapest_move(choices, graph, arc)
            if graph.rises[arc] < limit and _has_room(choices, graph, 1):
                _make_move(choices, balance, graph, move, choices.flows[move // _DIGIT**2, move // _DIGIT % _DIGIT])
                count += 1
    return count


@helper
def _has_room(choices: Choices, graph: _Graph, moves: int) -> Any:
    return graph.used[_MOVES] + moves * choices.labels.shape[1] <= len(graph.moves)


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
def _length(rise: float, lead: float) -> Any:
    """Of an arc, with prices. A huge cost that rounding has cancelled must not pass for a short cut."""
    return max(2.0**-60 * abs(rise), rise + lead)


@helper
def _search(choices: Choices, balance: Balance, graph: _Graph, paths: _Paths, end: int) -> Any:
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
        node, key, root = int(queue[root].value), float(queue[root].key), pop(queue, root)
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
            move, lead = -1, sign * (prices[other] - prices[node])
            if distance + _length(rise, lead) < distances[other] and hub not in (node, other):
                move = _cheapest_move(choices, graph, step)
                rise = graph.rises[step]
            further = distance + _length(rise, lead)
            if further < distances[other]:
                distances[other], paths.parents[other], paths.moves[other] = further, node, move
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
    hub, amount = len(balance.prices) - 1, -_supply(balance, found, end)
    for is_moving in range(2):
        node = found
        while paths.parents[node] >= 0 and amount > 0:
            parent, move = int(paths.parents[node]), paths.moves[node]
            cluster, is_to_hub = min(node, parent), (node == hub) == (end == _TAIL)
            if not is_moving and move < 0:
                amount = min(amount, _hub_room(balance, cluster, is_to_hub))
            elif not is_moving:
                amount = min(amount, choices.flows[move // _DIGIT**2, move // _DIGIT % _DIGIT])
            elif move < 0:
                handed = amount if is_to_hub else -amount
                balance.quotas[cluster] += handed
                balance.excess[cluster] -= handed
                balance.excess[hub] += handed
            else:
                _make_move(choices, balance, graph, move, amount)
            node = parent
        amount = amount if is_moving else max(0, min(amount, _supply(balance, node, end)))
    return amount


@kernel
def _settle(choices: Choices, balance: Balance, graph: _Graph, paths: _Paths, is_gradual: bool) -> tuple[int, bool]:
    """Returns how many chains and single moves it has made, and whether it stopped because the graph was full."""
    rows, width = choices.labels.shape
    for row in range(rows):
        first, last = 0, width - 1
        if choices.counts[row] == 1:
            labels, costs = pointer(choices.labels, row * width), pointer(choices.costs, row * width)
            first = last = _choice_of(labels, costs, width, choices.assigned[row])
        for choice in range(first, last + 1):
            if choices.flows[row, choice]:
                _add_moves(choices, balance.prices, graph, row, choice, -1)
    moved = 0
    while True:
        released = _release(choices, balance, graph)
        moved += released
        if released and not is_gradual:
            continue
        end, idle = _HEAD, 0
        while idle < 2:  # Until neither direction moves a row.
            before = moved
            for at in range(_search(choices, balance, graph, paths, end)):
                if not _has_room(choices, graph, len(paths.found)):
                    return moved, True
                moved += _send(choices, balance, graph, paths, paths.found[at], end) > 0
            end, idle = 1 - end, idle + 1 if moved == before else 0
        if not released:
            return moved, not _has_room(choices, graph, 1)


_repeated_settle = Repeated(_settle)


@kernel
def _spread(choices: Choices, graph: _Graph, prices: Any, lowest: Any, highest: Any, slack: Any) -> None:
    """Move each price a third of the way to where a row would leave its cluster, less that to where one would join."""
    count, step = 0, graph.spread / _SPREADINGS
    for arc in range(graph.used[_ARCS]):  # The others stay clear of a tie. Their room in `roots` serves as a list.
        _cheapest_move(choices, graph, arc)
        free = graph.rises[arc] + (prices[graph.ends[_HEAD, arc]] - prices[graph.ends[_TAIL, arc]])
        graph.roots[count], count = arc, count + (free < graph.spread)
    for _ in range(_SPREADINGS):
        for j in range(slack.shape[1]):
            slack[_TAIL, j] = slack[_HEAD, j] = step
        for at in range(count):
            tail, head = graph.ends[_TAIL, graph.roots[at]], graph.ends[_HEAD, graph.roots[at]]
            free = max(0.0, graph.rises[graph.roots[at]] + (prices[head] - prices[tail]))
            slack[_TAIL, tail], slack[_HEAD, head] = min(slack[_TAIL, tail], free), min(slack[_HEAD, head], free)
        for j in range(slack.shape[1]):
            prices[j] = min(highest[j], max(lowest[j], prices[j] + (slack[_TAIL, j] - slack[_HEAD, j]) / 3))
