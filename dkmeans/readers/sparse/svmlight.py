"""svmlight (LIBSVM) text: a line for each row, with its label and then `index:value` for each stored value.

The format declares neither how many features there are, nor whether indices count from 0 or from 1.
"""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np

from dkmeans import storage
from dkmeans.blocks.sparse_checks import check_shape
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.errors import DataError, OptionError
from dkmeans.limits import MAX_LINE_BYTES
from dkmeans.options.reading import CUBE_OPTIONS, TABLE_OPTIONS, ReadOptions
from dkmeans.readers.folders.packed import open_unpacked
from dkmeans.readers.rows import read_rows
from dkmeans.readers.source import Records, Rows, Source
from dkmeans.readers.sparse.stored import Rewriter, rows_of
from dkmeans.readers.spill import RowBuffer
from dkmeans.storage.scratch import ScratchFolder

_TEXT_BYTES = 2**22
"""Parsed at a time."""
_LABEL = "label"
"""What `--truth` calls the lines' labels."""


class _CountedFromOne:
    """Indices that count from 1, as columns."""

    def __init__(self, indices: Rows) -> None:
        self.indices, self.shape, self.dtype, self.edges = indices, indices.shape, indices.dtype, ()

    def read(self, start: int, stop: int) -> Any:
        return read_rows(self.indices, start, stop) - 1


def _texts(location: str, name: str) -> Iterator[bytes]:
    """Whole lines, some megabytes at a time."""

    def more(file: IO[bytes]) -> bytes:
        text, rest = file.read(_TEXT_BYTES), file.readline(MAX_LINE_BYTES)
        if len(rest) == MAX_LINE_BYTES:
            raise DataError(f"{name} has a line of over {MAX_LINE_BYTES >> 20} MiB.")
        return text + rest

    # Reads are not retried: a second try would go on from wherever the first had stopped.
    with open_unpacked(location) as file, storage.blaming(f"{name} cannot be read", storage.BAD_BYTES):
        yield from iter(partial(more, file), b"")


def _parse(text: bytes, wants_labels: bool, first_line: int, name: str) -> tuple[SparseRows, Any]:
    from sklearn.datasets import load_svmlight_file

    try:
        matrix, labels = load_svmlight_file(io.BytesIO(text), zero_based=True, multilabel=not wants_labels)
    except (ValueError, OverflowError) as error:
        lines = text.splitlines(keepends=True)
        if len(lines) == 1:
            raise DataError(f"Line {first_line:,} of {name} is not svmlight text: {storage.reason(error)}.") from None
        half = len(lines) // 2  # One of the halves will name the line.
        _parse(b"".join(lines[:half]), wants_labels, first_line, name)
        _parse(b"".join(lines[half:]), wants_labels, first_line + half, name)
        raise
    return SparseRows.of_scipy(matrix), labels


def _first_index(lowest: int, highest: int, name: str, options: ReadOptions) -> int:
    """In a fit the choice changes no cluster. A model keeps it, since there it decides which feature a value is."""
    first = options.learned("first_index") if options.first_index is None else options.first_index
    if first == 1 and lowest == 0:
        raise DataError(f"{name} has an index 0, but its indices were taken to count from 1; fit with --first-index 0.")
    if first is None and options.like and 0 < lowest <= highest < options.like.centers.shape[1]:
        raise OptionError(f"The indices of {name} may count from 0 or from 1; say which with --first-index.")
    return int(lowest > 0 if first is None else first)


def open_svmlight(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    options.refuse(TABLE_OPTIONS + CUBE_OPTIONS, "an svmlight file")
    scratch, wants_labels = ScratchFolder(options.scratch), isinstance(options.truth, str) and options.truth == _LABEL
    rewriter, classes = Rewriter(scratch, np.dtype(np.float64)), RowBuffer(scratch)
    lowest, highest, file_rows = 2**31 - 1, 0, []
    for location in locations:
        line, before, shown = 1, rewriter.rows, storage.display(location)
        for text in _texts(location, shown):
            rows, labels = _parse(text, wants_labels, line, shown)
            lowest, highest = int(rows.columns.min(initial=lowest)), int(rows.columns.max(initial=highest))
            line += text.count(b"\n")
            rewriter.add(rows)
            if wants_labels:
                classes.add(labels)
        file_rows.append(rewriter.rows - before)
    first = _first_index(lowest, highest, name, options)
    features = max(highest + 1 - first, options.like.centers.shape[1] if options.like else 0)
    check_shape((rewriter.rows, features), name)
    matrix = rewriter.finish(features, name)
    if first:
        shifted: Any = matrix.indices - 1 if isinstance(matrix.indices, np.ndarray) else _CountedFromOne(matrix.indices)
        matrix = matrix._replace(indices=shifted)
    data, sparsity = rows_of([matrix])
    return Source(
        data,
        truth=classes.rows() if wants_labels and rewriter.rows else None,
        name=name,
        reading={"first_index": first},
        notes=(f"Indices count from {first}.",),
        records=Records(parquet=True, file_rows=tuple(file_rows)) if len(locations) > 1 else None,
        sparsity=sparsity,
    )
