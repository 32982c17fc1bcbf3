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


class AnnData:
    """`handle` gives one of the store's `arrays` by its key."""

    def __init__(
        self, groups: dict[str, zarr.Group], arrays: dict[str, Any], handle: Callable[[str], ArrayHandle], name: str
    ) -> None:
        self._groups, self._arrays, self._handle, self._name = groups, arrays, handle, name

    def open(self, key: str, options: ReadOptions) -> Source:
        options.refuse([name for name in TABLE_OPTIONS + CUBE_OPTIONS if name != "array"], "a sparse matrix")
        data, sparsity = rows_of([self._matrix(key, ScratchFolder(options.scratch))])
        rows, features = data.shape
        # Only X and the layers have the features of `var`. The raw matrix has its own.
        variables = {"X": "var", "layers": "var", "raw": "raw/var"}.get(key.partition("/")[0], "obsm")
        names = self._index(variables, features)
        source = Source(
            data,
            feature_names=tuple(map(str, read_rows(names, 0, features).tolist())) if names else None,
            name=self._name,
            reading={"array": key} if key else {},
            records=self._records(rows),
            sparsity=sparsity,
        )
        for role in "weights", "truth":
            if isinstance(column := getattr(options, role), str) and not names_file(column):
                source = self._with_column(source, role, column)
        return with_nodata(source, chosen_nodata(options))

    def _matrix(self, key: str, scratch: ScratchFolder) -> Compressed:
        name, attributes = storage.display(storage.join(self._name, key)), self._groups[key].attrs
        shape: Any = attributes.get("shape")
        if not isinstance(shape, list | tuple) or not all(isinstance(size, int) and size >= 0 for size in shape):
            raise malformed(name, f"its shape is {shape!r}")
        check_shape(shape := tuple(shape), name)
        keys = [f"{key}/{member}".lstrip("/") for member in ("data", "indices", "indptr")]
        if lacking := [member for member in keys if member not in self._arrays]:
            raise malformed(name, f"it lacks {listing(lacking)}")
        values, indices, starts = map(self._vector, keys)
        if attributes[_KIND] == "csr_matrix":
            return Compressed(values, indices, starts, shape, name)
        by_column = Compressed(values, indices, starts, shape[::-1], name)
        rewriter = Rewriter(scratch, value_type(values.dtype, name))
        for rows in by_rows(by_column.transposed_entries, shape, scratch, name):
            rewriter.add(rows)
        return rewriter.finish(shape[1], name)

    def _vector(self, key: str) -> _Vector:
        handle = self._handle(key)
        return _Vector(handle, handle.shape, handle.dtype, handle.working_bytes)

    def _index(self, frame: str, length: int) -> _Vector | None:
        """The index of a data frame. Text that may be missing is a group, with the text as its `values`."""
        if frame not in self._groups or "_index" not in self._groups[frame].attrs:
            return None
        key = f"{frame}/{self._groups[frame].attrs['_index']}"
        key = key if key in self._arrays else f"{key}/values"
        if key not in self._arrays or self._arrays[key].shape != (length,):
            raise DataError(f"The index of {frame} in {self._name} is lost, or does not have {length:,} entries.")
        return self._vector(key)

    def _records(self, rows: int) -> Records | None:
        if not (ids := self._index("obs", rows)):
            return None
        name = str(self._groups["obs"].attrs["_index"]).replace("_index", "obs_names")

        def batches() -> Iterator[Any]:
            import pyarrow as pa

            for start in range(0, rows, _ID_ROWS):
                yield pa.table({name: ids.read(start, min(start + _ID_ROWS, rows)).tolist()})

        return Records((name,), batches, parquet=True)

    def _with_column(self, source: Source, role: str, column: str) -> Source:
        key, names = f"obs/{column.removeprefix('obs/')}", None
        if role == "truth" and f"{key}/codes" in self._arrays:
            categories = self._vector(
                next(k for k in self._arrays if k in (f"{key}/categories", f"{key}/categories/values"))
            )
            key, names = f"{key}/codes", list(map(str, categories.read(0, categories.shape[0]).tolist()))
        if key not in self._arrays or self._arrays[key].dtype.kind not in "biuf":
            kinds = "numbers or categories" if role == "truth" else "numbers"
            raise OptionError(f"--{role} {column!r} is not a column of {kinds} in the obs of {self._name}.")
        found: dict[str, Any] = {role: as_column(self._vector(key), source.rows, f"The {role}")}
        return replace(source, **found, truth_names=names or source.truth_names)
