"""Which K a sweep's curves point to."""

from collections.abc import Mapping, Sequence

import numpy as np

from dkmeans.model import Floats
from dkmeans.scoring.structure import Standing

_FINALISTS = 4
"""Ks that are compared with noise. Few, since each costs several fits."""
_SHARPEST = 10
"""The limit of sharpness. Without one, a flat stretch of the curve would outweigh any silhouette."""
_REACH, _LEAST_REACH = 0.2, 2
"""A K is compared with those within this share of it, or this many if that is more."""


def sharpness(ks: Sequence[int], inertias: Floats, inertia_of_one: float) -> Floats:
    """For each K, how many times as steeply the log-log curve of inertia falls before it as after it.

    Without clusters that curve is a straight line. Each slope is the least flattering of those to the Ks nearby,
    so that one poor fit makes no elbow, and Ks farther off have no say. K = 1 gets NaN.
    """
    with_one = int(ks[0] > 1)
    places = np.array([1] * with_one + list(ks), float)
    heights = np.append([inertia_of_one] * with_one, inertias)
    x, y = np.log(places), np.log(np.maximum(heights / (heights[0] or 1), np.finfo(float).tiny))
    found = np.full(len(places), np.nan)
    for i in range(1, len(places)):
        reach = max(_LEAST_REACH, int(_REACH * places[i]))
        first = min(i - 1, int(np.searchsorted(places, places[i] - reach)))
        stop = max(i + 2, int(np.searchsorted(places, places[i] + reach, "right")))
        before = ((y[first:i] - y[i]) / (x[i] - x[first:i])).min()
        if i + 1 < len(places):
            after = ((y[i] - y[i + 1 : stop]) / (x[i + 1 : stop] - x[i])).max()
        else:  # The last K has no slope after it, and borrows the curve's lower quartile.
            after = np.quantile(-np.diff(y) / np.diff(x), 0.25)
        ratio = before / (max(after, 0) + before / _SHARPEST) if before > 0 else 0
        # Near the end of the range there is less evidence, so a power of 0.7 to 1 draws the ratio towards one.
        found[i] = ratio ** min(1, 0.7 + 0.3 * (places[-1] - places[i]) / reach)
    return found[with_one:]


def elbow(ks: Sequence[int], sharpnesses: Floats) -> int | None:
    """The largest K is never the elbow: nothing shows that the curve flattens after it."""
    inner = sharpnesses[:-1]
    return ks[int(np.nanargmax(inner))] if (inner > 0).any() else None


def finalists(ks: Sequence[int], silhouettes: Floats, sharpnesses: Floats) -> list[int]:
    """The best few by silhouette times sharpness, best first; a tie goes to the smaller K."""
    merits = silhouettes * np.maximum(sharpnesses, 1)
    return [ks[i] for i in np.argsort(-merits, kind="stable")[:_FINALISTS] if not np.isnan(merits[i])]


def ranking(standings: Mapping[int, Standing], sharpnesses: Mapping[int, float]) -> list[int]:
    """The finalists by their lead over noise times sharpness. Those that do not beat noise come last, as they were.

    The silhouette alone favours a small K wherever the data is long and thin, but then so does the noise's.
    """

    def merit(k: int) -> float:
        return 0 if standings[k].structure == "none" else standings[k].lead * max(sharpnesses[k], 1)

    return sorted(standings, key=merit, reverse=True)
