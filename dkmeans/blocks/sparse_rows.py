"""Compressed sparse rows, in the one form that blocks and readers pass on. Any value that is not stored is zero."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Kernels trust these arrays, which are contiguous and never changed. `sparse_checks.py` makes them."""

    values: NDArray[Any]
    """In float32 or float64."""
    columns: NDArray[np.int32]
    """Ascending within each row, with none repeated."""
    starts: NDArray[np.int64]
    """Where each row begins in those, from 0, and then where the last one ends."""
    features: int

    @classmethod
    def of_dense(cls, values: NDArray[Any], features: int) -> SparseRows:
        """`values` may be padded with zeros past the `features`."""
        columns = [np.flatnonzero(row != 0).astype(np.int32) for row in values]
        stored = [row[some] for row, some in zip(values, columns, strict=True)]
        starts = starts_of([len(some) for some in columns])
        return cls(
            np.concatenate([np.empty(0), *stored]), np.concatenate([np.empty(0, np.int32), *columns]), starts, features
        )

    @classmethod
    def of_scipy(cls, matrix: Any) -> SparseRows:
        """Of a matrix that has been checked, or that dkmeans itself has made."""
        matrix = matrix.tocsr()
        if not matrix.has_canonical_format:
            (matrix := matrix.copy()).sum_duplicates()
        values, columns = np.ascontiguousarray(matrix.data), np.ascontiguousarray(matrix.indices, np.int32)
        return cls(values, columns, matrix.indptr.astype(np.int64), matrix.shape[1])

    @classmethod
    def stack(cls, parts: Sequence[SparseRows]) -> SparseRows:
        if len(parts) == 1:
            return parts[0]
        values, columns, lengths = zip(*((part.values, part.columns, part.lengths) for part in parts), strict=True)
        return cls(
            np.concatenate(values), np.concatenate(columns), starts_of(np.concatenate(lengths)), parts[0].features
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.features

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.columns.nbytes + self.starts.nbytes

    @property
    def lengths(self) -> NDArray[np.int64]:
        """How many values each row stores."""
        return self.starts[1:] - self.starts[:-1]

    @property
    def owners(self) -> NDArray[np.intp]:
        """The row of each stored value."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, rows: slice | NDArray[Any]) -> SparseRows:
        """Consecutive rows share their values with these; any others are a copy."""
        if isinstance(rows, slice):
            first, last, step = rows.indices(len(self))
            if step != 1:
                return self[np.arange(first, last, step)]
            starts = self.starts[first : max(first, last) + 1]
            stored = slice(starts[0], starts[-1])
            return SparseRows(self.values[stored], self.columns[stored], starts - starts[0], self.features)
        firsts = self.starts[rows]
        lengths = self.starts[1:][rows] - firsts
        starts = starts_of(lengths)
        places = np.repeat(firsts - starts[:-1], lengths)
        places += np.arange(len(places))
        return SparseRows(self.values.take(places), self.columns.take(places), starts, self.features)

    def copy(self) -> SparseRows:
        return SparseRows(self.values.copy(), self.columns.copy(), self.starts.copy(), self.features)

    def with_values(self, values: NDArray[Any]) -> SparseRows:
        return SparseRows(values, self.columns, self.starts, self.features)

    def times(self, factors: NDArray[np.float64]) -> SparseRows:
        """Each row multiplied by its own factor."""
        return self.with_values(self.values * np.repeat(factors, self.lengths))

    def divided_by(self, divisors: NDArray[np.float64]) -> SparseRows:
        """Each row divided by its own divisor."""
        return self.with_values(self.values / np.repeat(divisors, self.lengths))

    def to_dense(self) -> NDArray[np.float64]:
        dense = np.zeros(self.shape)
        dense.reshape(-1)[self.owners * self.features + self.columns] = self.values
        return dense

    def to_scipy(self) -> Any:
        """It may share these arrays, so it must not be changed in place."""
        from scipy.sparse import csr_array

        starts = self.starts.astype(np.int32) if self.starts[-1] < 2**31 else self.starts
        return csr_array((self.values, self.columns, starts), self.shape)


def starts_of(lengths: Any) -> NDArray[np.int64]:
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def dense_width(stored: int, rows: int) -> int:
    """The features of a dense row that takes about as long to assign as one of these sparse rows."""
    return 32 + 6 * stored // max(rows, 1)
