"""The screen and certify steps: score a tile of rows in float32, and find the labels that rounding cannot change.

With exact rescaled row X and centre C, the nearest centre has the least score S = |C|^2 / 2 - X.C, and the
distance is sqrt(|X|^2 + 2 S). With u = 2^-24:

- Rescaling errs by at most 8u of each coordinate of X, and u of each of C: that moves S by at most 9u |X||C|. A row in
  float32 is measured from the float32 nearest the origin, which is at most twice as far from it, so the subtraction,
  the stretch and the product count double; the correction and its addition count once. Other rows are rounded once.
- A chain of n multiply-adds, fused or not, errs by at most (n + 1) u (|C|^2 / 2 + |X||C|) to first order.
- The stored half square and lengths, the bounds' own arithmetic and the byte screen's scaling add under 16u of
  the same, and the higher orders add under 10% while n is at most 2^20.

So |computed - S| <= g (|C|^2 / 2 + |X||C|), with g = `rounding(n)`. The bound is each centre's own, so a far centre
costs the others nothing, and |X|^2, which all scores share, is not in it. Underflow adds under 2^-100, which a floor
of 2^-45 on |X| and TINY cover. A screen ranks the lower ends of these intervals. If the winner's upper end is below
every other lower end, then the difference of their distances, the margin, is positive; it only falls as |X|^2 grows,
so an upper bound serves for that. Taking 2^-21 of the larger distance off covers the roots, and the reference's own
rounding (n 2^-53). Anything not finite fails the test, and the row goes to the reference.

That rounding is of the whole distance, so near the origin it can outweigh the scores' errors. A centre whose lower end
is above the winner's upper end may still be the reference's choice: what rules centres out must allow for that.
"""

from typing import Any, NamedTuple

import numpy as np

from dkmeans.kernels.dense.screens.centres import FAR, GROUP, HALF_SQUARE, LENGTH, PackedCentres, rounding
from dkmeans.kernels.dense.screens.tiles import NORM, SQUARE, TILE
from dkmeans.kernels.jit import helper
from dkmeans.kernels.simd.arithmetic import greater, lesser, multiply_add, root, splat, view
from dkmeans.kernels.simd.lanes import where
from dkmeans.kernels.simd.memory import load, lookup, pointer, prefetch, store
from dkmeans.kernels.target import REGISTER, SPAN

TINY = 2.0**-96
LARGEST_SQUARE = 2.0**60
"""Of a rescaled row whose scores can be trusted: see `centres.FAR`."""

# A tile's `results` are float32, with TILE of each of these in turn, after those that `pack` gives.
ROW_STEP, PER_LENGTH, PER_RESIDUAL = range(2 * TILE, 5 * TILE, TILE)  # The byte screen's own.
# From a screen: the two least lower ends, the winner as int32, and the winner's upper end.
BEST, SECOND, LABEL, UPPER = range(5 * TILE, 9 * TILE, TILE)
MARGIN, DISTANCE = 9 * TILE, 10 * TILE  # From `certify`.
RESULTS_SIZE = 11 * TILE


class Shortlist(NamedTuple):
    """The centres that a tile is screened against."""

    centres: Any  # Their numbers, ascending, and then the FAR centre's to fill a GROUP.
    size: int
    keeps_scores: bool
    scores: Any  # Room for the scores' lower ends: `size` by TILE.


@helper
def prefetch_slowness(wanted: int, listed: int, steps: int) -> int:
    """A screen fetches a line in one of every 2^this steps of its inner loop, which has so many for each group.

    Where the tile outgrows the first-level cache, its own misses make the processor drop quicker prefetches.
    """
    turns = TILE // SPAN * -(-listed // GROUP) * steps
    return 0 if steps <= 128 else 1 if turns < 4 * wanted else 2


@helper
def share_prefetches(prefetches: Any, listed: int, steps: int) -> tuple[Any, Any]:
    """Those for the pack step, and those for a screen: it has time to spare, and takes one in each of its steps."""
    lines, wanted = prefetches
    early = max(0, wanted - TILE // SPAN * -(-listed // GROUP) * (steps >> prefetch_slowness(wanted, listed, steps)))
    return (lines, early), (pointer(lines, early), wanted - early)


@helper
def rank(ranking: Any, score: Any, label: Any) -> tuple[Any, Any, Any]:
    """Update a `ranking`: the least score so far, the next, and the first label that had the least."""
    best, second, winner = ranking
    return lesser(score, best), lesser(greater(score, best), second), where(score < best, label, winner)


@helper
def screen_floats(tile: Any, width: int, shortlist: Any, packed: PackedCentres, prefetches: Any, results: Any) -> None:
    """Write each row's BEST, SECOND, LABEL and UPPER. A SPAN of rows by a GROUP of centres is scored in registers."""
    chosen, listed, keeps_scores, scores = shortlist
    stride, slots = packed.negated.shape[1], packed.scalars.shape[1]
    halves, lengths = pointer(packed.scalars, HALF_SQUARE * slots), pointer(packed.scalars, LENGTH * slots)
    error, centres = rounding(width), pointer(packed.negated, 0)
    keep, (lines, wanted), fetched = np.float32(1) - error, prefetches, 0
    slowness = prefetch_slowness(wanted, listed, width)
    for r in range(0, TILE, SPAN):
        slack, far = load(results, NORM + r, SPAN) * -error, splat(np.float32(FAR), SPAN)
        ranking = far, far, splat(np.int32(0), SPAN)
        for p in range(0, listed, GROUP):
            ahead, fetched = pointer(lines, fetched), min(wanted, fetched + (width >> slowness))
            i, j, k, m = chosen[p], chosen[p + 1], chosen[p + 2], chosen[p + 3]
            a, b = multiply_add(slack, lengths[i], halves[i] * keep), multiply_add(slack, lengths[j], halves[j] * keep)
            c, d = multiply_add(slack, lengths[k], halves[k] * keep), multiply_add(slack, lengths[m], halves[m] * keep)
            for f in range(width):
                prefetch(ahead[f >> slowness])
                x = load(tile, f * TILE + r, SPAN)
                a, b = multiply_add(x, centres[i * stride + f], a), multiply_add(x, centres[j * stride + f], b)
                c, d = multiply_add(x, centres[k * stride + f], c), multiply_add(x, centres[m * stride + f], d)
            ranking = rank(rank(rank(rank(ranking, a, i), b, j), c, k), d, m)
            if keeps_scores:
                store(scores, p * TILE + r, a)
                store(scores, (p + 1) * TILE + r, b)
                store(scores, (p + 2) * TILE + r, c)
                store(scores, (p + 3) * TILE + r, d)
        best, second, winner = ranking
        store(results, BEST + r, best)
        store(results, SECOND + r, second)
        store(results, LABEL + r, view(winner, np.float32))
    for r in range(0, TILE, REGISTER):
        length = lookup(lengths, chosen[listed - 1] + 1, view(load(results, LABEL + r, REGISTER), np.int32))
        best, norm = load(results, BEST + r, REGISTER), load(results, NORM + r, REGISTER)
        store(results, UPPER + r, upper_end(best, length, norm, error))


@helper
def upper_end(lower_end: Any, length: Any, norm: Any, error: Any) -> Any:
    """Of a float32 score, from the lengths of its centre and its row."""
    return lower_end + length * (length + norm + norm) * error + np.float32(TINY)


@helper
def certify(results: Any, cap: Any) -> None:
    """Write each row's margin, at most `cap` and positive only if its label is certain, and a bound on its distance."""
    for r in range(0, TILE, REGISTER):
        square = load(results, SQUARE + r, REGISTER)
        near = root(multiply_add(load(results, UPPER + r, REGISTER), 2, square))
        other = root(multiply_add(load(results, SECOND + r, REGISTER), 2, square))
        margin = lesser(cap, multiply_add(other, 1 - 2.0**-21, near * -1))
        store(results, MARGIN + r, where(square < LARGEST_SQUARE, margin, 0))
        store(results, DISTANCE + r, near)
