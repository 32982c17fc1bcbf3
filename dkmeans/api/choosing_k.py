"""`sweep` and `silhouette_score`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from dkmeans import limits
from dkmeans.api import opening
from dkmeans.api.kmeans import KMeans, _is_eager
from dkmeans.errors import ClusteringWarning, DataError, OptionError
from dkmeans.fit.checks import Checks
from dkmeans.fit.problem import Problem
from dkmeans.readers.source import Source
from dkmeans.scoring.labelled import distinct_labels, labelled_silhouette
from dkmeans.scoring.sweep import SweepResult, auto_sweep, first_auto_ks, run_sweep

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


class Sweep:
    """What `dkmeans.sweep` found.

    Attributes
    ----------
    best_k : the K that the scores favour. It is always given: see `structure` for whether it means anything.
    runners_up : the next best Ks, best first
    elbow_k : where the inertia curve bends most; None if there are too few Ks for a bend
    structure : "clear", "weak", or "none" when the data clusters no better than matched noise
    verdict : all that in a sentence
    table : a frame indexed by K, of inertia, silhouette, silhouette_error, calinski_harabasz and davies_bouldin
    models : a fitted `KMeans` for each K
    """

    def __init__(self, result: SweepResult, source: Source | None = None, is_eager: bool = False) -> None:
        import pandas as pd

        self._result = result
        self.best_k, self.runners_up, self.elbow_k = result.best_k, result.runners_up, result.elbow_k
        self.structure, self.verdict = result.structure, result.verdict
        self.table: pd.DataFrame = pd.DataFrame(result.table).set_index("k").astype(float)
        self.models = {k: KMeans.from_model(model, source) for k, model in result.models.items()}
        for model in self.models.values():
            if is_eager and model._make_labels:
                model._make_labels = partial(_computed, model._make_labels)

    def plot(self) -> Figure:
        """The scores against K, with the best K and the elbow marked."""
        from dkmeans.api.plotting import plot_curves

        return plot_curves(self._result)

    def __repr__(self) -> str:
        choices = f"best_k={self.best_k}, elbow_k={self.elbow_k}, structure={self.structure!r}"
        return f"Sweep({choices})\n{self.table}"


def _computed(make_labels: Callable[[], Any]) -> Any:
    """A large frame or a memory map is read in blocks, yet its labels are a NumPy array, as they are from a fit."""
    return np.asarray(make_labels())


def sweep(X: Any, ks: Iterable[int] | str = "auto", *, sample_weight: Any = None, **options: Any) -> Sweep:
    """Fit every K on shared reads of `X`, score each, and name the best.

    Parameters
    ----------
    X, sample_weight : as for `KMeans.fit`
    ks : the Ks, such as `range(2, 21)`; "auto" tries 2 to 20, and more while the best lies at the end
    options : those of `KMeans`, other than `n_clusters`
    """
    if "n_clusters" in options:
        raise TypeError("A sweep takes ks, such as range(2, 21), in place of n_clusters.")
    is_auto = isinstance(ks, str) and ks == "auto"
    if not is_auto and (isinstance(ks, str) or not isinstance(ks, Iterable)):
        raise TypeError(f'ks must be several whole numbers, such as range(2, 21), or "auto", not {ks!r}.')
    source, settings, context = KMeans(**options)._prepare(X, sample_weight)
    wanted: list[Any] = first_auto_ks(source.rows) if is_auto else list(islice(ks, limits.MAX_CLUSTERS + 1))
    if not wanted:
        raise OptionError("ks is empty: give at least one K.")
    fingerprint = source.fingerprint() if source.fingerprint else None
    with Problem(source, settings, context, wanted) as data:
        result = auto_sweep(data) if is_auto else run_sweep(data, wanted)
    if source.fingerprint and source.fingerprint() != fingerprint:
        raise DataError(f"{source.name} changed during the sweep.")
    for warning in data.warnings:
        warnings.warn(warning, ClusteringWarning, stacklevel=2)
    return Sweep(result, source, _is_eager(X, source))


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    sample_weight: Any = None,
    metric: str = "euclidean",
    scale: str | None = None,
    random_state: Any = 0,
    missing: str = "auto",
    memory: str | int | None = None,
) -> float:
    """The mean silhouette of `labels`: exact up to 10,000 rows, and beyond that estimated in bounded memory.

    Parameters
    ----------
    X, sample_weight, scale, missing, memory : as for `KMeans`
    labels : a number or a name for each row, in any kind of array. Rows labelled -1 are left out, and may hold NaN.
    metric : "euclidean", or "cosine" for Euclidean distances between the normalised rows
    random_state : seeds the sample
    """
    if labels is None:
        raise TypeError("labels must hold one label for each row, not None.")
    estimator = KMeans(metric=metric, scale=scale, random_state=random_state, missing=missing, memory=memory)
    source, settings, context = estimator._prepare(X, sample_weight)
    source = opening.open(source, truth=labels)
    values = distinct_labels(source)
    refuses_missing = not Checks.of(source, missing, metric == "cosine").allows_nan
    with Problem(
        source, settings if missing == "mean" else replace(settings, missing="skip"), context, [len(values)]
    ) as data:
        return labelled_silhouette(data, values, refuses_missing).score
