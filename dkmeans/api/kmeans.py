"""`KMeans`, in the manner of scikit-learn."""

from dataclasses import fields
from typing import Any, Self

import numpy as np

from dkmeans.api.arguments import is_eager, seed_of, weights_of
from dkmeans.api.calls import notes_of, public, warn
from dkmeans.api.fitted import FittedKMeans
from dkmeans.api.label_records import LabelRecord, LabelRecorder
from dkmeans.api.opening import open_input
from dkmeans.engine.context import Context
from dkmeans.errors import DataError, OptionError
from dkmeans.fit.driver import fit
from dkmeans.fit.idle_features import without_idle_features
from dkmeans.fit.labelling import LabelCollector
from dkmeans.fit.missing import MissingCollector, MissingCounts
from dkmeans.fit.problem import Problem
from dkmeans.fit.streaming.batches import HeldBatch, is_small, read_batch
from dkmeans.fit.streaming.first_batch import first_model
from dkmeans.fit.streaming.stream import Stream
from dkmeans.model import Model
from dkmeans.options.fitting import Settings, asks_for_bounds, check_choice, check_count
from dkmeans.readers.source import Source


class KMeans(FittedKMeans):
    """Exact k-means on arrays, tables and stores of any size, on this machine's threads or the active Dask cluster.

    Parameters
    ----------
    n_clusters : int
    init : "auto", "k-means++", "random", an array of centres, a fitted model, or a function
        "auto" searches a sample for the best centres before it iterates on all rows.
        A function is called as `init(X, n_clusters, random_state)`, with a sample if the rows are not in memory.
    effort : "quick", "default" or "thorough"
        How hard `init="auto"` searches. Labels are exact for the final centres at every effort.
    n_init : int or "auto"
        Restarts, of which the one with the least inertia is kept. `init="auto"` rarely gains from more than one.
        "auto" is ten for `init="random"` or a function, and otherwise one.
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
    size_min, size_max : int or None
        Hard bounds on each cluster's rows, whatever they weigh. `labels_` is the cheapest assignment within them.
    equal_sizes : bool
        Sizes differ by one row at most.
    memory : str, int or None
        A cap, such as "2GB", on what the fit adds to each process that does the work.
    verbose : bool
        Report progress, and the time left in each stage, on standard error.
    algorithm : "lloyd" or "elkan"
    copy_x : bool
        Taken for scikit-learn's sake. Both algorithms give the same result, and `X` is never changed.

    Attributes
    ----------
    cluster_centers_, labels_, inertia_, n_iter_, n_features_in_, feature_names_in_ : as in scikit-learn
        `labels_` is a lazy Dask array unless the rows were in memory.
    cluster_sizes_ : the number of rows in each cluster
    cluster_ids_ : each centre's label, which is its position unless numbers were kept from an earlier result
    prices_ : with bounds, what `predict` adds to the squared distance to each centre; otherwise None
    converged_ : whether `tol` was met on all rows
    history_ : a dict for each iteration, with its "shift" and, while they are small, its "centers"
    notes_ : the choices made in reading the input, such as the role of each column, as sentences
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = Settings.init,
        effort: str = Settings.effort,
        n_init: int | str = Settings.n_init,
        max_iter: int = Settings.max_iter,
        tol: float = Settings.tol,
        random_state: Any = None,
        metric: str = Settings.metric,
        scale: str | None = Settings.scale,
        missing: str = Settings.missing,
        size_min: int | None = Settings.size_min,
        size_max: int | None = Settings.size_max,
        equal_sizes: bool = Settings.equal_sizes,
        memory: str | int | None = None,
        verbose: bool = False,
        algorithm: str = "lloyd",
        copy_x: bool = True,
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
        self.size_min = size_min
        self.size_max = size_max
        self.equal_sizes = equal_sizes
        self.memory = memory
        self.verbose = verbose
        self.algorithm = algorithm
        self.copy_x = copy_x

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
    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Give each row to its nearest centre, and move each centre to the mean of all the rows that it has been given.

        It goes on from a fit or a loaded model. Otherwise the first batch decides the scaling and the first centres.
        `labels_` are then those of this batch, while `inertia_` and `cluster_sizes_` count all batches.
        """
        if asks_for_bounds(self) or getattr(self, "prices_", None) is not None:
            raise OptionError("partial_fit cannot keep bounds on the sizes, which need all rows at once; use fit.")
        if stream := self._current_stream():
            source, context = self._open_like(X, sample_weight, stream.origin), self._context()
        else:
            source, settings, context = self._prepare(X, sample_weight)
            stream = Stream.of(first_model(source, settings, context, check_count("n_clusters", self.n_clusters)))
            warn(source.warnings, source)
        if is_small(source, context):
            held = HeldBatch(source, stream.origin)
            self._adopt_stream(stream.with_batch(held))
            self._label_held_batch(source, held.parts, context, is_eager(X, source))
        else:
            check = source.watch()
            with read_batch(source, stream.origin, context) as batch:
                stream = stream.with_batch(batch)
            check()
            self._adopt_stream(stream)
            self._label_batch(source, context, check, is_eager(X, source))
        self.notes_ = notes_of(source)
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        return self.fit(X, sample_weight=sample_weight).transform(X)

    @classmethod
    def _from_model(cls, model: Model) -> Self:
        options = dict(model.options)
        options["init"] = model.centers.copy() if options["init"] == "given" else options["init"]
        return cls(len(model.centers), random_state=options.pop("seed"), **options)._adopt(model)

    def __sklearn_clone__(self) -> Self:
        """A fitted model given as `init` stays fitted."""
        clone: Self = super().__sklearn_clone__()
        if hasattr(self.init, "cluster_centers_"):
            clone.init = self.init
        return clone

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing in ("skip", "mean")
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _prepare(self, X: Any, sample_weight: Any = None) -> tuple[Source, Settings, Context]:
        given = {each.name: getattr(self, each.name) for each in fields(Settings) if each.name != "seed"}
        init = self.init
        given["init"] = init._current_model() if isinstance(init, KMeans) else getattr(init, "cluster_centers_", init)
        if isinstance(self.n_init, str) and self.n_init == "auto":
            is_random = callable(init) or (isinstance(init, str) and init == "random")
            given["n_init"] = 10 if is_random else 1
        check_choice(("lloyd", "elkan"), "algorithm", self.algorithm)
        settings, context = Settings(seed=seed_of(self.random_state), **given), self._context()
        like = settings.init if isinstance(settings.init, Model) else None
        source = open_input(X, weights=weights_of(sample_weight), like=like, memory=context.memory)
        if like and len(getattr(X, "columns", ())) > source.features + isinstance(sample_weight, str):
            raise DataError(
                f"X has {len(X.columns)} columns, but the model given as init has {source.features} features."
            )
        return without_idle_features(source, settings.missing, context), settings, context


@public
def load(path: Any) -> KMeans:
    """Open a saved model or a result folder."""
    from dkmeans.results.models import load_model

    return KMeans._from_model(load_model(path))
