"""The one shape that every input takes: rows that can be read in blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.sparse_rows import SparseRows, dense_width
from dkmeans.errors import DataError

if TYPE_CHECKING:
    import dask.array as da
    import pyarrow as pa
    import xarray as xr
    from numpy.typing import ArrayLike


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

    @property
    def reserve(self) -> int:
        """Bytes that a read of any length takes on top of that: the chunks or pages being decoded."""

    def read(self, start: int, stop: int) -> Any:
        """Rows `start` to `stop`, which need not be edges: an array, or `SparseRows`."""


# A Dask array has known chunk sizes here, and is otherwise chunked in any way.
Rows: TypeAlias = "NDArray[Any] | SparseRows | da.Array | Reader"


class ReadAgain(Exception):
    """Later rows overturned what was chosen by the first. Discard what was made of them all, and start again."""


class Sparsity(NamedTuple):
    """How the stored values of sparse rows are spread over them."""

    edges: NDArray[np.int64]
    """Some row offsets, from 0 to the row count, among them all at which the rows can be cut for free."""
    stored: NDArray[np.int64]
    """How many values come before each."""


@dataclass(frozen=True)
class Grid:
    """The cells of a cube, which are its rows in C order."""

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coordinates: Callable[[], xr.Dataset]
    """The coordinates of these dimensions, with their bounds and the grid mapping, not decoded."""
    mapping: str | None = None
    """The CF `grid_mapping` attribute of the variables."""


class LabelsFile(NamedTuple):
    """The file of the input's own format in which its labels go back."""

    name: str
    details: Mapping[str, Any] = {}
    """What its writer needs to know of the input, such as a raster's place on the earth."""
    dims: tuple[str, ...] | None = None
    """The only grid that the format can hold, if it cannot hold any."""


_ORIGINS = ("file_rows", "file_names", "keys")


@dataclass(frozen=True)
class Records:
    """What a table's labels are handed back with."""

    ids: tuple[str, ...] = ()
    batches: Callable[[], Iterator[pa.Table]] = lambda: iter(())
    """The `columns`, in row order."""
    parquet: bool = False
    """Whether the labels go back as Parquet rather than CSV."""
    file_rows: tuple[int, ...] = ()
    """How many rows each file gave, empty files included. With no `ids`, the labels say which row they are for."""
    file_names: tuple[str, ...] = ()
    """The same files, relative to the input; none if the input is a single file. Readers leave this to `opening`."""
    keys: tuple[str, ...] = ()
    """The Hive partition keys in `file_names` that go back with the labels. Also left to `opening`."""
    ids_repeat: bool = False
    """Whether the `ids` are just a frame's unnamed index, which may start again in each part. Also left to it."""

    kept: tuple[str, ...] = ()
    """Columns that go back with the labels only because they were asked for."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self.ids + self.kept

    def origins(self) -> dict[str, Any]:
        """The fields that say where rows came from, as JSON values, for a store to keep."""
        return {name: list(getattr(self, name)) for name in _ORIGINS} | {"ids_repeat": self.ids_repeat}

    def with_origins(self, stored: Mapping[str, Any]) -> Records:
        """The inverse of `origins`."""
        fields: dict[str, Any] = {name: tuple(stored.get(name, ())) for name in _ORIGINS}
        return replace(self, ids_repeat=stored.get("ids_repeat", False), **fields)


@dataclass(frozen=True)
class Source:
    """An opened input. Nothing large has been read yet."""

    data: Rows
    """Rows by features, of any float, integer or boolean type. A missing value is NaN."""
    weights: Rows | None = None
    truth: Rows | None = None
    """A number for each row's known class; NaN where it is unknown, or negative if there are `truth_names`."""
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
    opened_as: str | None = None
    """The `fingerprint` when the input was opened. What was learned then, such as a header, holds only for that."""
    locate: Callable[[int, int], str] | None = None
    """Words for the place of (row, feature) in the input's own terms, where indices would not do."""
    grid: Grid | None = None
    records: Records | None = None
    sparsity: Sparsity | None = None
    """Only for sparse rows."""
    feature_weights: NDArray[np.float64] | None = None
    """What a fit multiplies each feature's squared difference by."""
    labels_file: LabelsFile | None = None
    unencoded: Source | None = None
    """For a table with categories, dates or logarithms: the same with one feature for each column."""

    @property
    def rows(self) -> int:
        return int(self.data.shape[0])

    @property
    def features(self) -> int:
        return int(self.data.shape[1])

    @property
    def stored(self) -> int:
        """How many values the rows hold."""
        return int(self.sparsity.stored[-1]) if self.sparsity else self.rows * self.features

    @property
    def width(self) -> int:
        """The features of a dense row that takes as long to assign as one of these."""
        return dense_width(self.stored, self.rows) if self.sparsity else self.features

    @property
    def row_bytes(self) -> int:
        """In memory, on average. A sparse row has a column for each value, and its own start."""
        size: int = self.data.dtype.itemsize
        return 8 - -self.stored * (size + 4) // max(self.rows, 1) if self.sparsity else self.features * size

    def watch(self) -> Callable[[], None]:
        """A check, for any process, that raises if the stored input is no longer as it was when it was opened."""
        fingerprint = self.fingerprint or str
        return partial(_check_unchanged, self.name, fingerprint, self.opened_as or fingerprint())

    def on_grid(self, values: ArrayLike, name: str = "labels") -> xr.DataArray:
        """One value for each row, such as a model's `labels_`, on the cube's grid and with its coordinates."""
        import xarray as xr

        if self.grid is None:
            raise DataError(f"{self.name} is not a cube, so it has no grid.")
        flat: Any = values if hasattr(values, "reshape") else np.asarray(values)
        if flat.shape != (self.rows,):
            raise DataError(f"The grid has {self.rows:,} cells, but the values have shape {flat.shape}.")
        attributes = {"grid_mapping": self.grid.mapping} if self.grid.mapping else {}
        cube = xr.decode_cf(self.grid.coordinates())
        return cube.assign({name: (self.grid.dims, flat.reshape(self.grid.shape), attributes)})[name]


def _check_unchanged(name: str, fingerprint: Callable[[], str], expected: str) -> None:
    if fingerprint() != expected:
        raise DataError(f"{name} has changed since it was opened; open it again when nothing is writing to it.")
