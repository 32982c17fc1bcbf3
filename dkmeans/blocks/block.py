"""What the algorithms may ask of rows in memory: survey them, assign them, measure them, and take some of them.

Nothing above this package knows how a block stores its rows; `dense` and `sparse` are the implementations.
A *point* is a stored row as the model's `Space` sees it: in float64, filled in and, under cosine, normalised.
A row is *usable* if its point is finite. Any other is skipped, and has the label -1.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.centres import Centres, CentreValues
from dkmeans.blocks.exact import ONE, AnySums, Exact, Extent, Moments
from dkmeans.kernels.dense.nearest import SHARD, Nearest
from dkmeans.kernels.space import DOUBLES
from dkmeans.kernels.sums.limbs import Sums, limb_units, zero_sums
from dkmeans.model import Floats, Labels, Space

ASSIGNMENT_ROW_BYTES = 8
"""What an assignment holds for each row: a label and a margin."""
ASSIGNMENT_FIXED_BYTES = 2**16
"""The most that it holds beside those and its sums. Three quarters are a workspace, which it gives up if shrunk."""
MOST_UNSHARDED = 2 * SHARD
"""Up to this many centres, labelling of dense rows screens them all at once."""


class ColumnSummary(NamedTuple):
    """Of the usable rows' points, unweighted."""

    rows: int
    mean: Floats
    squares: Floats
    """Summed squared deviations from the mean."""
    minimum: Floats
    maximum: Floats
    extent: Extent


class Distances(NamedTuple):
    squared: Floats
    """From each row to the centre of its label; NaN where that is -1."""
    total: tuple[float, float]
    """The weighted sum over all rows, as a leading and a trailing part."""


class Assignment(Protocol):
    """A block's labels and its clusters' exact sums, kept up to date as the centres move.

    It remembers how safe each label is, so that an update after a small move looks at few rows.
    """

    @property
    def sums(self) -> AnySums: ...

    @property
    def labels(self) -> Labels: ...

    def update(self, centres: Centres) -> AnySums:
        """Give each row the label of its nearest centre. The labels change in place, and so may the sums."""

    def met_bad_values(self) -> bool:
        """Whether the last update may have met a value that is NaN, infinite or huge."""

    def shrink(self, allowance: float) -> bool:
        """Drop all but `allowance` bytes of rows, keeping those nearest a boundary. Says whether that can help."""

    def can_update(self, centres: Centres) -> bool:
        """Whether every row that `shrink` dropped is sure to keep its label under `centres`."""


@dataclass(frozen=True, eq=False)
class Block(ABC):
    """Consecutive rows of the input, or a sample of its rows."""

    values: Any
    weights: Floats | None = None
    truth: NDArray[Any] | None = None
    """Each row's known class."""
    start: int = 0
    """The input's row at which consecutive rows begin."""
    sampled: NDArray[np.int64] | None = None
    """Or, for a sample, where each of its rows is in the input."""

    @property
    def size(self) -> int:
        return int(self.values.shape[0])

    @property
    def features(self) -> int:
        return int(self.values.shape[1])

    @property
    def width(self) -> int:
        """The features of a dense row that takes as long to assign as one of these."""
        return self.features

    @property
    def index(self) -> NDArray[np.int64]:
        """Each row's position in the input."""
        return np.arange(self.start, self.start + self.size) if self.sampled is None else self.sampled

    @property
    def weights_or_ones(self) -> Floats:
        return np.ones(self.size) if self.weights is None else self.weights

    @property
    def total_weight(self) -> float:
        return float(self.size if self.weights is None else self.weights.sum())

    # Survey

    @abstractmethod
    def survey(self, space: Space) -> ColumnSummary: ...

    def moments(self, space: Space, summary: ColumnSummary) -> Moments:
        """The weighted moments of the usable rows, of which `summary` is the survey."""
        is_weighted = self.weights is not None
        products = summary.extent.including(ONE).times(ONE if self.weights is None else Extent.of(self.weights))
        terms = 4 * self.size  # A weighted square is added in four parts, none of them rounded.
        plain = zero_sums(1, self.features, limb_units(*products, terms), is_weighted)
        squares = zero_sums(1, self.features, limb_units(*products.times(summary.extent), terms), False)
        self._add_moments(space, plain, squares)
        exponent, totals = Exact.of(plain)
        weight = totals[-DOUBLES] if is_weighted else summary.rows << -exponent
        return Moments(Exact(exponent, [*totals[: self.features], weight]), Exact.of(squares))

    def present_totals(self) -> tuple[Exact, Exact]:
        """For each column, over the values that are not NaN: their weighted sum, and their weight."""
        nan_as_zero = Space(np.ones(self.features), np.zeros(self.features))
        summary = self.survey(nan_as_zero)
        return self.moments(nan_as_zero, summary).sums, self._present_weights(nan_as_zero, summary)

    @abstractmethod
    def _add_moments(self, space: Space, plain: Sums, squares: Sums) -> None: ...

    @abstractmethod
    def _present_weights(self, space: Space, summary: ColumnSummary) -> Exact: ...

    @abstractmethod
    def count_missing(self, positions: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """How many NaNs there are in each of these rows, and in each column among them."""

    @abstractmethod
    def usable(self, space: Space) -> NDArray[np.bool_]: ...

    @abstractmethod
    def first_bad_value(self, allows_nan: bool, cosine: bool) -> tuple[int, int, float] | None:
        """The row, column and value of the first that is past the limits, if any is. Slow beside the kernels."""

    # Assign

    @abstractmethod
    def assignment(self, space: Space, k: int, units: Floats | None = None, spare_bytes: float = 0) -> Assignment:
        """For up to `k` centres, with sums in these `units`; without them it labels once, and keeps no sums.

        It may use `spare_bytes` for each row to make its updates quicker.
        """

    @abstractmethod
    def zero_sums(self, k: int, units: Floats) -> AnySums: ...

    @abstractmethod
    def move_rows(self, sums: Any, space: Space, new: NDArray[Any], old: NDArray[Any] | None = None) -> AnySums:
        """Add each row to `sums` under its `new` label unless that is -1, and take it from under its `old` one.

        Dense sums, which any block can add to, change in place. Sparse ones do not, so use the result.
        """

    @abstractmethod
    def hold_centres(self, centres: Floats) -> CentreValues:
        """A copy of a model's centres, in the form in which they are iterated on with this kind of block."""

    # Measure

    @abstractmethod
    def distances(self, space: Space, centres: CentreValues | Centres, labels: NDArray[Any]) -> Distances:
        """From each row to the centre that its label names, whether or not that is the nearest."""

    def remeasure(self, space: Space, centres: Centres, labels: Labels, squared: Floats, least: float) -> Floats:
        """`distances` for ranking rows: from about `least` up, their last bits are those of any kind of block."""
        return squared

    @abstractmethod
    def distance_table(self, space: Space, centres: Centres, out: NDArray[Any]) -> bool:
        """Fill `out` with every row's distance to every centre. Says whether it may have met a bad value."""

    @abstractmethod
    def nearest_few(self, space: Space, centres: Centres, count: int) -> Nearest:
        """Each row's `count` nearest centres, nearest first. Its working memory does not grow with their number."""

    def nearest(self, space: Space, centres: Floats) -> tuple[Labels, Floats]:
        """Each row's label and squared distance."""
        held = Centres(self.hold_centres(centres))
        labels = self.labels(space, held)[0]
        return labels, self.distances(space, held, labels).squared

    def labels(self, space: Space, centres: Centres) -> tuple[Labels, Callable[[], bool]]:
        """With nothing remembered: each row's label, and a test of whether that may have met a bad value."""
        assignment = self.assignment(space, len(centres.values))
        assignment.update(centres)
        return assignment.labels, assignment.met_bad_values

    # Take

    @abstractmethod
    def points(self, space: Space, positions: NDArray[Any] | slice = slice(None)) -> Floats:
        """The points of these rows, as a dense array. They are not scaled."""

    @abstractmethod
    def held_points(self, space: Space, positions: NDArray[Any] | slice = slice(None)) -> CentreValues:
        """The same in the form of `hold_centres`, which for sparse rows is sparse."""

    @abstractmethod
    def medians(self, space: Space) -> Floats:
        """Of each column of the points."""

    @abstractmethod
    def scaled_points(self, space: Space, origin: Floats) -> Any:
        """`(points - origin) * factors`: a dense array or, for sparse rows and a sparse origin, a SciPy CSR array."""

    def take(self, positions: NDArray[Any] | slice) -> Self:
        weights, truth = (None if column is None else column[positions] for column in (self.weights, self.truth))
        if self.sampled is None and isinstance(positions, np.ndarray):
            index = positions + self.start  # Without listing every row first.
        else:
            index = self.index[positions]
        return type(self)(self._rows_at(positions), weights, truth, sampled=index)

    @abstractmethod
    def _rows_at(self, positions: NDArray[Any] | slice) -> Any: ...

    @classmethod
    @abstractmethod
    def _stack(cls, values: Sequence[Any]) -> Any: ...


def join(blocks: Sequence[Block]) -> Block:
    """The rows of all the blocks, in order."""
    kind, first = type(blocks[0]), blocks[0]
    weights = None if first.weights is None else np.concatenate([block.weights_or_ones for block in blocks])
    truth = None if first.truth is None else np.concatenate([np.asarray(block.truth) for block in blocks])
    index = np.concatenate([block.index for block in blocks])
    return kind(kind._stack([block.values for block in blocks]), weights, truth, sampled=index)
