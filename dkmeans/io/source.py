"""The one shape that every input takes: rows that can be read in blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import dask.array as da


class Reader(Protocol):
    """Stored rows. It is small when pickled, safe across threads, and works on any worker that sees the store."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def edges(self) -> Sequence[int]:
        """Row offsets, from 0 to the row count, between which a read decodes nothing in vain."""

    @property
    def overhead(self) -> float:
        """Peak memory of a read, as a multiple of the bytes that it returns."""

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Rows `start` to `stop`, which need not be edges."""


# A Dask array has known chunk sizes here, and is otherwise chunked in any way.
Rows: TypeAlias = "NDArray[Any] | da.Array | Reader"


@dataclass(frozen=True)
class Source:
    """An opened input. Nothing large has been read yet."""

    data: Rows
    """Rows by features, of any float, integer or boolean type. A missing value is NaN."""
    weights: Rows | None = None
    truth: Rows | None = None
    """A number for each row's known class; negative or NaN where it is unknown."""
    truth_names: Sequence[str] | None = None
    """The name of class 0, 1, ..., where the classes were text."""
    feature_names: tuple[str, ...] | None = None
    name: str = "X"
    """How messages refer to the input. Never holds credentials."""
    has_nodata: bool = False
    """Whether the input declares its NaNs as nodata, which `missing="auto"` skips."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The reading options, as JSON values, that a model stores to read later input alike."""
    notes: tuple[str, ...] = ()
    """Choices made in reading, to show the user."""
    warnings: tuple[str, ...] = ()
    fingerprint: Callable[[], str] | None = None
    """A cheap digest of the stored input as it is at the time of the call; None for data in memory."""
    locate: Callable[[int, int], str] | None = None
    """Words for the place of (row, feature) in the input's own terms, where indices would not do."""

    @property
    def rows(self) -> int:
        return int(self.data.shape[0])

    @property
    def features(self) -> int:
        return int(self.data.shape[1])
