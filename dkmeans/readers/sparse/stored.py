"""Compressed sparse rows in files or stores, read in blocks. What is stored in another way is rewritten once."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.sparse_checks import (
    as_sparse_rows,
    check_index_type,
    check_indices,
    check_starts,
    checked_rows,
    malformed,
    value_type,
)
from dkmeans.blocks.sparse_rows import SparseRows, starts_of
from dkmeans.readers.rows import cut, read_rows
from dkmeans.readers.source import Rows, Sparsity
from dkmeans.readers.spill import RowBuffer
from dkmeans.storage.scratch import ScratchFolder

SLAB = 2**19
"""Values that are rewritten at a time. With their copies they take some 30 MB."""
_EDGE_VALUES = 2**17
"""About how far apart edges lie, a row counting as one more value: a megabyte or two, small against any block."""

Entries = tuple[NDArray[Any], NDArray[Any], NDArray[Any]]
"""Some values of a matrix, their rows and their columns."""


class Compressed(NamedTuple):
    """The three arrays of a matrix that is compressed by rows, not yet checked. Each is one-dimensional."""

    values: Rows
    indices: Rows
    starts: Rows
    shape: tuple[int, int]
    name: str

    def sparsity(self) -> Sparsity:
        """It reads all of `starts`, and checks them."""
        rows, name = self.shape[0], self.name
        check_index_type(self.indices.shape, self.indices.dtype, "indices", name)
        if self.values.shape != self.indices.shape:
            raise malformed(
                name, f"its values have the shape {self.values.shape}, and its indices {self.indices.shape}"
            )
        if self.starts.shape != (rows + 1,):
            raise malformed(name, f"its indptr has the shape {self.starts.shape} where it needs {rows + 1:,} entries")
        edges, stored = [[0]], [[0]]
        for first, last in pairwise(cut(rows, None, SLAB)):
            starts = self._starts(first, last)
            steps = (starts + np.arange(first, last + 1)) // _EDGE_VALUES
            ends = np.union1d(np.flatnonzero(np.diff(steps)) + 1, [last - first])
            edges, stored = [*edges, (first + ends).tolist()], [*stored, starts[ends].tolist()]
        return Sparsity(np.concatenate(edges), np.concatenate(stored))

    def read(self, first: int, last: int) -> SparseRows:
        starts = self._starts(first, last)
        values, columns = (read_rows(array, int(starts[0]), int(starts[-1])) for array in (self.values, self.indices))
        return checked_rows(values, columns, starts - starts[0], self.shape[1], self.name)

    def slabs(self) -> Iterator[SparseRows]:
        return (self.read(*span) for span in pairwise(self.sparsity().edges.tolist()))

    def transposed_entries(self) -> Iterator[Entries]:
        """Of the matrix whose columns these rows are."""
        for first, last in pairwise(self.sparsity().edges.tolist()):
            starts = self._starts(first, last)
            values, rows = (read_rows(array, int(starts[0]), int(starts[-1])) for array in (self.values, self.indices))
            yield values, rows, np.repeat(np.arange(first, last), np.diff(starts))

    def _starts(self, first: int, last: int) -> NDArray[np.int64]:
        starts = read_rows(self.starts, first, last + 1)
        return check_starts(starts, last - first, self.values.shape[0], self.name, first)


class CompressedReader:
    """The rows of one or more matrices of the same width, one after another."""

    overhead = 3.5
    """As stored, which may be in 64 bits; as converted; and as put in order or joined."""

    def __init__(self, parts: Sequence[Compressed]) -> None:
        self.parts, self._firsts = tuple(parts), [0, *accumulate(part.shape[0] for part in parts)]
        self.shape = self._firsts[-1], parts[0].shape[1]
        self.dtype = np.result_type(*{value_type(part.values.dtype, part.name) for part in parts})
        self.reserve = max(getattr(array, "reserve", 0) for part in parts for array in part[:3])
        steps = np.hstack([np.diff(part.sparsity()) for part in parts])
        self.sparsity = Sparsity(*map(starts_of, steps))

    @property
    def edges(self) -> Sequence[int]:
        return self.sparsity.edges.tolist()  # type: ignore[no-any-return]

    def read(self, start: int, stop: int) -> SparseRows:
        firsts, found = self._firsts, []
        for index in range(bisect_right(firsts, start) - 1, bisect_left(firsts, stop)):
            rows = self.parts[index].read(max(start - firsts[index], 0), min(stop, firsts[index + 1]) - firsts[index])
            found.append(rows.with_values(rows.values.astype(self.dtype, copy=False)))
        return SparseRows.stack(found)


class Rewriter:
    """Collects rows: in memory while they are few, and then in scratch files."""

    def __init__(self, scratch: ScratchFolder, dtype: np.dtype[Any]) -> None:
        self._buffers, self._dtype = [RowBuffer(scratch) for _ in range(3)], dtype
        self.rows = self._stored = 0
        firsts: Any = np.empty(0, dtype), np.empty(0, np.int32), starts_of([])
        for buffer, first in zip(self._buffers, firsts, strict=True):
            buffer.add(first)

    def add(self, rows: SparseRows) -> None:
        arrays: Any = rows.values.astype(self._dtype, copy=False), rows.columns, rows.starts[1:] + self._stored
        for buffer, array in zip(self._buffers, arrays, strict=True):
            buffer.add(array)
        self.rows, self._stored = self.rows + len(rows), self._stored + len(rows.values)

    def finish(self, features: int, name: str) -> Compressed:
        values, columns, starts = (buffer.rows() for buffer in self._buffers)
        return Compressed(values, columns, starts, (self.rows, features), name)


def by_rows(
    entries: Callable[[], Iterator[Entries]], shape: tuple[int, int], scratch: ScratchFolder, name: str
) -> Iterator[SparseRows]:
    """The rows of a matrix whose `entries` come in any order, which are read twice.

    The first read divides the rows into bands. The second sets each slab aside in order of row, so that a band can
    then be gathered from a stretch of each.
    """
    from scipy.sparse import coo_array

    group, counts = 1 + shape[0] // 2**18, np.zeros(2**18 + 1, np.int64)  # Rows are counted in groups, to fit 2 MB.
    for values, rows, columns in entries():
        value_type(values.dtype, name)
        check_indices(rows, shape[0], "row", name)
        check_indices(columns, shape[1], "column", name)
        counts += np.bincount(rows.astype(np.int64) // group, minlength=len(counts))
    bands = np.flatnonzero(np.diff(np.cumsum(counts + group) // SLAB)) + 1
    edges = np.unique([0, *(bands * group).clip(0, shape[0]), shape[0]])
    buffers = [RowBuffer(scratch) for _ in range(3)]
    stretches, stored = [], 0
    for slab in entries():
        order = np.argsort(slab[1], kind="stable")
        stretches.append(stored + np.searchsorted(slab[1][order], edges))
        stored += len(order)
        for buffer, array in zip(buffers, slab, strict=True):
            buffer.add(array[order])
    arrays = [buffer.rows() for buffer in buffers] if stored else []
    for band, (first, last) in enumerate(pairwise(edges.tolist())):
        spans = [(int(at[band]), int(at[band + 1])) for at in stretches if at[band] < at[band + 1]]
        matrix = coo_array((last - first, shape[1]), dtype=np.float32)
        if spans:
            values, rows, columns = (np.concatenate([read_rows(array, *span) for span in spans]) for array in arrays)
            matrix = coo_array((values, (rows.astype(np.int64) - first, columns)), matrix.shape)
        yield as_sparse_rows(matrix, name)


def rows_of(parts: Sequence[Compressed]) -> tuple[Rows, Sparsity]:
    """As a `Source` has them. Rows that are in memory already stay so, and no task carries them all."""
    reader = CompressedReader(parts)
    is_held = len(parts) == 1 and reader.shape[0] and all(isinstance(array, np.ndarray) for array in parts[0][:3])
    return reader.read(0, reader.shape[0]) if is_held else reader, reader.sparsity
