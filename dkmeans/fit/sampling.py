"""Samples, and how large they are. Sizes depend on the job alone: never on threads, time or the budget."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.dense import Floats
from dkmeans.engine.budget import row_cost
from dkmeans.engine.context import Arrays
from dkmeans.engine.loading import Block
from dkmeans.kernels.draws import one_in_each

_SAMPLE_VALUES = 2**23
_SAMPLE_ROWS = 2**18
_SMALL = 2**14
"""Up to this many rows, sampling saves nothing."""


class Sample(NamedTuple):
    rows: NDArray[Any]
    """In the stored type."""
    index: NDArray[np.int64]  # type: ignore[assignment]
    weights: Floats | None = None
    truth: NDArray[Any] | None = None

    @classmethod
    def of(cls, block: Block) -> "Sample":
        return cls(block.rows, np.arange(block.start, block.start + len(block.rows)), block.weights, block.truth)

    @classmethod
    def drawn(cls, block: Block, positions: NDArray[Any]) -> "Sample":
        return cls(block.rows, positions, block.weights, block.truth)._take(positions, positions + block.start)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Sample":
        return cls(**{name: arrays[name] for name in cls._fields if name in arrays})

    def arrays(self) -> Arrays:
        return {name: values for name, values in self._asdict().items() if values is not None}

    def take(self, positions: NDArray[Any]) -> "Sample":
        return self._take(positions, self.index[positions])

    def _take(self, positions: NDArray[Any], index: NDArray[np.int64]) -> "Sample":
        weights, truth = (None if values is None else values[positions] for values in (self.weights, self.truth))
        return Sample(self.rows.take(positions, axis=0), index, weights, truth)

    def period_for(self, size: int) -> int:
        return max(1, len(self.rows) // max(size, 1))

    def thinned(self, size: int, seed: int) -> "Sample":
        """From `size` to twice as many of the rows, if there are as many."""
        period = self.period_for(size)
        return self if period == 1 else self.take(one_in_each(seed, period, 0, len(self.rows)))


def join(parts: Sequence[Arrays], names: Sequence[str] = Sample._fields) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in names if name in parts[0]}


def search_effort(rows: int, features: int, k: int) -> float:
    """What a search may cost, in the unit of `row_cost`: some passes' worth, or more where even that is little."""
    one_pass = rows * row_cost(features, k)
    return max(min(20, 4 + k / 2) * one_pass, min(300 * one_pass, 2.5e6 * k, 4e9) + 4.5e6)


def search_rows(rows: int, features: int, k: int) -> int:
    affordable = search_effort(rows, features, k) / (60 * row_cost(features, k))
    # A search overfits few rows for each centre, the more so in many dimensions.
    useful = max(_SMALL, 400 * k, min(4 * _SMALL, k * (256 + 100 * features)))
    storable = max(_SAMPLE_VALUES // features, min(96 * k, 4 * _SAMPLE_VALUES // features))
    return int(min(rows, max(8 * k, min(affordable, useful, storable))))


def sample_rows(rows: int, features: int, k: int) -> int:
    """The survey's sample: searched in part, polished on as a whole, and scored."""
    useful = max(rows // 8, 40_000)
    return min(rows, max(search_rows(rows, features, k), min(useful, _SAMPLE_ROWS, _SAMPLE_VALUES // features)))
