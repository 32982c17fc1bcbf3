"""The bytes that scores take beside the passes, which callers set aside from the budget before the first read."""

from collections.abc import Sequence

from dkmeans.limits import MAX_CLASSES
from dkmeans.readers.source import Source
from dkmeans.scoring.agreement import distinct_classes
from dkmeans.scoring.statistics import even_size, stratum_size, top_up_size

_TABLES = 6 * 2**20
"""For each thread: its tables of distances, and the slabs in which it works."""
_PER_SCORED_ROW = 160
"""An estimate keeps some twenty numbers for each row of the sample."""
_PER_PICKED_ROW, _PER_CLUSTER = 40, 256
"""Beside a picked row's values: its index, weight, class, heap and priority. A cluster's exact spreads."""
_PER_KEPT_LABEL = 8
"""A label of the even sample, as it is collected, checkpointed and kept."""
_PER_PAIR = 44
"""A pair of a cluster and a class takes up to some 14 bytes, and a merge holds it three times."""
_PER_CLASS = 128
"""While the classes' sizes are added up."""
THREADS_UNDER_A_CAP = 2
"""Scores take no more where memory is capped, so that a cap which does for one machine does for a larger one."""
_RESULTS_AT_ONCE = 12
"""A merge takes up to eight blocks' results, while other threads make more."""


def silhouette_bytes(source: Source, ks: Sequence[int]) -> int:
    """For scoring a clustering for each of `ks`: what is kept throughout, and the larger of two steps."""
    width, rows = source.width, source.rows
    row_bytes = source.row_bytes + _PER_PICKED_ROW
    even = min(rows, even_size(width))
    top_up = min(rows, top_up_size(width)) if source.weights is not None or source.truth is not None else 0
    strata = [2 * k * (1 + stratum_size(width, k)) for k in ks]
    picked = sum(min(rows, size + top_up) for size in strata)
    kept = (even + picked) * row_bytes + len(ks) * even * _PER_KEPT_LABEL
    # A row is picked at most twice for each K, however many blocks there are.
    collecting = sum(min(2 * rows, size * _RESULTS_AT_ONCE) + top_up for size in strata) * row_bytes
    collecting += sum(ks) * _PER_CLUSTER * _RESULTS_AT_ONCE
    estimates = min(THREADS_UNDER_A_CAP, len(ks)) * min(rows, even + max(strata) + top_up) * _PER_SCORED_ROW
    # Points are made from the joined rows. Sparse ones take several copies to make, which their width allows for.
    scoring = min(rows, even + picked) * 8 * width + max(estimates, min(rows, even + picked) * row_bytes)
    if source.sparsity:  # The clusters' means are dense, and may well outweigh the rows.
        kept += 8 * source.features * (2 * sum(ks) + 3 * THREADS_UNDER_A_CAP * max(ks))
    return kept + max(collecting, scoring) + THREADS_UNDER_A_CAP * _TABLES


def agreement_bytes(source: Source, k: int) -> int:
    """For the table of `k` clusters by the known classes. Classes that are numbers are read, to count them."""
    if source.truth is None:
        return 0
    if source.truth_names is not None:
        classes = len(source.truth_names)
    elif source.rows <= MAX_CLASSES or (classes := len(distinct_classes(source, MAX_CLASSES, False))) > MAX_CLASSES:
        classes = source.rows
    pairs = min(source.rows, k * classes * _RESULTS_AT_ONCE)
    return pairs * _PER_PAIR + classes * _PER_CLASS + THREADS_UNDER_A_CAP * _TABLES
