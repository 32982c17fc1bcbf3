"""What `KMeans` holds once it is fitted, and what it can then do."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dkmeans.api.arguments import is_eager, weights_of
from dkmeans.api.calls import public, warn
from dkmeans.api.label_records import LabelRecord
from dkmeans.api.opening import open_input
from dkmeans.api.per_row import PerRow
from dkmeans.api.progress import Reporter
from dkmeans.blocks.block import Block, join
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import as_block
from dkmeans.engine.context import Context
from dkmeans.errors import OptionError
from dkmeans.fit.checks import check_shape
from dkmeans.fit.labelling import Labeller
from dkmeans.fit.measure import measure
from dkmeans.fit.planning.needs import needs_of
from dkmeans.fit.runner import Runner
from dkmeans.fit.starts.ward import linkage_matrix
from dkmeans.fit.streaming.stream import Stream
from dkmeans.kernels.space import as_padded
from dkmeans.model import Floats, Labels, Model
from dkmeans.options.fitting import check_count
from dkmeans.options.reading import parse_size
from dkmeans.readers.cubes.features import centres_dataset
from dkmeans.readers.rows import read_rows
from dkmeans.readers.source import Source

if TYPE_CHECKING:
    import xarray as xr

_DEFAULT_CONTEXT = Context()
_BY_CLUSTER = ("sizes", "masses", "lengths", "prices")


class FittedKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """The half of `KMeans` that uses a model. It shows the model's values as scikit-learn's attributes."""

    memory: str | int | None
    verbose: bool
    notes_: tuple[str, ...]
    _stream: Stream | None = None
    """After `partial_fit`. `_model` is then made from it on first use."""
    _labels: Any = None
    _make_labels: Callable[[], Any] | None = None
    _has_batch = False
    """Whether `_make_labels` holds a copy of a batch in memory, whose labels a pickle keeps as it does a fit's."""

    @public
    def predict(self, X: Any) -> Any:
        """The label of each row's nearest centre or, with `prices_`, of that of least squared distance plus price."""
        source = self._open_like(X)
        return PerRow.labels(self._labeller(source)).over(source, self._context(), is_eager(X, source))

    @public
    def transform(self, X: Any) -> Any:
        """The distance from each row to each centre, in the fitted space."""
        source = self._open_like(X)
        return PerRow.distances(self._labeller(source), source).over(source, self._context(), is_eager(X, source))

    @public
    def nearest(self, X: Any, n: int) -> tuple[Any, Any]:
        """The `n` nearest centres of each row, exact and nearest first, as `(distances, labels)`.

        Both have a column for each rank. With no `prices_`, the first labels are those of `predict`. A skipped row has
        NaN and -1.
        Lazy results share their work if they are computed together, as by `dask.compute(distances, labels)`.
        """
        check_is_fitted(self, "_model")
        if (n := check_count("n", n)) > len(self.cluster_centers_):
            raise OptionError(f"n must be at most the number of clusters, {len(self.cluster_centers_):,}, not {n:,}.")
        source = self._open_like(X)
        distances, labels = PerRow.nearest(self._labeller(source), n).over(source, self._context(), is_eager(X, source))
        return distances, labels

    @public
    def linkage(self) -> Floats:
        """Ward's tree over the centres, weighted by their rows, as a linkage matrix for `scipy.cluster.hierarchy`.

        Its leaves are the rows of `cluster_centers_`. A height is the root of twice what the merge adds to the inertia.
        """
        model = self._current_model()
        masses = model.weights if model.weights.any() else np.ones(len(model.centers))
        return linkage_matrix(model.centers, masses, model.space.factors)

    @public
    def centers_on_grid(self) -> "xr.Dataset":
        """A cube's centres: each variable along `cluster` and its feature dimensions, and NaN where left out."""
        return centres_dataset(self._current_model())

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

    @cached_property
    def _model(self) -> Model:
        if self._stream is None:
            raise AttributeError("This KMeans is not fitted yet.")
        return self._stream.to_model()

    @cached_property
    def cluster_centers_(self) -> Floats:
        """The user's own copy. Between batches it is made only if it is asked for, as it may outweigh a batch."""
        return self._model.centers.copy()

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
        if hasattr(self, "_model"):
            labels = self.labels_ if self._has_batch else self._labels
            state.update(_model=self._model, _stream=None, _make_labels=None, _packed={})
            state["_labels"] = labels if isinstance(labels, np.ndarray) else None
        return state

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _context(self) -> Context:
        if self.memory is None and not self.verbose:
            return _DEFAULT_CONTEXT
        memory = None if self.memory is None else parse_size(self.memory)
        return Context(memory=memory, observe=Reporter()) if self.verbose else Context(memory=memory)

    def _adopt(self, model: Model) -> Self:
        self._show(model)
        self.cluster_centers_ = model.centers.copy()
        return self

    def _show(self, model: Model) -> None:
        """Set every attribute but the centres."""
        self._model, self._stream = model, None
        self._labels, self._make_labels, self._has_batch = None, None, False
        self._packed: dict[str, tuple[Model, Centres]] = {}
        self.cluster_sizes_, self.cluster_ids_ = model.sizes, model.cluster_ids
        self.prices_ = model.prices
        self.inertia_, self.n_iter_, self.converged_ = model.inertia, model.n_iter, model.converged
        self.n_features_in_, self.notes_ = model.centers.shape[1], ()
        self.history_ = [{"shift": shift} for shift in model.shifts.tolist()]
        for entry, centres in zip(self.history_, model.trail[1:], strict=False):
            entry["centers"] = centres
        self.__dict__.pop("feature_names_in_", None)
        if model.feature_names:
            self.feature_names_in_ = np.array(model.feature_names, object)

    def _adopt_stream(self, stream: Stream) -> None:
        if self._stream is None or self._stream.origin is not stream.origin:
            self._show(stream.origin)
        # Another thread may be about to cache the last batch's centres, which would then pass for the user's edit.
        # With a new dict they go into the old one.
        state = vars(self) | {"_stream": stream, "_packed": {}}
        for made_on_demand in "_model", "cluster_centers_":
            state.pop(made_on_demand, None)
        self.__dict__ = state
        self._labels, self._make_labels, self._has_batch = None, None, False
        self.cluster_sizes_, self.inertia_, self.n_iter_ = stream.clusters.sizes, stream.clusters.inertia, stream.n_iter
        self.converged_, self.history_ = False, [{"shift": stream.shift}]

    def _current_stream(self) -> Stream | None:
        """What `partial_fit` goes on from; None before any fit."""
        if "_model" not in vars(self) and "cluster_centers_" not in vars(self):
            return self._stream
        if not hasattr(self, "_model"):
            return None
        model = self._current_model()
        return self._stream if self._stream and model is self._model else Stream.of(model)

    def _label_later(
        self, source: Source, check_unchanged: Callable[[], None], is_in_memory: bool, record: LabelRecord
    ) -> None:
        """Have `labels_` made on first use: from the record if it holds them, or else from the fitted `source`."""
        if record.kept:
            self._make_labels = partial(np.concatenate, record.kept, dtype=np.int32)
        else:
            labeller = Labeller.for_new_rows(self._model, source)._replace(pricing=self._model.fitted_pricing)
            labels = PerRow.labels(labeller, record)
            if labeller.pricing and source.weights is not None:
                labels = labels._replace(fill=partial(_with_weights, source.weights, labels.fill))
            self._make_labels = partial(labels.over, source, self._context(), is_in_memory, check_unchanged)

    def _label_held_batch(self, source: Source, parts: Sequence[Block], context: Context, is_in_memory: bool) -> None:
        """Few streams use `labels_`, so they are made on first use: from the batch's copy, as buffers get reused."""
        stream = self._stream
        assert stream

        def label() -> Any:
            return _labels_of(replace(source, data=join(parts).values), stream.to_model(), context, is_in_memory, None)

        self._make_labels, self._has_batch = label, is_in_memory

    def _label_batch(
        self, source: Source, context: Context, check_unchanged: Callable[[], None], is_in_memory: bool
    ) -> None:
        label = partial(_labels_of, source, self._model, context, is_in_memory, check_unchanged)
        self._labels, self._make_labels = (label(), None) if is_in_memory else (None, label)

    def _current_model(self) -> Model:
        """The model, with any change that the user has made to `cluster_centers_`."""
        if not hasattr(self, "_model"):
            check_is_fitted(self, "_model")
        state = vars(self)  # Of one batch, though another thread may be adding the next.
        model = state.get("_model") or self._model
        if "cluster_centers_" not in state or np.array_equal(state["cluster_centers_"], model.centers):
            return model
        centres = np.array(state["cluster_centers_"], np.float64, order="C")
        if centres.shape[1:] != model.centers.shape[1:] or not centres.size or not np.isfinite(centres).all():
            raise OptionError(f"cluster_centers_ must be finite, with {model.centers.shape[1]} columns.")
        return _with_centres(model, centres)

    def _labeller(self, source: Source) -> Labeller:
        """The centres are packed once, and again if they are edited. The dict keeps `vars(self)` as `fit` left it."""
        last = self._packed.get("last")
        if last is None or not np.array_equal(last[0].centers, self.cluster_centers_):
            model = self._current_model()
            last = self._packed["last"] = model, Centres(as_padded(model.centers))
        return Labeller.for_new_rows(last[0], source, last[1])

    def _open_like(self, X: Any, sample_weight: Any = None, like: Model | None = None) -> Source:
        if like is None and not hasattr(self, "_model"):
            check_is_fitted(self, "_model")
        weights, memory = weights_of(sample_weight), self._context().memory
        source = open_input(X, weights=weights, like=like or self._model, memory=memory)
        check_shape(source)
        warn(source.warnings, source)
        return source


def _labels_of(
    source: Source, model: Model, context: Context, is_in_memory: bool, check_unchanged: Callable[[], None] | None
) -> Any:
    return PerRow.labels(Labeller.for_new_rows(model, source)).over(source, context, is_in_memory, check_unchanged)


def _with_weights(weights: Any, fill: Callable[..., object], block: Block, out: Labels) -> None:
    fill(as_block(block.values, read_rows(weights, block.start, block.start + block.size), start=block.start), out)


def _with_centres(model: Model, centres: Floats) -> Model:
    """The sizes and paths follow centres that were only put in another order. After any other edit they are unknown."""
    places = {centre.tobytes(): place for place, centre in enumerate(model.centers)}
    order = [places.get(centre.tobytes(), -1) for centre in centres]
    if sorted(order) == list(range(len(model.centers))):
        moved = {name: values[order] for name in _BY_CLUSTER if (values := getattr(model, name)) is not None}
        return replace(model, centers=centres, trail=model.trail[:, order], **moved)
    sizes, trail = np.zeros(len(centres), np.int64), np.empty((0, *centres.shape))
    ids = model.ids if len(centres) == len(model.centers) else None
    unknown: dict[str, Any] = dict.fromkeys(_BY_CLUSTER) | {"sizes": sizes}
    return replace(model, centers=centres, baseline=None, trail=trail, ids=ids, **unknown)
