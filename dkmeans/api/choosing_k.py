"""`sweep` and `silhouette_score`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from dkmeans import limits
from dkmeans.api.arguments import is_eager
from dkmeans.api.calls import notes_of, public, warn
from dkmeans.api.kmeans import KMeans
from dkmeans.api.label_records import LabelRecord, LabelRecorder
from dkmeans.api.opening import open_input
from dkmeans.engine.context import Context
from dkmeans.errors import OptionError
from dkmeans.fit.checks import Checks, check_shape
from dkmeans.fit.missing import MissingCollector, MissingCounts
from dkmeans.fit.problem import Problem
from dkmeans.options.fitting import check_count
from dkmeans.readers.source import Source
from dkmeans.scoring.labelled import distinct_labels, labelled_silhouette
from dkmeans.scoring.memory import silhouette_bytes
from dkmeans.scoring.sweep import SweepResult, first_auto_ks, run_sweep

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_MOST_KEPT_LABELS = 2**25
"""A sweep of rows in memory keeps the labels of all its Ks, mostly a byte each, if they are no more than this."""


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

    def __init__(self, result: SweepResult) -> None:
        import pandas as pd

        self._result = result
        self.best_k, self.runners_up, self.elbow_k = result.best_k, result.runners_up, result.elbow_k
        self.structure, self.verdict = result.structure, result.verdict
        self.table: pd.DataFrame = pd.DataFrame(result.table).set_index("k").astype(float)
        self.models = {k: KMeans._from_model(model) for k, model in result.models.items()}

    def plot(self) -> Figure:
        """The scores against K, with the best K and the elbow marked."""
        from dkmeans.api.plotting import plot_curves

        return plot_curves(self._result)

    def __repr__(self) -> str:
        choices = f"best_k={self.best_k}, elbow_k={self.elbow_k}, structure={self.structure!r}"
        return f"Sweep({choices})\n{self.table}"


def _with_room_to_score(context: Context, source: Source, ks: Sequence[int]) -> Context:
    if context.memory is None:
        return context
    check_shape(source)
    ks = [check_count("n_clusters", k) for k in ks]
    return replace(context, set_aside=silhouette_bytes(source, ks))


@public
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
    check_unchanged, is_in_memory = source.watch(), is_eager(X, source)
    room = min(_MOST_KEPT_LABELS, context.memory // 16) if context.memory else _MOST_KEPT_LABELS
    with Problem(source, settings, _with_room_to_score(context, source, wanted), wanted) as problem:
        recorder = LabelRecorder(set(wanted) if is_in_memory and source.rows * len(wanted) <= room else ())
        result = run_sweep(problem, is_auto, [recorder, MissingCollector()])
    check_unchanged()
    warn([*problem.warnings, *result.measured[result.best_k].find(MissingCounts).warnings(source)], source)
    found = Sweep(replace(result, measured={}))
    for k, model in found.models.items():
        model.notes_ = notes_of(source)
        model._label_later(source, check_unchanged, is_in_memory, result.measured[k].find(LabelRecord))
    return found


@public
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
    source = open_input(source, truth=labels)
    warn(source.warnings, source)
    values = distinct_labels(source)
    refuses_missing = not Checks.of(source, missing, metric == "cosine").allows_nan
    settings = settings if missing == "mean" else replace(settings, missing="skip")
    with Problem(source, settings, _with_room_to_score(context, source, [len(values)]), [len(values)]) as problem:
        return labelled_silhouette(problem, values, refuses_missing).score
