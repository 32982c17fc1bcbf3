"""The quality of a set of centres, by plain NumPy in float64. No program's own figure is used."""

import numpy as np


def nearest(rows, centres):
    origin = np.median(centres, axis=0)  # Expanding the square loses digits far from the origin.
    rows, centres = rows - origin, centres - origin
    scores = rows @ (-2 * centres.T)
    scores += np.square(centres).sum(axis=1)
    return scores.argmin(axis=1)


def inertia(rows, centres):
    centres = np.asarray(centres, np.float64)
    step = max(256, 2**19 // max(centres.shape))
    total = 0.0
    for start in range(0, rows.shape[0], step):
        block = np.asarray(rows[start : start + step], np.float64)
        total += np.square(block - centres[nearest(block, centres)]).sum()
    return float(total)


def centroid_index(centres, means):
    """How many true means no centre maps to, or the reverse if that is more. 0 means the true clusters."""
    centres = np.asarray(centres, np.float64)
    return max(len(onto) - len(set(nearest(mapped, onto))) for mapped, onto in ((centres, means), (means, centres)))
