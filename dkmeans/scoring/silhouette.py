"""The silhouette, (b - a) / max(a, b), from the distances between all pairs of rows.

A row of weight w counts as w rows. Its a leaves out one of them, or the whole row if w is below one, so whole
weights give the score of repeated rows, and small ones do not depend on their scale.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.pairs import Pairs
from dkmeans.model import Floats
from dkmeans.threads import raise_if_cancelled

_SLOTS = 2048
"""Clusters, over several labellings, that share one computation of the distances."""
_QUERIES = 256
"""Rows scored at once. With _SLOTS, their table of mean distances is 4 MB."""


class Silhouette(NamedTuple):
    score: float
    """NaN where fewer than two clusters have any weight."""
    error: float
    """Half the width of a 99% interval; 0 for an exact score."""
    values: Floats
    """The silhouettes of some or all rows, with their `labels`, and `weights` that stand for all rows."""
    labels: NDArray[np.int32]
    weights: Floats


UNDEFINED = Silhouette(np.nan, np.nan, np.empty(0), np.empty(0, np.int32), np.empty(0))


def coefficients(own: Floats, nearest: Floats, weights: Floats, masses: Floats) -> Floats:
    """From each row's mean distance to all of its cluster, whose weight is `masses`, and to the nearest other."""
    rest = masses - np.minimum(weights, 1)
    alone = rest <= 1e-12 * masses  # Zero, but for the rounding of `masses`.
    a = own * (masses / np.where(alone, 1, rest))
    larger = np.maximum(a, nearest)
    return np.divide(nearest - a, larger, out=np.zeros(len(a)), where=~alone & (larger > 0))


def _batches(sizes: Sequence[int]) -> Iterator[slice]:
    first = slots = 0
    for position, size in enumerate(sizes):
        if slots and slots + size > _SLOTS:
            yield slice(first, position)
            first, slots = position, 0
        slots += size
    yield slice(first, len(sizes))


def row_silhouettes(
    pairs: Pairs, weights: Floats, labellings: NDArray[np.int32], which: NDArray[np.intp], floor: float = 0.0
) -> Floats:
    """The silhouettes of the points `which` under each labelling, of two clusters or more. Weights are positive.

    `floor` is added to the squared distance between any two rows.
    """
    values = np.empty((len(labellings), len(which)))
    masses: list[Floats] = [np.bincount(labels, weights).astype(float) for labels in labellings]
    for batch in _batches([len(mass) for mass in masses]):
        edges = np.cumsum([0, *map(len, masses[batch])], dtype=np.int32)
        slots = np.ascontiguousarray(labellings[batch].T + edges[:-1])
        mass = np.concatenate(masses[batch])
        for first in range(0, len(which), _QUERIES):
            raise_if_cancelled()
            rows = which[first : first + _QUERIES]
            means = pairs.distance_sums(rows, floor, weights, slots, len(mass))
            homes = slots[rows].T, np.arange(len(rows))
            means[homes] -= weights[rows] * np.sqrt(floor)
            means /= np.where(mass > 0, mass, 1)[:, None]
            own = means[homes]
            means[homes] = means[mass == 0] = np.inf
            nearest = np.minimum.reduceat(means, edges[:-1])
            found = coefficients(own.ravel(), nearest.ravel(), np.tile(weights[rows], len(own)), mass[homes[0]].ravel())
            values[batch, first : first + _QUERIES] = found.reshape(own.shape)
    return values
