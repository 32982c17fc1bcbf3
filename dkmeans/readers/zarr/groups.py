"""A Zarr array or group as a cube."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import zarr
from zarr.storage import LocalStore, ZipStore

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.cubes.cube import ArrayInfo
from dkmeans.readers.cubes.encoding import Encoding, is_usual_nodata
from dkmeans.readers.cubes.layout import open_cube
from dkmeans.readers.cubes.reader import Variable
from dkmeans.readers.cubes.stored import stored_cube
from dkmeans.readers.names import listing
from dkmeans.readers.rows import chosen_nodata
from dkmeans.readers.source import Source
from dkmeans.readers.zarr import imported
from dkmeans.readers.zarr.chunks import MARK, ArrayHandle, quietly
from dkmeans.readers.zarr.presence import check_present
from dkmeans.storage.zarr_files import files_of, is_http, location_of, zipped_files
from dkmeans.storage.zarr_internals import ZipAnywhere
from dkmeans.threads import in_order

T = TypeVar("T")
METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def open_store(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    (location,) = locations
    store, path = storage.store(location), ""
    if location.lower().endswith(".zip"):
        # A folder that was zipped whole holds the store one level down.
        members = [member.filename for member in zipped_files(location)]
        roots = [member.rpartition("/")[0] for member in members if member.rpartition("/")[2] in METADATA_FILES]
        if not roots:
            raise DataError(f"{name} holds no Zarr store, but {listing(members, 6) or 'nothing'}; unpack it first.")
        store, path = ZipAnywhere(location), min(roots, key=len)

    def open_root() -> zarr.Array[Any] | zarr.Group:
        try:
            # A listing cannot be out of date, as consolidated metadata can.
            return zarr.open_group(store, path=path, mode="r", use_consolidated=None if is_http(store) else False)
        except (FileNotFoundError, ValueError):
            return zarr.open_array(store, path=path, mode="r")

    return open_node(_read_metadata(open_root, name), options, name, location)


def _read_metadata(read: Callable[[], T], name: str) -> T:
    with storage.blaming(f"{name} cannot be opened as a Zarr store", storage.BAD_METADATA), quietly():
        return storage.retry(read, name)


def _members(group: zarr.Group) -> Sequence[tuple[str, zarr.Array[Any] | zarr.Group]]:
    """Consolidated metadata only names the arrays: its copy of their shapes misses rows that were appended since."""

    def afresh(member: tuple[str, Any]) -> tuple[str, Any]:
        key, node = member
        reopen = partial(zarr.open_array, node.store, path=node.path, mode="r", zarr_format=node.metadata.zarr_format)
        own = storage.unless_absent(reopen) if isinstance(node, zarr.Array) else None
        return key, node if own is None else own

    members = group.members(max_depth=None)
    return list(in_order(afresh, members)) if group.metadata.consolidated_metadata else members


def open_node(
    node: zarr.Array[Any] | zarr.Group, options: ReadOptions, name: str | None = None, location: str | None = None
) -> Source:
    if isinstance(node.store, ZipStore) and not node.store.read_only:
        # On a worker, such a store would be opened for writing again, which empties it.
        raise DataError(f"{node.store.path} is open for writing; close it, and open it again with mode='r'.")
    location = location or location_of(node.store)
    name = name or storage.display(storage.join(location, node.path) if location else "X")
    nodes = [("", node)] if isinstance(node, zarr.Array) else _read_metadata(lambda: _members(node), name)
    arrays = {key: array for key, array in sorted(nodes) if isinstance(array, zarr.Array)}
    ours: dict[str, Any] = dict(node.attrs) if node.attrs.get(MARK) == "data" else {}
    warnings: list[str] = []
    used: list[str] = []

    def handle(key: str) -> ArrayHandle:
        if key not in arrays:
            raise DataError(f"{name} has lost its array {key!r}; import it again.")
        chunked = ArrayHandle.of(arrays[key], location or name)
        if type(chunked.store) is LocalStore and location:
            chunked = replace(chunked, store=storage.store(location))
        warnings.extend(check_present(arrays[key], location or name, files_of(node.store, location, chunked.path)))
        used.append(chunked.path)
        return chunked

    def variable(key: str) -> Variable:
        encoding = _encoding(arrays[key], storage.display(storage.join(name, key)), chosen_nodata(options))
        return Variable(members[key].dims, handle(key), encoding)

    def fingerprint() -> str:
        # Only what is read: a store may be given other arrays, even these labels, while a model is in use.
        return storage.digest([file for path in used for file in files_of(node.store, location, path)])

    def finished(source: Source) -> Source:
        return replace(source, warnings=(*source.warnings, *warnings), fingerprint=fingerprint if location else None)

    groups = {key: group for key, group in [("", node), *nodes] if isinstance(group, zarr.Group)}
    if any("encoding-type" in group.attrs for group in groups.values()):
        from dkmeans.readers.zarr.anndata import AnnData, sparse_matrix_in

        if (matrix := sparse_matrix_in(groups, options)) is not None:
            return finished(AnnData(groups, arrays, handle, warnings, name).open(matrix, options))
    members = {key: _describe(key, array) for key, array in arrays.items()}
    cube = stored_cube(name, members, variable, lambda key: ArrayHandle.of(arrays[key], location or name))
    source = open_cube(cube, imported.cube_options(options, arrays, ours) if ours else options)
    if ours and source.reading.get("array") == "data":
        carried = len(ours.get("ids", ())) + len(ours.get("kept", ()))
        source = imported.restore(source, ours, [handle(f"id_{i}") for i in range(carried)], options)
    elif not isinstance(node, zarr.Group) and source.grid and len(source.grid.dims) == 1:
        source = replace(source, grid=None)

    return finished(source)


def _dimension_names(array: zarr.Array[Any]) -> tuple[str, ...] | None:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) and len(names) == array.ndim else None


def _describe(key: str, array: zarr.Array[Any]) -> ArrayInfo:
    attributes = {name: value for name, value in array.attrs.items() if name not in ("_ARRAY_DIMENSIONS", MARK)}
    return ArrayInfo.of(key, _dimension_names(array), array.shape, np.dtype(array.dtype), attributes)


def _encoding(array: zarr.Array[Any], name: str, chosen: float | None) -> Encoding:
    """The array's attributes, and its fill value where that marks no data. `chosen` is the user's nodata.

    Format 2 has one field for two things: xarray keeps `_FillValue` in it, and to zarr-python it is only what an
    unwritten chunk holds, by default 0.
    """
    encoding, fill = Encoding.of(array.attrs, array.dtype, name), array.fill_value
    if fill is None or array.dtype.kind not in "iuf":
        return encoding
    if fill != fill:
        return encoding.with_nodata(fill)
    if array.metadata.zarr_format != 2 or fill in encoding.nodata:
        return encoding
    is_from_xarray = "_ARRAY_DIMENSIONS" in array.attrs
    are_zeros_data = chosen is not None and chosen != chosen
    if is_usual_nodata(fill) or (is_from_xarray and not (fill == 0 and are_zeros_data)):
        return encoding.with_nodata(fill)
    if fill == 0:
        return encoding
    refusal = (
        f"{name} holds its fill value, {fill:g}, which may be data or mark its absence; give --nodata {fill:g} to "
        "skip such rows, or --nodata nan to cluster them."
    )
    return replace(encoding, doubtful=(fill, refusal))
