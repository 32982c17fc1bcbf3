"""The plain definitions that results are held to, and data to try them on."""

import numpy as np

_random = np.random.default_rng(0)
GROUPS = np.arange(600) % 3
BLOBS = _random.normal(size=(600, 2)) + 10 * GROUPS[:, None]
UNIFORM = _random.random((600, 2))


def squared_distances(rows, centres, factors=None):
    """Squared differences, summed in column order, in float64."""
    squares = np.zeros((len(rows), len(centres)))
    for f in range(rows.shape[1]):
        difference = rows[:, f, None].astype(np.float64) - centres[:, f]
        squares += (difference if factors is None else difference * factors[f]) ** 2
    return squares


def nearest(rows, centres, factors=None):
    return squared_distances(rows, centres, factors).argmin(axis=1)


def same_groups(labels, others):
    pairs = np.unique(np.column_stack([labels, others]), axis=0)
    return len(pairs) == len(np.unique(labels)) == len(np.unique(others))


def overlapping(rows, features, groups, seed=0):
    """Groups that take Lloyd's algorithm many iterations."""
    random = np.random.default_rng(seed)
    return 1.5 * random.normal(size=(groups, features))[random.integers(groups, size=rows)] + random.normal(
        size=(rows, features)
    )
