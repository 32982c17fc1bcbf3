"""Shortlists: for each row, a few centres that are near it, found without measuring most of the others.

The centres are put in groups, as in an inverted-file index. A row probes the groups whose means are nearest to it, and
any centre in those that is nearer than the worst on its shortlist takes that one's place.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.coded.codes import BIAS, SCALARS, SQUARE, STEP, Codes, from_product, squared_apart
from dkmeans.kernels.jit import helper, kernel
from dkmeans.kernels.simd.arithmetic import convert, lesser, splat, view
from dkmeans.kernels.simd.byte_products import dot_bytes
from dkmeans.kernels.simd.lanes import bits, compress, count_bits, lane_numbers, least, lowest_bit, where
from dkmeans.kernels.simd.memory import load, pointer, prefetch, recast, store
from dkmeans.kernels.space import SINGLES
from dkmeans.kernels.target import SPAN

LISTED = 8
"""Centres on a shortlist."""
PAGE = 32
"""Centres that are stored together, one in each lane."""
ROWS = 8
"""Rows that are measured against a page at once."""
_LANES = SPAN // 2


class Pages(NamedTuple):
    """Codes in order of their group, transposed. Each group's last page is filled with infinitely far ones."""

    words: NDArray[np.int32]  # Page by word by lane.
    scalars: NDArray[np.float32]  # Page by STEP, SQUARE and BIAS by lane. Between floats, SQUARE is only added.
    numbers: NDArray[np.int32]  # Page by lane: the code that is there.
    starts: NDArray[np.int64]  # Each group's first page, and then the number of pages.


@helper
def _four(rows: Codes, which: Any) -> tuple[Any, Any, Any, Any]:
    pitch, words = rows.words.shape[1], pointer(rows.words, 0)
    a, b = pointer(words, which[0] * pitch), pointer(words, which[1] * pitch)
    return a, b, pointer(words, which[2] * pitch), pointer(words, which[3] * pitch)


@helper
def _add_products(sums: Any, rows: Any, f: int, lanes: Any) -> tuple[Any, Any, Any, Any]:
    a, b = dot_bytes(lanes, rows[0][f], sums[0]), dot_bytes(lanes, rows[1][f], sums[1])
    return a, b, dot_bytes(lanes, rows[2][f], sums[2]), dot_bytes(lanes, rows[3][f], sums[3])


@helper
def _measure_page(rows: Codes, which: Any, pages: Pages, page: int, out: Any, pitch: int) -> None:
    """Write the squared distances from the ROWS rows `which` to a page's codes, `pitch` apart."""
    used = pages.words.shape[1]
    for lane in range(0, PAGE, _LANES):
        words, scalars = pointer(pages.words, page * used * PAGE + lane), pointer(pages.scalars, page * 3 * PAGE + lane)
        square = load(scalars, SQUARE * PAGE, _LANES)
        if not rows.in_bytes:
            for r in range(ROWS):
                x, squares = recast(pointer(rows.words, which[r] * rows.words.shape[1]), np.float32), square
                for f in range(used):
                    difference = view(load(words, f * PAGE, _LANES), np.float32) - x[f]
                    squares += difference * difference
                store(out, r * pitch + lane, squares)
            continue
        zero, first, second = splat(np.int32(0), _LANES), _four(rows, which), _four(rows, pointer(which, 4))
        low = high = zero, zero, zero, zero
        for f in range(used):
            lanes = load(words, f * PAGE, _LANES)
            low, high = _add_products(low, first, f, lanes), _add_products(high, second, f, lanes)
        step, bias, products = load(scalars, STEP * PAGE, _LANES), load(scalars, BIAS * PAGE, _LANES), low + high
        for r in range(ROWS):
            own = pointer(rows.scalars, which[r] * SCALARS)
            store(out, r * pitch + lane, from_product(convert(products[r], np.float32), step, square, bias, own))


@helper
def _least_few(squares: Any, size: int, count: int, out: Any) -> None:
    """List the places of about the `count` least of some squares, and then -1. There is room for a vector more."""
    lows = splat(np.float32(math.inf), SINGLES)
    for j in range(0, size, SINGLES):
        lows = lesser(load(squares, j, SINGLES), lows)
    low = high = least(lows)
    limit, reach = low, abs(low) * np.float32(0.5) + np.float32(2.0**-60)
    # Widen the limit until it holds too many, and then bisect, until it holds nearly enough.
    for _ in range(24 if count > 1 else 0):
        trial, found = low + reach if high <= low else (low + high) * np.float32(0.5), 0
        for j in range(0, size, SINGLES):
            found += count_bits(bits(load(squares, j, SINGLES) <= trial))
        if found > count:
            high = trial
        else:
            low, limit, reach = trial, trial, reach * np.float32(4)
            if 8 * found >= 7 * count:
                break
    found = 0
    for j in range(0, size, SINGLES):
        is_near = load(squares, j, SINGLES) <= limit
        store(out, found, compress(lane_numbers(SINGLES) + j, is_near))
        found = min(count, found + count_bits(bits(is_near)))
    out[found] = -1


@kernel
def choose_groups(rows: Codes, start: int, means: Pages, count: int, probes: Any, which: Any, squares: Any) -> None:
    """List in `probes` up to `count` near groups for each row from `start` on, and then -1.

    `means` has the groups' means, in order. `squares` is ROWS by its lanes, and `probes` has a vector's room to spare.
    """
    size, pitch = len(probes), squares.shape[1]
    for first in range(0, size, ROWS):
        for r in range(ROWS):
            which[r] = start + min(first + r, size - 1)
        for page in range(len(means.words)):
            _measure_page(rows, pointer(which, 0), means, page, pointer(squares, page * PAGE), pitch)
        for r in range(min(ROWS, size - first)):
            _least_few(pointer(squares, r * pitch), pitch, count, pointer(probes, (first + r) * probes.shape[1]))


@helper
def _admit(listed: Any, squares: Any, found: Any, numbers: Any) -> None:
    """Put on one row's shortlist those of a page's centres that are nearer than the worst on it."""
    held = load(squares, 0, LISTED)
    worst = -least(held * -1)
    nearer = bits(load(found, 0, PAGE) < worst)
    if nearer:
        names = load(listed, 0, LISTED)
        while nearer:
            lane, nearer = lowest_bit(nearer), nearer & (nearer - 1)
            if found[lane] < worst and not bits(names == numbers[lane]):
                is_worst = lane_numbers(LISTED) == lowest_bit(bits(held == worst))
                names, held = where(is_worst, numbers[lane], names), where(is_worst, found[lane], held)
                worst = -least(held * -1)
        store(listed, 0, names)
        store(squares, 0, held)


@helper
def _sort_by_group(probes: Any, start: int, ends: Any, members: Any) -> None:
    """List the rows that probe each group, up to its place in `ends`."""
    for g in range(len(ends)):
        ends[g] = 0
    for is_placing in range(2):
        for r in range(len(probes)):
            groups, p = pointer(probes, r * probes.shape[1]), 0
            while groups[p] >= 0:
                if is_placing:
                    members[ends[groups[p]]] = start + r
                ends[groups[p]], p = ends[groups[p]] + 1, p + 1
        running = 0
        for g in range(0 if is_placing else len(ends)):
            ends[g], running = running, running + ends[g]


@kernel
def renew_shortlists(
    rows: Codes, start: int, probes: Any, centres: Codes, masses: Any, pages: Pages, shortlists: Any, work: Any
) -> None:
    """Improve the `shortlists` of the rows from `start` on, from the groups that they probe. -1 is a free place.

    `work` has room for: the shortlists' squares, a page's, an end for each group, and each probe and ROWS more.
    """
    squares, found, ends, members = work
    lists, which = pointer(shortlists, 0), pointer(members, len(members) - ROWS)
    for at in range(len(probes) * LISTED):
        j = lists[start * LISTED + at]
        is_live = j >= 0 and masses[j] > 0
        squares[at] = squared_apart(rows, start + at // LISTED, centres, j) if is_live else math.inf
    _sort_by_group(probes, start, ends, members)
    for g in range(len(ends)):
        for first in range(ends[g - 1] if g else 0, ends[g], ROWS):
            for r in range(ROWS):
                which[r] = members[min(first + r, ends[g] - 1)]
                coming = members[min(first + ROWS + r, ends[g] - 1)]
                for f in range(0, min(rows.words.shape[1], 128), SINGLES):
                    prefetch(pointer(rows.words, coming * rows.words.shape[1] + f))
            for page in range(pages.starts[g], pages.starts[g + 1]):
                _measure_page(rows, which, pages, page, pointer(found, 0), PAGE)
                for r in range(min(ROWS, ends[g] - first)):
                    listed, held = pointer(lists, which[r] * LISTED), pointer(squares, (which[r] - start) * LISTED)
                    _admit(listed, held, pointer(found, r * PAGE), pointer(pages.numbers, page * PAGE))
