"""`KMeans`, in the manner of scikit-learn."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dkmeans.api.arguments import is_eager, seed_of, weights_of
from dkmeans.api.calls import notes_of, public, warn
from dkmeans.api.label_records import LabelRecord, LabelRecorder
from dkmeans.api.opening import open_input
from dkmeans.api.per_row import PerRow
from dkmeans.api.progress import Reporter
from dkmeans.blocks.centres import Centres
from dkmeans.engine.context import Context
from dkmeans.errors import DataError, OptionError
from dkmeans.fit.checks import check_shape
from dkmeans.fit.driver import fit
from dkmeans.fit.labelling import LabelCollector, Labeller
from dkmeans.fit.measure import measure
from dkmeans.fit.missing import MissingCollector, MissingCounts
from dkmeans.fit.needs import needs_of
from dkmeans.fit.problem import Problem
from dkmeans.fit.runner import Runner
from dkmeans.kernels.space import as_padded
from dkmeans.model import Floats, Model
from dkmeans.options.fitting import Settings, check_count
from dkmeans.options.reading import parse_size
from dkmeans.readers.source import Source


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """Exact k-means on arrays, tables and stores of any size, on this machine's threads or the active Dask cluster.

    Parameters
    ----------
    n_clusters : int
    init : "auto", "k-means++", "random", an array of centres, or a fitted model
        "auto" searches a sample for the best centres before it iterates on all rows.
    effort : "quick", "default" or "thorough"
        How hard `init="auto"` searches. Labels are exact for the final centres at every effort.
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
        Report progress, and the time left in each stage, on standard error.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, n_features_in_, feature_names_in_ : as in scikit-learn
        `labels_` is a lazy Dask array unless the rows were in memory.
    cluster_sizes_ : the number of rows in each cluster
    cluster_ids_ : each centre's label, which is its position unless numbers were kept from an earlier result
    converged_ : whether `tol` was met on all rows
    history_ : a dict for each iteration, with its "shift" and, while they are small, its "centers"
    notes_ : the choices made in reading the input, such as the role of each column, as sentences
    """

    notes_: tuple[str, ...]
    _labels: Any = None
    _make_labels: Callable[[], Any] | None = None

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = Settings.init,
        effort: str = Settings.effort,
        n_init: int = Settings.n_init,
        max_iter: int = Settings.max_iter,
        tol: float = Settings.tol,
        random_state: Any = None,
        metric: str = Settings.metric,
        scale: str | None = Settings.scale,
        missing: str = Settings.missing,
        memory: str | int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.effort = effort
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.metric = metric
        self.scale = scale
        self.missing = missing
        self.memory = memory
        self.verbose = verbose

    @public
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        source, settings, context = self._prepare(X, sample_weight)
        is_in_memory, check = is_eager(X, source), source.watch()
        with Problem(source, settings, context, [self.n_clusters], wants_sample=False) as problem:
            out = np.empty(source.rows, np.int32) if is_in_memory and problem.passes.client is None else None
            model, measured, _ = fit(
                problem, [LabelCollector(out) if is_in_memory else LabelRecorder(), MissingCollector()]
            )
        check()
        warn([*problem.warnings, *measured.find(MissingCounts).warnings(source)], source)
        self._adopt(model)
        self.notes_ = notes_of(source)
        if is_in_memory:
            self._labels = measured.find(np.ndarray) if out is None else out
        else:
            self._label_later(source, check, is_in_memory, measured.find(LabelRecord))
        return self

    @public
    def predict(self, X: Any) -> Any:
        """The label of each row's nearest centre."""
        source = self._open_like(X)
        return PerRow.labels(self._labeller(source)).over(source, self._context(), is_eager(X, source))

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    @public
    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre, in the fitted space."""
        source = self._open_like(X)
        return PerRow.distances(self._labeller(source), source).over(source, self._context(), is_eager(X, source))

    @public
    def nearest(self, X: Any, n: int) -> tuple[Any, Any]:
        """The `n` nearest centres of each row, exact and nearest first, as `(distances, labels)`.

        Both have a column for each rank. The first labels are those of `predict`; a skipped row has NaN and -1.
        Lazy results share their work if they are computed together, as by `dask.compute(distances, labels)`.
        """
        check_is_fitted(self, "_model")
        if (n := check_count("n", n)) > len(self.cluster_centers_):
            raise OptionError(f"n must be at most the number of clusters, {len(self.cluster_centers_):,}, not {n:,}.")
        source = self._open_like(X)
        distances, labels = PerRow.nearest(self._labeller(source), n).over(source, self._context(), is_eager(X, source))
        return distances, labels

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @public
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of `X`."""
        source = self._open_like(X, sample_weight)
        labeller = self._labeller(source)
        with Runner(source, self._context(), needs_of(source, [labeller.k])) as runner:
            return -measure(runner, [labeller], is_last=True)[0].inertia

    @public
    def save(self, path: Any) -> None:
        """Write the model, without data or labels, as a Zarr group that `dkmeans.load` opens."""
        from dkmeans.results.models import save_model

        save_model(self._current_model(), path)

    @classmethod
    def _from_model(cls, model: Model) -> Self:
        options = dict(model.options)
        options["init"] = model.centers.copy() if options["init"] == "given" else options["init"]
        return cls(len(model.centers), random_state=options.pop("seed"), **options)._adopt(model)

    @property
    @public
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
                _packed={},
                _labels=self._labels if isinstance(self._labels, np.ndarray) else None,
            )
        return state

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
        given = {each.name: getattr(self, each.name) for each in fields(Settings) if each.name != "seed"}
        init = self.init
        given["init"] = init._current_model() if isinstance(init, KMeans) else getattr(init, "cluster_centers_", init)
        given["n_init"] = 1 if isinstance(self.n_init, str) and self.n_init == "auto" else self.n_init
        settings, context = Settings(seed=seed_of(self.random_state), **given), self._context()
        like = settings.init if isinstance(settings.init, Model) else None
        source = open_input(X, weights=weights_of(sample_weight), like=like, memory=context.memory)
        if like and len(getattr(X, "columns", ())) > source.features + isinstance(sample_weight, str):
            raise DataError(
                f"X has {len(X.columns)} columns, but the model given as init has {source.features} features."
            )
        return source, settings, context

    def _context(self) -> Context:
        memory = None if self.memory is None else parse_size(self.memory)
        return Context(memory=memory, observe=Reporter()) if self.verbose else Context(memory=memory)

    def _adopt(self, model: Model) -> Self:
        self._model, self._labels, self._make_labels = model, None, None
        self._packed: dict[str, tuple[Model, Centres]] = {}
        self.cluster_centers_, self.cluster_sizes_ = model.centers.copy(), model.sizes
        self.cluster_ids_ = model.cluster_ids
        self.inertia_, self.n_iter_, self.converged_ = model.inertia, model.n_iter, model.converged
        self.n_features_in_, self.notes_ = model.centers.shape[1], ()
        self.history_ = [{"shift": shift} for shift in model.shifts.tolist()]
        for entry, centres in zip(self.history_, model.trail[1:], strict=False):
            entry["centers"] = centres
        self.__dict__.pop("feature_names_in_", None)
        if model.feature_names:
            self.feature_names_in_ = np.array(model.feature_names, object)
        return self

    def _label_later(
        self, source: Source, check_unchanged: Callable[[], None], is_in_memory: bool, record: LabelRecord
    ) -> None:
        """Have `labels_` made on first use: from the record if it holds them, or else from the fitted `source`."""
        if record.kept:
            self._make_labels = partial(np.concatenate, record.kept, dtype=np.int32)
        else:
            labels = PerRow.labels(Labeller.for_new_rows(self._model, source), record)
            self._make_labels = partial(labels.over, source, self._context(), is_in_memory, check_unchanged)

    def _current_model(self) -> Model:
        """The model, with any change that the user has made to `cluster_centers_`."""
        check_is_fitted(self, "_model")
        centres = np.array(self.cluster_centers_, np.float64, order="C")
        if centres.shape[1:] != self._model.centers.shape[1:] or not centres.size or not np.isfinite(centres).all():
            raise OptionError(f"cluster_centers_ must be finite, with {self._model.centers.shape[1]} columns.")
        return _with_centres(self._model, centres)

    def _labeller(self, source: Source) -> Labeller:
        """The centres are packed once, and again if they are edited. The dict keeps `vars(self)` as `fit` left it."""
        last = self._packed.get("last")
        if last is None or not np.array_equal(last[0].centers, self.cluster_centers_):
            model = self._current_model()
            last = self._packed["last"] = model, Centres(as_padded(model.centers))
        return Labeller.for_new_rows(last[0], source, last[1])

    def _open_like(self, X: Any, sample_weight: Any = None) -> Source:
        if not hasattr(self, "_model"):
            check_is_fitted(self, "_model")
        source = open_input(X, weights=weights_of(sample_weight), like=self._model, memory=self._context().memory)
        check_shape(source)
        warn(source.warnings, source)
        return source


def _with_centres(model: Model, centres: Floats) -> Model:
    """The sizes and paths follow centres that were only put in another order. After any other edit they are unknown."""
    if np.array_equal(centres, model.centers):
        return model
    places = {centre.tobytes(): place for place, centre in enumerate(model.centers)}
    order = [places.get(centre.tobytes(), -1) for centre in centres]
    if sorted(order) == list(range(len(model.centers))):
        masses = None if model.masses is None else model.masses[order]
        return replace(model, centers=centres, sizes=model.sizes[order], masses=masses, trail=model.trail[:, order])
    sizes, trail = np.zeros(len(centres), np.int64), np.empty((0, *centres.shape))
    ids = model.ids if len(centres) == len(model.centers) else None
    return replace(model, centers=centres, sizes=sizes, masses=None, baseline=None, trail=trail, ids=ids)


@public
def load(path: Any) -> KMeans:
    """Open a saved model or a result folder."""
    from dkmeans.results.models import load_model

    return KMeans._from_model(load_model(path))
