"""The files of `scipy.sparse.save_npz`: ZIP archives of .npy files. Uncompressed CSR is read where it lies."""

import math
import struct
import zipfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from dkmeans import storage
from dkmeans.blocks.sparse_checks import as_sparse_rows, check_shape, malformed, value_type
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.errors import DataError
from dkmeans.options.reading import CUBE_OPTIONS, TABLE_OPTIONS, ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.rows import read_rows
from dkmeans.readers.source import Records, Rows, Source
from dkmeans.readers.sparse.stored import SLAB, Compressed, Entries, Rewriter, by_rows, rows_of
from dkmeans.readers.spill import RowBuffer
from dkmeans.storage.scratch import ScratchFolder

_ERRORS = (*storage.BAD_BYTES, *npy.BAD_HEADER, KeyError, struct.error)


class _Archive(NamedTuple):
    location: str
    format: str
    shape: tuple[int, int]
    members: dict[str, npy.ArrayFile]
    """Their offsets are in the archive, or within the member if that `is_packed`."""
    is_packed: bool

    @property
    def name(self) -> str:
        return storage.display(self.location)

    def array(self, member: str, scratch: ScratchFolder, flat: bool = False) -> Rows:
        if member not in self.members:
            raise malformed(self.name, f"it lacks the array {member!r}")
        file = self.members[member]
        file = file._replace(shape=(math.prod(file.shape),)) if flat else file
        if len(file.shape) != 1 or file.dtype.hasobject:
            raise malformed(self.name, f"its {member!r} is not a list of numbers")
        if not self.is_packed:
            return npy.NpyReader([file])
        return storage.parse_file(self.location, partial(_unpack, member, file, scratch), _ERRORS)

    def compressed(self, scratch: ScratchFolder) -> Compressed:
        """By its rows or its columns, as it is."""
        values, indices, starts = (self.array(member, scratch) for member in ("data", "indices", "indptr"))
        return Compressed(values, indices, starts, self.shape if self.format == "csr" else self.shape[::-1], self.name)

    def slabs(self, scratch: ScratchFolder) -> Iterator[SparseRows]:
        if self.format == "csr":
            return self.compressed(scratch).slabs()
        if self.format == "csc":
            return by_rows(self.compressed(scratch).transposed_entries, self.shape, scratch, self.name)
        if self.format == "coo":
            return by_rows(self._coordinates(scratch), self.shape, scratch, self.name)
        from scipy.sparse import load_npz

        return iter([as_sparse_rows(storage.parse_file(self.location, load_npz, _ERRORS), self.name)])

    def _coordinates(self, scratch: ScratchFolder) -> Any:
        values = self.array("data", scratch)
        count, is_joint = values.shape[0], "coords" in self.members  # Then the rows come first, and then the columns.
        both = (
            [self.array("coords", scratch, True)] * 2 if is_joint else [self.array(m, scratch) for m in ("row", "col")]
        )
        if any(array.shape[0] != count * (1 + is_joint) for array in both):
            raise malformed(self.name, "its values, rows and columns differ in number")

        def entries() -> Iterator[Entries]:
            for first in range(0, count, SLAB):
                last, skip = min(first + SLAB, count), count * is_joint
                columns = read_rows(both[1], skip + first, skip + last)
                yield read_rows(values, first, last), read_rows(both[0], first, last), columns

        return entries


def _unpack(member: str, array: npy.ArrayFile, scratch: ScratchFolder, file: IO[bytes]) -> Rows:
    buffer = RowBuffer(scratch)
    with zipfile.ZipFile(file).open(f"{member}.npy") as stream:
        stream.read(array.offset)
        for first in range(0, max(array.shape[0], 1), SLAB):
            count = min(SLAB, array.shape[0] - first)
            buffer.add(np.frombuffer(stream.read(count * array.dtype.itemsize), array.dtype, count))
    return buffer.rows()


def _inspect(location: str, file: IO[bytes]) -> _Archive:
    archive, name, members = zipfile.ZipFile(file), storage.display(location), {}
    if not {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
        raise DataError(f"{name} is an .npz archive, but not of a sparse matrix; save the array by itself as .npy.")
    is_packed = any(info.compress_type != zipfile.ZIP_STORED for info in archive.infolist())
    for info in archive.infolist():
        array = npy.read_header(location, archive.open(info))
        if array.offset + math.prod(array.shape) * array.dtype.itemsize != info.file_size:
            raise malformed(name, f"{info.filename} is not as long as its header says")
        file.seek(info.header_offset + 26)  # The lengths of the two fields that follow a member's 30 fixed bytes.
        begins = info.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
        members[info.filename.removesuffix(".npy")] = array._replace(offset=array.offset + begins * (not is_packed))
    kind, shape = (np.lib.format.read_array(archive.open(f"{member}.npy")) for member in ("format", "shape"))
    if shape.ndim != 1 or shape.dtype.kind not in "iu" or (shape < 0).any():
        raise malformed(name, f"its shape is {shape}")
    check_shape(tuple(shape.tolist()), name)
    if (format := str(kind.astype(str))) not in ("csr", "csc", "coo", "bsr", "dia"):
        raise malformed(name, f"its format is {format!r}")
    return _Archive(location, format, tuple(shape.tolist()), members, is_packed)


def open_npz(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    options.refuse(TABLE_OPTIONS + CUBE_OPTIONS, "an .npz file")
    archives = [storage.parse_file(location, partial(_inspect, location), _ERRORS) for location in locations]
    first, scratch = archives[0], ScratchFolder(options.scratch)
    if other := next((archive for archive in archives if archive.shape[1] != first.shape[1]), None):
        raise DataError(f"{other.name} has {other.shape[1]:,} features, but {first.name} has {first.shape[1]:,}.")
    if all(archive.format == "csr" for archive in archives) and not any(one.is_packed for one in archives[1:]):
        parts = [archive.compressed(scratch) for archive in archives]
    else:
        rewriter = Rewriter(scratch, np.result_type(*{value_type(a.members["data"].dtype, a.name) for a in archives}))
        for archive in archives:
            for rows in archive.slabs(ScratchFolder(options.scratch)):
                rewriter.add(rows)
        parts = [rewriter.finish(first.shape[1], name)]
    data, sparsity = rows_of(parts)
    records = Records(parquet=True, file_rows=tuple(archive.shape[0] for archive in archives))
    return Source(data, name=name, sparsity=sparsity, records=records if len(archives) > 1 else None)
