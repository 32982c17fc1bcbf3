"""Whether clusters are any better than those that k-means finds in noise of the same shape.

The noise fills a box along the data's principal axes, with the data's variance along each. Of the shapes that have
no clusters, such a box splits about the most cleanly: better than a Gaussian does.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from dkmeans.blocks.dense import as_block
from dkmeans.blocks.pairs import DensePairs
from dkmeans.fit.starts.search import search
from dkmeans.model import Floats, Space
from dkmeans.scoring.estimate import WeightedSample
from dkmeans.scoring.silhouette import Silhouette, row_silhouettes
from dkmeans.scoring.statistics import effective_rows
from dkmeans.threads import map_directly

_TRIALS = 3
"""Draws of noise, whose scores are averaged."""
_ROWS, _ROWS_PER_CLUSTER = 2000, 8
"""The noise has the larger of these. Its silhouette takes all pairs of rows, so they are few."""
_MOST_CLUSTERS = 1024
"""The noise for a larger K is a part of the box that holds no more than these, so that its cost stops growing."""
_AXES = 64
"""Variance along further axes only adds a constant to every squared distance."""
_SHAPE_VALUES = 2**20
"""About the most values, 8 MB, from which the principal axes are found."""
_EFFORT = 5e6
"""The `effort` of the search for centres in the noise."""


class Standing(NamedTuple):
    structure: str
    noise: float
    """The silhouette of the noise's clusters."""
    lead: float
    """How far the data's silhouette is above that."""


class _Shape(NamedTuple):
    spreads: Floats
    rest: float
    centre: Floats | None
    """Under the cosine metric: the mean along each axis, and then its distance from all of them."""


def _in_few_columns(rows: Any, origin: Floats | None) -> tuple[Floats, Floats | None]:
    """Sparse points and an origin as dense ones, as far apart as they were, in no more columns than points."""
    from scipy.sparse import csr_array, vstack

    if rows.shape[1] <= rows.shape[0]:
        return rows.toarray(), origin
    both = vstack([rows, csr_array((1, rows.shape[1]) if origin is None else origin[None])])
    squares, vectors = np.linalg.eigh((both @ both.T).toarray())
    points = vectors * np.sqrt(squares.clip(0))
    return points[:-1], None if origin is None else points[-1]


def _shape_of(points: Any, draw: WeightedSample, origin: Floats | None, seed: int) -> _Shape:
    """`origin` is where the cosine metric has it among the points."""
    weights, most = draw.weights / draw.chances, max(256, min(8192, _SHAPE_VALUES // points.shape[1]))
    # Thin the sample by weight, but keep a quarter of the rows that it favoured: those of small clusters, and far ones.
    chances = np.minimum(
        1, np.maximum(most * weights / weights.sum(), (draw.chances > 2 * np.median(draw.chances)) / 4)
    )
    chosen = np.random.default_rng(seed).random(len(weights)) < chances + (len(weights) <= most)
    weights = (weights if len(weights) <= most else weights / chances)[chosen]
    rows = points[draw.which[chosen]]
    if not isinstance(rows, np.ndarray):
        rows, origin = _in_few_columns(rows, origin)
    rows -= (mean := np.average(rows, axis=0, weights=weights))
    rows *= np.sqrt(weights / weights.sum())[:, None]
    unit = 1 if origin is not None else np.abs(rows).max() or 1
    rows /= unit
    is_tall = len(rows) >= rows.shape[1]
    variances, vectors = np.linalg.eigh(rows.T @ rows if is_tall else rows @ rows.T)
    variances, vectors = variances[::-1].clip(0), vectors[:, : -_AXES - 1 : -1]
    # LAPACK's last bits depend on its threads: round them away.
    total = variances.sum() or 1
    spreads, rest = np.sqrt(variances[:_AXES] / total).round(4), round(variances[_AXES:].sum() / total, 6)
    if origin is None:
        return _Shape(spreads, rest, None)
    axes = vectors if is_tall else np.linalg.qr(rows.T @ vectors)[0]
    along = np.abs((mean - origin) @ axes)
    centre = np.append(along, np.sqrt(max(0, ((mean - origin) ** 2).sum() - (along**2).sum())))
    return _Shape(np.append(spreads, 0), rest, (centre / np.sqrt(total)).round(3))


def _trial(shape: _Shape, rows: int, k: int, seed: list[int]) -> tuple[float, float]:
    random = np.random.default_rng(seed)
    spreads = shape.spreads.copy()
    while k > _MOST_CLUSTERS:  # Half of the box has half of the rows and clusters, and clusters of the same shape.
        spreads[spreads.argmax()] /= 2
        rows, k = max(rows // 2, k // 2 + 1), k // 2
    points = random.uniform(-(3**0.5), 3**0.5, (rows, len(spreads))) * spreads  # Variance 1, scaled.
    if shape.centre is not None:
        points += shape.centre
        lengths = (points**2).sum(axis=1, keepdims=True)
        points *= np.sqrt(lengths.mean() / lengths)
    layout = search(as_block(points), Space.plain(points.shape[1]), k, _EFFORT, random)
    scored = np.arange(min(rows, _ROWS))
    values = row_silhouettes(DensePairs(points), np.ones(rows), layout.labels[None], scored, shape.rest)
    variance = points.var(axis=0).sum() + (shape.spreads**2 - spreads**2).sum()
    return float(values.mean()), float((variance - layout.error / rows) / (variance + shape.rest))


class Noise:
    """Noise that is matched to a weighted sample. On few rows chance alone makes clusters, so it has no more rows."""

    def __init__(self, points: Any, draw: WeightedSample, origin: Floats | None, seed: int, threads: int) -> None:
        self._shape, self._seed, self._threads = _shape_of(points, draw, origin, seed), seed, threads
        self._most_rows = effective_rows(draw.weights / draw.chances)

    def _rows(self, k: int) -> int:
        return int(max(k + 1, min(self._most_rows, max(_ROWS, _ROWS_PER_CLUSTER * k))))

    def compare(self, fits: Mapping[int, tuple[Silhouette, float]]) -> dict[int, Standing]:
        """For each K, from the data's silhouette and the share of its variance that the clusters explain."""
        trials = [(self._shape, self._rows(k), k, [self._seed, turn]) for k in fits for turn in range(_TRIALS)]
        found = np.reshape(map_directly(lambda trial: _trial(*trial), trials, self._threads), (-1, _TRIALS, 2))
        return {
            k: _judge(*fits[k], noise, explained, self._rows(k))
            for k, (noise, explained) in zip(fits, found.mean(axis=1).tolist(), strict=True)
        }


def _judge(silhouette: Silhouette, explained: float, noise: float, noise_explained: float, rows: int) -> Standing:
    lead = silhouette.score - noise
    # About four standard deviations of what chance does on this many rows, and a twentieth more.
    margin = max(min(noise, 1 - noise) * (2 / rows**0.5 + 0.05), 0.002) + silhouette.error
    is_far_ahead = lead >= min((1 - noise) / 4, 2 * noise)
    # Cutting the long tail off a single group also earns a good silhouette, but explains no more than noise does.
    explains_more = 1 - explained < 0.9 * (1 - noise_explained)
    is_clear = is_far_ahead and (explains_more or silhouette.score >= 0.9)
    return Standing("none" if lead <= margin else "clear" if is_clear else "weak", noise, lead)
