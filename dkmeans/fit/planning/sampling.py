"""How large samples are. Sizes depend on the job alone, never on threads, time or the budget, so results do not."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dkmeans.blocks.block import Block
from dkmeans.engine.budget import row_cost
from dkmeans.kernels.draws import one_in_each
from dkmeans.model import Floats, Labels

SEEDING_VALUES = 2**20
"""One run of k-means++ takes a float64 copy of no more values than this (8 MB), unless its K needs more."""
_SAMPLE_VALUES, _SAMPLE_ROWS = 2**23, 2**18
"""The usual limits on the sample: 32 MB of float32, which any budget can hold and any network can move."""
_SMALL = 2**14
"""Up to this many rows, sampling saves nothing."""
_CERTAIN_QUANTILE, _LONGEST_PERIOD, _LEAST_KEPT = 0.98, 8, 32
"""Thinning by error keeps all rows above this quantile of the errors, at least one in so many of the others, and so
many of each cluster. That is half the rows of Gaussian clusters, and a quarter where errors have a long tail."""
SPARSE_OVERHEAD = 5
"""An iteration on a sample of sparse rows costs about so many times its `row_cost`, since the centres store about as
many values as the rows do. For sparse rows, callers give `Source.width` as the features."""


FIRST_CENTRES = 64
"""A search for many centres grows from this many."""
OVERSHOOT = 1.5
"""It grows to this many times K before it removes any centre. On text embeddings 1.15 gave 1.4% more error."""
SEARCHED_ROW_BYTES = 36
"""A coded row's label and shortlist."""
MOST_LABELLED = 2**24
"""Up to this many rows, a search that saw them all hands its labels on. Past it, they would be a burden to send."""


class Effort(NamedTuple):
    time: float
    """What the search for few centres may cost, as a multiple of the default."""
    swaps: int
    """Of many centres at once. On text embeddings the first gains 2%, the third 0.2% and the tenth 0.03%."""
    early_rows: float
    """While they grow, the centres have this many rows each for every feature, and at least 16."""
    probes: float
    """A scan for near centres looks in this many times the root of the number of groups of centres."""
    settled: float
    """Relocations end early once one gains less than this share of the error."""
    rows_a_centre: int
    slack: float
    """With many centres, the iterations on all rows stop when one would gain this many times `tol` of the inertia."""


EFFORTS = {
    "quick": Effort(time=0.25, swaps=1, early_rows=1 / 12, probes=0.1, settled=3e-3, rows_a_centre=64, slack=100),
    "default": Effort(time=1, swaps=4, early_rows=1 / 6, probes=0.2, settled=2e-4, rows_a_centre=256, slack=10),
    "thorough": Effort(time=4, swaps=16, early_rows=64, probes=0.3, settled=1e-4, rows_a_centre=1024, slack=1),
}


def suits_growth(rows: int, features: int, k: int) -> bool:
    """Whether the search goes on from a few centres by shortlists, which is where that was measured to be better.

    Up to 2,048 centres in few dimensions, margins spare the exact search most of its work, and it ends 0.2% to 1%
    lower in the same time. With few rows for each centre it is up to 4% higher, for want of Hartigan's rule.
    """
    return k > 2048 or (k >= 128 and (k * features >= 2**16 or rows <= 30 * k))


def coded_rows(rows: int, k: int, effort: str) -> int:
    """How many rows the search for many centres works on: all, unless that is over twice what it wants."""
    wanted = EFFORTS[effort].rows_a_centre * max(k, 1024)
    return rows if rows <= 2 * wanted else wanted


def chunk_rows(words: int) -> int:
    """Coded rows whose moves are proposed together, and that are stored together: up to 16 MB."""
    return max(64, min(2**15, 2**22 // words))


def thinned(sample: Block, size: int, seed: int) -> Block:
    """From `size` to twice as many of the rows; the sample itself if it has no more than that."""
    period = sample.size // max(size, 1)
    return sample if period <= 1 else sample.take(one_in_each(seed, period, 0, sample.size))


def thinned_by_error(sample: Block, labels: Labels, squared: Floats, fewest: int, offset: float) -> Block:
    """About `fewest` of the rows or more, each weighted for those that it stands for; or all, if that saves little.

    Centres are judged by the sum of the errors, whose noise comes from the large ones. So a row's chance is in
    proportion to its error under some rough centres, and each of their clusters gets its due share of the draws.
    `offset` is a random number from 0 to 1.
    """
    weights, rank = sample.weights_or_ones, int(_CERTAIN_QUANTILE * sample.size)
    errors = squared * weights
    if not (certain := np.partition(errors, rank)[rank]) > 0:
        return sample
    # A heavy row, or one of a small cluster, would have a large error if its centre went.
    longest = np.minimum(_LONGEST_PERIOD * weights.mean() / weights, np.bincount(labels)[labels] / _LEAST_KEPT)
    periods = certain / np.clip(errors, certain / longest.clip(1, _LONGEST_PERIOD), certain)
    periods = np.rint(periods * min(1, (1 / periods).sum() / fewest)).clip(1)  # Whole weights keep exact sums short.
    order = np.argsort(labels.astype(np.uint16), kind="stable")  # NumPy sorts 16 bits in linear time.
    drawn = np.sort(order[np.diff(np.floor(offset + np.cumsum(1 / periods[order])), prepend=0) > 0])
    if len(drawn) > 0.75 * sample.size:
        return sample
    return replace(sample.take(drawn), weights=(periods * weights)[drawn])


def fewest_searched(features: int, k: int) -> int:
    """What `thinned_by_error` leaves to a search. With 8,000 rows of a table, the inertia ended 0.05% higher."""
    return max(64 * k, 5000, min(12_000, 2**22 // features))


def seeds_wanted(k: int, is_sparse: bool) -> int:
    """A search seeds so many centres, and merges them down to `k`. Dense rows cost little more to assign for that."""
    return k if is_sparse else k + min(k, 256)


def search_effort(rows: int, features: int, k: int) -> float:
    """What a search may cost, in `row_cost`'s nanoseconds.

    That is 4 to 20 passes over all rows, rising with K since more centres have more ways to go wrong. Where a pass
    is short it is up to 300, but no more than 2.5 ms a centre or 4 s, so that a small fit still feels instant.
    """
    one_pass = rows * row_cost(features, k)
    return max(min(20, 4 + k / 2) * one_pass, min(300 * one_pass, 2.5e6 * k, 4e9) + 4.5e6)


def search_patience(rows: int, searched: int, k: int) -> int:
    """How many swaps in a row must fail to end a search on `searched` of the `rows`.

    More searched rows and more centres hide more improvements. The larger the input, the less of a fit a swap costs.
    """
    return min(k + 1 + searched // 2000, 7) + min(k, 32) // 10 * min(1 + rows // 2**19, 4)


def search_rows(rows: int, features: int, k: int, is_sparse: bool = False) -> int:
    """How many rows the swap search works on."""
    affordable = search_effort(rows, features, k) / (60 * row_cost(features, k))  # It needs some 60 iterations.
    if is_sparse:
        affordable = max(affordable / SPARSE_OVERHEAD, min(affordable, 400 * k))
    # A search overfits few rows for each centre, the more so in many dimensions. Even in three, 16,000 rows misjudge
    # two minima by up to 1%, so it also takes a share of a large input that adds little to the fit's time.
    useful = max(_SMALL, 400 * k, min(4 * _SMALL, max(k * (256 + 100 * features), rows // 64)))
    storable = max(_SAMPLE_VALUES // features, min(96 * k, 4 * _SAMPLE_VALUES // features))
    return int(min(rows, max(8 * k, min(affordable, useful, storable))))


def sample_rows(rows: int, features: int, k: int, is_sparse: bool = False) -> int:
    """The survey's sample: searched in part, polished on as a whole, and scored, for which 40,000 rows are enough."""
    useful = max(rows // 8, 40_000)
    searched = search_rows(rows, features, k, is_sparse)
    return min(rows, max(searched, min(useful, _SAMPLE_ROWS, _SAMPLE_VALUES // features)))
