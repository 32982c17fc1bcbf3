"""Shortlists: for each row, a few centres that are near it, found without measuring most of the others.

The centres are put in groups, as in an inverted-file index. A row probes the groups whose means are nearest to it, and
any centre in those that is nearer than the worst on its shortlist takes that one's place.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.coded.codes import BIAS, LISTED, SCALARS, SQUARE, STEP, Codes, from_product, squares_apart
from dkmeans.kernels.jit import aligned, helper, kernel
from dkmeans.kernels.simd.arithmetic import convert, lesser, splat, view
from dkmeans.kernels.simd.byte_products import dot_bytes
from dkmeans.kernels.simd.lanes import bits, lane_numbers, lowest_bit, where
from dkmeans.kernels.simd.memory import load, pointer, recast, store, store_first
from dkmeans.kernels.simd.segments import gather
from dkmeans.kernels.target import SPAN

PAGE = 32
"""Centres that are stored together, one in each lane."""
ROWS = 8
"""Rows that are measured against a page at once."""
STRIPES = 16
"""A row keeps the nearest code in each of so many lanes, which needs no branch and seldom loses a near one."""
_LANES = SPAN // 2


class Pages(NamedTuple):
    """Codes in order of their group, transposed. Each group's last page is filled with infinitely far ones."""

    words: NDArray[np.int32]  # Page by word by lane.
    scalars: NDArray[np.float32]  # Page by STEP, SQUARE and BIAS by lane. Between floats, SQUARE is only added.
    numbers: NDArray[np.int32]  # Page by lane: the code that is there.
    starts: NDArray[np.int64]  # Each group's first page, and then the number of pages.


class Stripes(NamedTuple):
    """For each of some rows, the nearest code so far in each of STRIPES lanes."""

    squares: NDArray[np.float32]
    numbers: NDArray[np.int32]
    page: NDArray[np.float32]  # Room for the squares from ROWS rows to a page.


def empty_stripes(rows: int) -> Stripes:
    shape = rows + 1, STRIPES  # `_list_least` loads past the last.
    return Stripes(aligned(shape, np.float32), aligned(shape, np.int32), aligned(ROWS * PAGE, np.float32))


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
def _measure_page(rows: Codes, which: Any, pages: Pages, page: int, out: Any) -> None:
    """Write the squared distances from the ROWS rows `which` to a page's codes."""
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
                store(out, r * PAGE + lane, squares)
            continue
        zero, first, second = splat(np.int32(0), _LANES), _four(rows, which), _four(rows, pointer(which, 4))
        low = high = zero, zero, zero, zero
        for f in range(used):
            lanes = load(words, f * PAGE, _LANES)
            low, high = _add_products(low, first, f, lanes), _add_products(high, second, f, lanes)
        step, bias, products = load(scalars, STEP * PAGE, _LANES), load(scalars, BIAS * PAGE, _LANES), low + high
        for r in range(ROWS):
            own = pointer(rows.scalars, which[r] * SCALARS)
            store(out, r * PAGE + lane, from_product(convert(products[r], np.float32), step, square, bias, own))


@helper
def _keep_nearest(rows: Codes, which: Any, pages: Pages, page: int, stripes: Stripes, start: int) -> None:
    """Measure the ROWS rows `which` against a page, and update their stripes, which begin with row `start`'s."""
    _measure_page(rows, which, pages, page, pointer(stripes.page, 0))
    for r in range(ROWS):
        at = (which[r] - start) * STRIPES
        squares, numbers = load(stripes.squares, at, STRIPES), load(stripes.numbers, at, STRIPES)
        for lane in range(0, PAGE, STRIPES):
            found = load(stripes.page, r * PAGE + lane, STRIPES)
            numbers = where(found < squares, load(pages.numbers, page * PAGE + lane, STRIPES), numbers)
            squares = lesser(found, squares)
        store(stripes.squares, at, squares)
        store(stripes.numbers, at, numbers)


@helper
def _clear(stripes: Stripes, rows: int) -> None:
    for r in range(rows):
        store(stripes.squares, r * STRIPES, splat(np.float32(math.inf), STRIPES))


@helper
def _list_least(squares: Any, numbers: Any, size: int, count: int, out: Any) -> None:
    """Write the `numbers` of the `count` least of `size` squares, in order, with -1 for an infinite one."""
    # A square's lowest bits give way to its place, so that no two are equal.
    keys, ranks = recast(squares, np.int32), splat(np.int32(0), PAGE)
    every = (load(keys, 0, PAGE) & -PAGE) | lane_numbers(PAGE)
    for place in range(size):
        ranks = where(every > (keys[place] & -PAGE) | place, ranks + 1, ranks)
    for rank in range(count):
        place = lowest_bit(bits(ranks == rank))
        out[rank] = numbers[place] if squares[place] < math.inf else -1


@kernel
def choose_groups(rows: Codes, start: int, means: Pages, probes: Any, which: Any, stripes: Stripes) -> None:
    """List in `probes` near groups for each row from `start` on. `means` has the groups' means, and -1 is none.

    Each run of pages gives up to LISTED. The groups are in no order, so that those are nearly the nearest of all.
    """
    (size, count), pages = probes.shape, len(means.words)
    runs = -(-count // LISTED)
    for first in range(0, size, ROWS):
        for r in range(ROWS):
            which[r] = start + min(first + r, size - 1)
        for run in range(runs):
            _clear(stripes, ROWS)
            for page in range(pages * run // runs, pages * (run + 1) // runs):
                _keep_nearest(rows, pointer(which, 0), means, page, stripes, start + first)
            before, after = count * run // runs, count * (run + 1) // runs
            for r in range(min(ROWS, size - first)):
                squares, numbers = pointer(stripes.squares, r * STRIPES), pointer(stripes.numbers, r * STRIPES)
                _list_least(squares, numbers, STRIPES, after - before, pointer(probes, (first + r) * count + before))


@helper
def _sort_by_group(probes: Any, start: int, ends: Any, members: Any) -> None:
    """List the rows that probe each group, up to its place in `ends`."""
    for g in range(len(ends)):
        ends[g] = 0
    for is_placing in range(2):
        for r in range(len(probes)):
            for p in range(probes.shape[1]):
                g = probes[r, p]
                if g >= 0:
                    if is_placing:
                        members[ends[g]] = start + r
                    ends[g] += 1
        running = 0
        for g in range(0 if is_placing else len(ends)):
            ends[g], running = running, running + ends[g]


@kernel
def renew_shortlists(
    rows: Codes, start: int, probes: Any, centres: Codes, masses: Any, pages: Pages, shortlists: Any, work: Any
) -> None:
    """Improve the `shortlists` of the rows from `start` on, from the groups that they probe. -1 is a free place.

    `work` has the rows' stripes, room for an end for each group, and room for each probe and ROWS more.
    """
    stripes, ends, members = work
    which = pointer(members, len(members) - ROWS)
    _clear(stripes, len(probes))
    _sort_by_group(probes, start, ends, members)
    for g in range(len(ends)):
        for first in range(ends[g - 1] if g else 0, ends[g], ROWS):
            for r in range(ROWS):
                which[r] = members[min(first + r, ends[g] - 1)]
            for page in range(pages.starts[g], pages.starts[g + 1]):
                _keep_nearest(rows, which, pages, page, stripes, start)
    # Each row's stripes and its old shortlist are put side by side, with no centre twice, and the nearest are listed.
    squares, numbers = pointer(stripes.page, 0), recast(pointer(stripes.page, PAGE), np.int32)
    for r in range(len(probes)):
        listed = load(shortlists, (start + r) * LISTED, LISTED)
        listed = where(gather(masses, listed, 1, 1) > 0, listed, -1)
        store(numbers, STRIPES, listed)
        store(squares, STRIPES, where(listed > -1, squares_apart(rows, start + r, centres, listed), math.inf))
        found, found_squares = load(stripes.numbers, r * STRIPES, STRIPES), load(stripes.squares, r * STRIPES, STRIPES)
        for place in range(STRIPES, STRIPES + LISTED):
            found_squares = where(found == numbers[place], math.inf, found_squares)
        store(numbers, 0, found)
        store(squares, 0, found_squares)
        _list_least(squares, numbers, STRIPES + LISTED, LISTED, pointer(shortlists, (start + r) * LISTED))


@kernel
def add_to_shortlists(labels: Any, additions: Any, shortlists: Any) -> None:
    """Put first on each row's shortlist the addition for its cluster, unless that is -1. The last one drops off."""
    for i in range(len(labels)):
        new, listed = additions[labels[i]], load(shortlists, i * LISTED, LISTED)
        is_new = (new >= 0) & (bits(listed == new) == 0)
        store_first(shortlists, i * LISTED + 1, (LISTED - 1) * is_new, listed)
        shortlists[i, 0] = new if is_new else shortlists[i, 0]
