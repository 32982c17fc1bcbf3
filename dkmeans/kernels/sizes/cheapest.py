"""The few cheapest centres of each row, where each centre has a price; or a table of its costs at them all.

A row's *cost* at a centre is its weighted squared distance, plus a tie-break: a tiny amount that is drawn from the
row's position and the centre's. So even identical rows differ, and prices can divide them in any proportion.
Centres are ranked by cost plus price. The screens' scores are lower bounds, and say which costs need measuring.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.dense.assign import Workspace
from dkmeans.kernels.dense.nearest import least_square, prepare_tiles, score_tile
from dkmeans.kernels.dense.rows import RowView, read_points
from dkmeans.kernels.dense.scans import list_rows
from dkmeans.kernels.dense.screens import screen
from dkmeans.kernels.dense.screens.centres import PackedCentres
from dkmeans.kernels.dense.screens.tiles import SQUARE, TILE
from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import convert, lesser, multiply_add, splat
from dkmeans.kernels.simd.lanes import bits, lane, lane_numbers, lowest_bit, where
from dkmeans.kernels.simd.memory import load, pointer, store, store_first
from dkmeans.kernels.space import DOUBLES, FACTOR, squared_distance

TIE_BREAK = 2.0**-32
"""The most that a tie-break adds, as a share of the cost plus a typical cost. Float64 has a million steps in it."""
_SLACK = 2.0**-40
"""Covers the rounding of a bound, as a share of the terms in it."""
_SLOPE, _OFFSET, _LIMIT, _WINNER = range(0, 4 * TILE, TILE)
BOUNDS_SIZE = 4 * TILE


class Costing(NamedTuple):
    """What turns some rows' squared distances into costs."""

    weights: NDArray[np.float64]
    positions: NDArray[np.int64]
    typical: float
    """A typical cost; or 0, for no tie-break."""


class Cheapest(NamedTuple):
    """Row by rank. They start as -1 and infinity, and a skipped row's stay so."""

    labels: NDArray[np.int32]
    costs: NDArray[np.float64]


@helper
def _hashed(number: int) -> Any:
    """An odd one, for a centre's position, or for a row's counted down from -2."""
    state = np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ state >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ state >> np.uint64(29)) * np.uint64(0x94D049BB133111EB)
    return np.int64(state ^ state >> np.uint64(32)) | 1


@helper
def _costs(costing: Costing, i: int, hashes: Any, squares: Any) -> Any:
    """Of row `i` at a vector of centres. The product of their hashes and the row's wraps round to a random number."""
    costs, draws = squares * costing.weights[i], convert(hashes * _hashed(-2 - costing.positions[i]), np.float64)
    return costs + (draws * 2.0**-64 + 0.5) * TIE_BREAK * (costs + costing.typical) if costing.typical else costs


@helper
def _cost(costing: Costing, i: int, j: int, square: float) -> Any:
    return lane(_costs(costing, i, splat(_hashed(j), 1), splat(square, 1)), 0)


@helper
def _admit(out: Cheapest, i: int, j: int, cost: float, prices: Any, reach: float) -> Any:
    """Put centre `j` in its place among row `i`'s cheapest. Returns the cost plus price above which none has one."""
    count = out.labels.shape[1]
    labels, costs, place = pointer(out.labels, i * count), pointer(out.costs, i * count), count
    while place and cost < math.inf:
        rival = labels[place - 1]
        if rival == j:
            place = count
            break
        ours, theirs = cost + prices[j], costs[place - 1] + prices[max(rival, 0)]
        if not (ours < theirs or (ours == theirs and j < rival)):
            break
        place -= 1
    for at in range(count - 1, place - 1, -1):
        labels[at], costs[at] = (j, cost) if at == place else (labels[at - 1], costs[at - 1])
    return _limit(out, i, prices, reach)


@helper
def _limit(out: Cheapest, i: int, prices: Any, reach: float) -> Any:
    count = out.labels.shape[1]
    labels, costs = pointer(out.labels, i * count), pointer(out.costs, i * count)
    best, worst = costs[0] + prices[max(labels[0], 0)], costs[count - 1] + prices[max(labels[count - 1], 0)]
    return min(worst, best + reach) + _SLACK * (costs[0] + abs(best))


@helper
def _lower_bounds(scores: Any, j: int, price: float, bounds: Any) -> Any:
    """Of each row's cost plus price at centre `j`, less the row's _OFFSET."""
    score = convert(load(scores, j * TILE, TILE), np.float64)
    return multiply_add(score, load(bounds, _SLOPE, TILE), price - _SLACK * abs(price))


@kernel
def find_cheapest(
    rows: RowView,
    costing: Costing,
    centres: Any,
    prices: Any,
    first: int,
    k: int,
    packed: PackedCentres,
    reach: Any,
    out: Cheapest,
    scratch: Workspace,
    points: Any,
    bounds: Any,
) -> None:
    """Update `out` with the `k` padded `centres` from `first` on, from which `packed` is laid out.

    A centre that is more than a row's `reach` above its cheapest may be left out. `points` has room for a tile's.
    """
    results, which, factors = (
        pointer(scratch.floats, 0),
        pointer(scratch.lists, 0),
        pointer(rows.space, FACTOR * rows.stride),
    )
    scores = prepare_tiles(rows, k, scratch)
    # The best of each stripe comes first, which lowers the limits before every centre is looked at.
    stripes, prices = min(k, out.labels.shape[1] if out.labels.shape[1] > 2 else 1), pointer(prices, 0)
    for start in range(0, rows.size, TILE):
        count = score_tile(rows, start, k, packed, scores, scratch)
        read_points(rows, which, count, pointer(points, 0))
        unsound = usable = 0
        for r in range(count):
            weight = costing.weights[start + r] / packed.scale[0] / packed.scale[0] * (1 - _SLACK)
            bounds[_SLOPE + r], bounds[_OFFSET + r] = 2 * weight, weight * least_square(results[SQUARE + r], rows.width)
            bounds[_LIMIT + r] = _limit(out, start + r, prices, reach[start + r]) - bounds[_OFFSET + r]
            unsound |= (not (results[SQUARE + r] < screen.LARGEST_SQUARE and weight < 2.0**800)) << r
            usable |= 1 << r
        for turn in range(stripes + k):
            if turn < stripes:
                least, winners = splat(math.inf, TILE), splat(np.float64(turn), TILE)
                for j in range(turn, k, stripes):
                    lower = _lower_bounds(scores, j, prices[first + j], bounds)
                    least, winners = lesser(lower, least), where(lower < least, j, winners)
                store(bounds, _WINNER, winners)
            else:
                least = _lower_bounds(scores, turn - stripes, prices[first + turn - stripes], bounds)
            waiting = (bits(least <= load(bounds, _LIMIT, TILE)) | unsound) & usable
            if waiting and turn >= stripes == 1:
                waiting &= bits(load(bounds, _WINNER, TILE) != turn - stripes)
            while waiting:
                r, waiting = lowest_bit(waiting), waiting & (waiting - 1)
                i, j = start + r, first + (int(bounds[_WINNER + r]) if turn < stripes else turn - stripes)
                point, centre = pointer(points, r * rows.stride), pointer(centres, j * rows.stride)
                cost = _cost(costing, i, j, squared_distance(point, centre, factors, rows.width))
                bounds[_LIMIT + r] = _admit(out, i, j, cost, prices, reach[i]) - bounds[_OFFSET + r]
                usable &= ~((not cost < math.inf) << r)


@kernel
def rank_distances(distances: Any, start: int, costing: Costing, prices: Any, out: Cheapest) -> None:
    """Fill `out`, from row `start` on, from a table of those rows' distances to every centre."""
    for r in range(len(distances)):
        limit, i = math.inf, start + r
        for j in range(distances.shape[1]):
            square = distances[r, j] * distances[r, j]
            if costing.weights[i] * square + prices[j] <= limit:
                limit = _admit(out, i, j, _cost(costing, i, j, square), pointer(prices, 0), math.inf)


@kernel
def tabulate_costs(
    rows: RowView, costing: Costing, columns: Any, out: Cheapest, hashes: Any, which: Any, points: Any
) -> None:
    """Fill `out` with every centre, in order. `columns` is feature by centre, padded to whole vectors like `hashes`."""
    k, pitch, factors = out.costs.shape[1], len(hashes), pointer(rows.space, FACTOR * rows.stride)
    for j in range(pitch):
        hashes[j] = _hashed(j)
    for first in range(0, rows.size, len(points)):
        count = list_rows(rows, first, which, points)
        read_points(rows, pointer(which, 0), count, pointer(points, 0))
        for r in range(count):
            i, point = first + r, pointer(points, r * rows.stride)
            for j in range(0, k, DOUBLES):
                squares = splat(0.0, DOUBLES)
                for f in range(rows.width):
                    difference = (point[f] - load(columns, f * pitch + j, DOUBLES)) * factors[f]
                    squares += difference * difference
                store_first(out.costs, i * k + j, k - j, _costs(costing, i, load(hashes, j, DOUBLES), squares))
                store_first(out.labels, i * k + j, k - j, lane_numbers(DOUBLES) + j)


@kernel
def to_costs(squares: Any, labels: Any, costing: Costing) -> None:
    """Turn squared distances to the centres of these labels into costs, in place. Both are row by choice."""
    for i in range(len(squares)):
        for choice in range(squares.shape[1]):
            j = labels[i, choice]
            squares[i, choice] = _cost(costing, i, j, squares[i, choice]) if j >= 0 else math.inf
