"""What a report on many clusters takes from the labelling read: a number for each cluster, and a few labels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.fit.labelling import Labelled
from dkmeans.model import Floats, Labels, Model

_SLAB_VALUES = 2**18
"""Of the centres at a time, so that no copy of them all is made."""


class Spreads(NamedTuple):
    errors: Floats
    """Each cluster's inertia."""
    labels: Labels
    """Of the rows to draw."""


class SpreadsCollector(NamedTuple):
    drawn: NDArray[np.int64]
    """Where the rows to draw are in the input, in order."""

    def collect(self, labelled: Labelled) -> Spreads:
        block, labels, squared = labelled.block, labelled.labels, labelled.squared
        weighted = squared if block.weights is None else squared * block.weights
        errors = np.bincount(labels + 1, weighted, labelled.labeller.k + 1)[1:]  # Skipped rows are in the first bin.
        here = self.drawn[slice(*np.searchsorted(self.drawn, [block.start, block.start + block.size]))]
        return Spreads(np.asarray(errors, float), labels[here - block.start])

    def merge(self, parts: Sequence[Spreads]) -> Spreads:
        errors, labels = zip(*parts, strict=True)
        return Spreads(sum(errors[1:], errors[0]), np.concatenate(labels))


def split_variance(model: Model, masses: Floats, errors: Floats) -> tuple[Floats, Floats, float]:
    """The mean of all rows, each feature's variance between the clusters, and the share of all variance that this is.

    The centres stand for the clusters' means. Under cosine a mean is shorter than its centre, by half the cluster's
    mean squared distance.
    """
    shares, step = masses / masses.sum(), 1 + _SLAB_VALUES // model.centers.shape[1]
    shortfalls = errors / np.where(masses > 0, 2 * masses, np.inf) * model.space.cosine

    def offsets(origin: Floats) -> Iterator[tuple[Floats, Floats]]:
        for first in range(0, len(masses), step):
            some = slice(first, first + step)
            yield shares[some], model.centers[some] * (1 - shortfalls[some, None]) - origin

    heaviest = model.centers[masses.argmax()]
    mean = heaviest + sum(weights @ apart for weights, apart in offsets(heaviest))
    between = np.asarray(sum(weights @ apart**2 for weights, apart in offsets(mean)))
    across, within = between @ model.space.factors**2, errors.sum() / masses.sum() - shares @ shortfalls**2
    return mean, between, float(across / (across + max(0, within))) if across else 0.0
