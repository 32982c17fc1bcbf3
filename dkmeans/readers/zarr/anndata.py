"""AnnData's sparse matrices in Zarr, with the names of their features and the ids and columns of their rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import zarr

from dkmeans import storage
from dkmeans.blocks.sparse_checks import check_shape, malformed, value_type
from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import CUBE_OPTIONS, TABLE_OPTIONS, ReadOptions, names_file
from dkmeans.readers.names import listing
from dkmeans.readers.rows import as_column, chosen_nodata, read_rows, with_nodata
from dkmeans.readers.source import Records, Source
from dkmeans.readers.sparse.stored import Compressed, Rewriter, by_rows, rows_of
from dkmeans.readers.zarr.chunks import ArrayHandle
from dkmeans.storage.scratch import ScratchFolder

_KIND = "encoding-type"
_ID_ROWS = 2**16
"""Read at a time."""


@dataclass(frozen=True)
class _Vector:
    """A reader of a Zarr array of one dimension."""

    handle: ArrayHandle
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    reserve: int
    overhead: float = 1.0

    @property
    def edges(self) -> list[int]:
        return [*range(0, self.shape[0], self.handle.chunks[0]), self.shape[0]]

    def read(self, start: int, stop: int) -> Any:
        return self.handle.read((slice(start, stop),))


def sparse_matrix_in(groups: dict[str, zarr.Group], options: ReadOptions) -> str | None:
    """The key of the sparse matrix that is meant, if one is. The store's root has the key ""."""
    kinds = {key: group.attrs.get(_KIND) for key, group in groups.items()}
    usual = (options.learned("array") or "X") if kinds.get("") == "anndata" else ""
    key = usual if options.array is None else options.array.strip("/")
    return key if kinds.get(key) in ("csr_matrix", "csc_matrix") else None


@dataclass(frozen=True)
class AnnData:
    """`handle` gives one of the store's `arrays` by its key, and adds to `absences` if chunks of it are absent."""

    groups: dict[str, zarr.Group]
    arrays: dict[str, Any]
    handle: Callable[[str], ArrayHandle]
    absences: list[str]
    name: str

    def open(self, key: str, options: ReadOptions) -> Source:
        options.refuse([name for name in TABLE_OPTIONS + CUBE_OPTIONS if name != "array"], "a sparse matrix")
        data, sparsity = rows_of([self._matrix(key, ScratchFolder(options.scratch))])
        rows, features = data.shape
        # Only X and the layers have the features of `var`. The raw matrix has its own.
        variables = {"X": "var", "layers": "var", "raw": "raw/var"}.get(key.partition("/")[0])
        names = self._index(variables, features)
        source = Source(
            data,
            feature_names=tuple(map(str, read_rows(names, 0, features).tolist())) if names else None,
            name=self.name,
            reading={"array": key} if key else {},
            records=self._records(rows),
            sparsity=sparsity,
        )
        for role in "weights", "truth":
            if isinstance(column := getattr(options, role), str) and not names_file(column):
                source = self._with_column(source, role, column)
        return with_nodata(source, chosen_nodata(options))

    def _matrix(self, key: str, scratch: ScratchFolder) -> Compressed:
        name, attributes = storage.display(storage.join(self.name, key)), self.groups[key].attrs
        shape: Any = attributes.get("shape")
        if not isinstance(shape, list | tuple) or not all(isinstance(size, int) and size >= 0 for size in shape):
            raise malformed(name, f"its shape is {shape!r}")
        check_shape(shape := tuple(shape), name)
        keys = [f"{key}/{member}".lstrip("/") for member in ("data", "indices", "indptr")]
        if lacking := [member for member in keys if member not in self.arrays]:
            raise malformed(name, f"it lacks {listing(lacking)}")
        values, indices, starts = map(self._vector, keys)
        is_by_row = attributes[_KIND] == "csr_matrix"
        stored = Compressed(values, indices, starts, shape if is_by_row else shape[::-1], name)
        # An absent chunk reads as zeros. Where they are not what was written, some entries vanish or fall together.
        if self.absences and sum(np.count_nonzero(rows.values) for rows in stored.slabs()) != values.shape[0]:
            raise DataError(f"{name} has lost some of its values: {self.absences[0]}")
        if is_by_row:
            return stored
        rewriter = Rewriter(scratch, value_type(values.dtype, name))
        for rows in by_rows(stored.transposed_entries, shape, scratch, name):
            rewriter.add(rows)
        return rewriter.finish(shape[1], name)

    def _vector(self, key: str) -> _Vector:
        handle = self.handle(key)
        return _Vector(handle, handle.shape, handle.dtype, handle.working_bytes)

    def _index(self, frame: str | None, length: int) -> _Vector | None:
        """The index of a data frame. Text that may be missing is a group, with the text as its `values`."""
        index = self.groups[frame].attrs.get("_index") if frame in self.groups else None
        if frame is None or (index is None and self.groups[""].attrs.get(_KIND) != "anndata"):
            return None  # The frames are required only in a whole AnnData object.
        key = f"{frame}/{index}"
        key = key if key in self.arrays else f"{key}/values"
        if key not in self.arrays or self.arrays[key].shape != (length,):
            raise DataError(f"The index of {frame} in {self.name} is lost, or does not have {length:,} entries.")
        return self._vector(key)

    def _records(self, rows: int) -> Records | None:
        if not (ids := self._index("obs", rows)):
            return None
        name = str(self.groups["obs"].attrs["_index"]).replace("_index", "obs_names")

        def batches() -> Iterator[Any]:
            import pyarrow as pa

            for start in range(0, rows, _ID_ROWS):
                yield pa.table({name: ids.read(start, min(start + _ID_ROWS, rows)).tolist()})

        return Records((name,), batches, parquet=True)

    def _with_column(self, source: Source, role: str, column: str) -> Source:
        key, names = f"obs/{column.removeprefix('obs/')}", None
        if role == "truth" and f"{key}/codes" in self.arrays:
            listed = [each for each in (f"{key}/categories", f"{key}/categories/values") if each in self.arrays]
            if not listed:
                raise DataError(f"The categories of {key} in {self.name} are lost.")
            categories = self._vector(listed[0])
            key, names = f"{key}/codes", list(map(str, categories.read(0, categories.shape[0]).tolist()))
        if key not in self.arrays or self.arrays[key].dtype.kind not in "biuf":
            kinds = "numbers or categories" if role == "truth" else "numbers"
            raise OptionError(f"--{role} {column!r} is not a column of {kinds} in the obs of {self.name}.")
        found: dict[str, Any] = {role: as_column(self._vector(key), source.rows, f"The {role}")}
        return replace(source, **found, truth_names=names or source.truth_names)
