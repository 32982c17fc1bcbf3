"""`KMeans`, in the manner of scikit-learn."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from dkmeans.api import opening
from dkmeans.engine.context import Context, Progress
from dkmeans.errors import ClusteringWarning, DataError, OptionError
from dkmeans.fit import per_row
from dkmeans.fit.checks import Checks, check_shape
from dkmeans.fit.driver import build_model, solve
from dkmeans.fit.labelling import Predictor, measure_model
from dkmeans.fit.measure import measure
from dkmeans.fit.problem import Problem
from dkmeans.model import Model
from dkmeans.options.fitting import Settings
from dkmeans.options.sizes import parse_size
from dkmeans.readers.arrays.inputs import is_instance
from dkmeans.readers.source import Source


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Exact k-means on arrays, tables and stores of any size, on this machine's threads or the active Dask cluster.

    Parameters
    ----------
    n_clusters : int
    init : "auto", "k-means++", "random", an array of centres, or a fitted model
        "auto" searches a sample for the best centres before it iterates on all rows.
    n_init : int
        Restarts, of which the one with the least inertia is kept. "auto" rarely gains from more than one.
    max_iter : int
        The most iterations on all rows.
    tol : float
        Stop when the summed squared shift of the centres is at most this times the mean column variance.
    random_state : int, RandomState, Generator or None
        One seed gives one model, whatever the threads, workers, chunks and memory.
    metric : "euclidean" or "cosine"
    scale : None, "standard" or "minmax"
        Applied on the fly, stored in the model and applied again by `predict`. Centres are in the input's units.
    missing : "auto", "error", "skip" or "mean"
        "auto" skips rows with declared nodata and refuses any other NaN. A skipped row has the label -1.
    memory : str, int or None
        A cap, such as "2GB", on what the fit adds to each process that does the work.
    verbose : bool
        Report progress on standard error.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, n_features_in_, feature_names_in_ : as in scikit-learn
        `labels_` is a lazy Dask array unless the rows were in memory.
    cluster_sizes_ : the number of rows in each cluster
    cluster_ids_ : each centre's label, which is its position unless numbers were kept from an earlier result
    converged_ : whether `tol` was met on all rows
    history_ : a dict for each iteration, with its "shift" and, while they are small, its "centers"
    """

    _labels: Any = None
    _make_labels: Callable[[], Any] | None = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "auto",
        n_init: int = 1,
        max_iter: int = 300,
        tol: float = 1e-4,
        random_state: Any = None,
        metric: str = "euclidean",
        scale: str | None = None,
        missing: str = "auto",
        memory: str | int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.metric = metric
        self.scale = scale
        self.missing = missing
        self.memory = memory
        self.verbose = verbose

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        source, settings, context = self._prepare(X, sample_weight)
        fingerprint = source.fingerprint() if source.fingerprint else None
        with Problem(source, settings, context, [self.n_clusters], wants_sample=False) as data:
            (solution,) = solve(data, [self.n_clusters]).values()
            is_in_memory, is_local = _is_eager(X, source), data.passes.client is None
            gatherer = per_row.LabelGatherer(np.empty(source.rows, np.int32) if is_in_memory and is_local else None)
            (measured,) = measure(data, [solution.centers], [gatherer] if is_in_memory else [], "label")
            model = build_model(data, solution, measured)
        if source.fingerprint and source.fingerprint() != fingerprint:
            raise DataError(f"{source.name} changed while it was being fitted.")
        self._adopt(model, None if is_in_memory else source, fingerprint)
        if is_in_memory:
            self._labels = measured.probed[0].get("labels", gatherer.out)
        for warning in data.warnings:
            warnings.warn(warning, ClusteringWarning, stacklevel=2)
        return self

    def predict(self, X: Any) -> Any:
        """The label of each row's nearest centre."""
        source = self._open_like(X)
        return per_row.predict(source, self._predictor(), self._checks(source), self._context(), _is_eager(X, source))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre, in the fitted space."""
        source = self._open_like(X)
        return per_row.transform(source, self._predictor(), self._checks(source), self._context(), _is_eager(X, source))

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`."""
        return -measure_model(self._open_like(X, sample_weight), self._current_model(), self._context())[0].inertia

    def save(self, path: Any) -> None:
        """Write the model, without data or labels, as a Zarr group that `dkmeans.load` opens."""
        from dkmeans.results.models import save_model

        save_model(self._current_model(), path)

    @classmethod
    def from_model(cls, model: Model, source: Source | None = None) -> Self:
        """With the `source` that it was fitted on, `labels_` are made on first use."""
        options = dict(model.options)
        init = model.centers.copy() if options["init"] == "given" else options["init"]
        names = "n_init", "max_iter", "tol", "metric", "scale", "missing"
        estimator = cls(
            len(model.centers), init=init, random_state=options["seed"], **{name: options[name] for name in names}
        )
        estimator._adopt(model, source, source.fingerprint() if source and source.fingerprint else None)
        return estimator

    @property
    def labels_(self) -> Any:
        if self._labels is None:
            if self._make_labels is None:
                raise AttributeError("This model holds no labels_: it is not fitted, or was saved. Call predict.")
            self._labels, self._make_labels = self._make_labels(), None
        return self._labels

    @labels_.setter
    def labels_(self, labels: Any) -> None:
        self._labels = labels

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_model" in state:
            state.update(
                _make_labels=None,
                _predictors={},
                _labels=self._labels if isinstance(self._labels, np.ndarray) else None,
            )
        return state

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_clone__(self) -> Self:
        """A fitted model given as `init` stays fitted."""
        clone: Self = super().__sklearn_clone__()
        if isinstance(self.init, KMeans):
            clone.init = self.init
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing in ("skip", "mean")
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _prepare(self, X: Any, sample_weight: Any = None) -> tuple[Source, Settings, Context]:
        start = (
            self.init._current_model()
            if isinstance(self.init, KMeans)
            else getattr(self.init, "cluster_centers_", self.init)
        )
        n_init = 1 if isinstance(self.n_init, str) and self.n_init == "auto" else self.n_init
        settings = Settings(
            start, n_init, self.max_iter, self.tol, _seed(self.random_state), self.metric, self.scale, self.missing
        )
        context = self._context()
        like = start if isinstance(start, Model) else None
        source = opening.open(X, weights=_weights(sample_weight), like=like, memory=context.memory)
        if like and len(getattr(X, "columns", ())) > source.features + isinstance(sample_weight, str):
            raise DataError(
                f"X has {len(X.columns)} columns, but the model given as init has {source.features} features."
            )
        return source, settings, context

    def _context(self) -> Context:
        memory = None if self.memory is None else parse_size(self.memory)
        return Context(memory=memory, observe=_Reporter()) if self.verbose else Context(memory=memory)

    def _adopt(self, model: Model, source: Source | None, fingerprint: str | None) -> None:
        self._model, self._labels = model, None
        self._predictors: dict[str, Predictor] = {}
        self.cluster_centers_, self.cluster_sizes_ = model.centers.copy(), model.sizes
        self.cluster_ids_ = model.cluster_ids
        self.inertia_, self.n_iter_, self.converged_ = model.inertia, model.n_iter, model.converged
        self.n_features_in_ = model.centers.shape[1]
        self.history_ = [{"shift": shift} for shift in model.shifts.tolist()]
        for entry, centres in zip(self.history_, model.trail[1:], strict=False):
            entry["centers"] = centres
        self.__dict__.pop("feature_names_in_", None)
        if model.feature_names:
            self.feature_names_in_ = np.array(model.feature_names, object)
        self._make_labels = None
        if source is not None:
            self._make_labels = partial(_labels_of, model, source, self._context(), fingerprint)

    def _current_model(self) -> Model:
        """The model, with any change that the user has made to `cluster_centers_`."""
        check_is_fitted(self)
        centres = np.array(self.cluster_centers_, np.float64, order="C")
        if centres.shape[1:] != self._model.centers.shape[1:] or not centres.size or not np.isfinite(centres).all():
            raise OptionError(f"cluster_centers_ must be finite, with {self._model.centers.shape[1]} columns.")
        return replace(
            self._model, centers=centres, ids=self._model.ids if centres.shape == self._model.centers.shape else None
        )

    def _predictor(self) -> Predictor:
        """Laid out once, and again if the centres are edited."""
        predictor = self._predictors.get("last")
        if predictor is None or not np.array_equal(predictor.centres, self.cluster_centers_):
            model = self._current_model()
            predictor = self._predictors["last"] = Predictor(model.centers, model.space, model.ids)
        return predictor

    def _open_like(self, X: Any, sample_weight: Any = None) -> Source:
        if not hasattr(self, "_model"):
            check_is_fitted(self)
        memory = None if self.memory is None else parse_size(self.memory)
        source = opening.open(X, weights=_weights(sample_weight), like=self._model, memory=memory)
        check_shape(source)
        return source

    def _checks(self, source: Source) -> Checks:
        return Checks.of(source, self._model.options["missing"], self._model.space.cosine)


def load(path: Any) -> KMeans:
    """Open a saved model or a result folder."""
    from dkmeans.results.models import load_model

    return KMeans.from_model(load_model(path))


def _labels_of(model: Model, source: Source, context: Context, fingerprint: str | None) -> Any:
    predictor = Predictor(model.centers, model.space, model.ids)
    checks = Checks.of(source, model.options["missing"], model.space.cosine)
    return per_row.predict(source, predictor, checks, context, _is_eager(None, source), fingerprint)


def _is_eager(X: Any, source: Source) -> bool:
    """Whether per-row results are NumPy arrays: for rows that the caller holds, and not for files or lazy arrays."""
    return (
        isinstance(X, np.ndarray)
        or is_instance(X, "pandas", "DataFrame")
        or (isinstance(source.data, np.ndarray) and source.fingerprint is None)
    )


def _weights(sample_weight: Any) -> Any:
    """To `open`, a whole number would be a column's position."""
    return float(sample_weight) if isinstance(sample_weight, Integral) else sample_weight


def _seed(random_state: Any) -> Any:
    if isinstance(random_state, Integral):
        return random_state
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if not isinstance(random_state, np.random.RandomState | None):
        raise TypeError(
            f"random_state must be a whole number, a RandomState, a Generator or None, not {random_state!r}."
        )
    return int(check_random_state(random_state).randint(2**31 - 1))


class _Reporter:
    """One line for each stage and each iteration."""

    def __init__(self) -> None:
        self._last: tuple[str, int | None] | None = None

    def __call__(self, progress: Progress) -> None:
        if self._last != (progress.stage, progress.iteration):
            self._last = progress.stage, progress.iteration
            number = f" {progress.iteration}" if progress.iteration else ""
            shift = (
                ""
                if progress.shift is None
                else f": last shift {progress.shift:.3g}, tolerance {progress.tolerance:.3g}"
            )
            print(f"dkmeans: {progress.stage}{number}{shift}", file=sys.stderr)
