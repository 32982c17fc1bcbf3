"""Each category, be it a feature or a kept column, as a bar for each cluster that is split by value."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.readers.columns.meanings import EMPTY, Meaning
from dkmeans.reports import words
from dkmeans.reports.ranking import largest, largest_in_order
from dkmeans.reports.segments.kept import Shares
from dkmeans.reports.subject import CROWD, Subject

_TINTS = ("#9ecae1", "#fdbf7f", "#a6d9a0", "#f4a6b7", "#c5b3e6", "#f0e08a", "#8fd8d2")
"""Pale, so that they bear dark text and are not taken for the clusters' colours."""
_REST = "#d5d9e0"


def feature_shares(subject: Subject, special: Mapping[int, Meaning], listed: NDArray[np.intp]) -> Iterator[Shares]:
    by_column = defaultdict(list)
    for at, meaning in special.items():
        if meaning.kind == "share":
            by_column[meaning.column].append(at)
    for column, features in by_column.items():
        if len(features) == 1:
            continue
        shares = np.vstack([subject.model.centers[listed[:, None], features], subject.mean[features]])
        yield Shares(column, [special[at].value for at in features], shares)


def breakdown(subject: Subject, listed: NDArray[np.intp], found: Shares, is_kept: bool) -> dict[str, Any]:
    """Of the largest of the `listed` clusters, and of the values that fill most of any one of them."""
    lines = largest_in_order(subject.model.sizes[listed], CROWD)
    shares = found.shares[[*lines, -1]]
    values = largest(shares.max(axis=0), len(_TINTS))
    values = values[largest(shares[-1, values])]
    legend = [(tint, found.values[at] or EMPTY) for tint, at in zip(_TINTS, values, strict=False)]
    parts = shares[:, values]
    if others := len(found.values) - len(values):
        legend.append((_REST, words.counted(others, "other")))
        parts = np.column_stack([parts, shares.sum(axis=1) - parts.sum(axis=1)])
    bars = [
        [(*entry, share) for entry, share in zip(legend, line, strict=True) if share > 1e-9] for line in parts.tolist()
    ]
    numbers = [*subject.ids[listed[lines]].tolist(), None]
    return {"column": found.column, "is_kept": is_kept, "legend": legend, "bars": list(zip(numbers, bars, strict=True))}
