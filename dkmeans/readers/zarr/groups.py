"""A Zarr array or group as a cube."""

from __future__ import annotations

import base64
import math
import struct
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import zarr
from zarr.storage import FsspecStore, LocalStore, ZipStore

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.cubes.layout import ArrayInfo, Cube, open_cube
from dkmeans.readers.cubes.reader import PACKING, Variable
from dkmeans.readers.source import Source
from dkmeans.readers.zarr import imported
from dkmeans.readers.zarr.chunks import MARK, ArrayHandle, quietly
from dkmeans.readers.zarr.zarr_internals import ZipAnywhere, find_files

if TYPE_CHECKING:
    import xarray as xr

T = TypeVar("T")
METADATA_FILES = ("zarr.json", ".zarray", ".zgroup")


def open_store(locations: Sequence[str], name: str, options: ReadOptions) -> Source:
    (location,) = locations
    store, path = storage.store(location), ""
    if location.lower().endswith(".zip"):
        # A folder that was zipped whole holds the store one level down.
        roots = [member.filename.rpartition("/") for member in _zipped_files(location)]
        path = min((folder for folder, _, file in roots if file in METADATA_FILES), key=len, default="")
        store = ZipAnywhere(location)

    def open_root() -> zarr.Array[Any] | zarr.Group:
        try:
            # A listing cannot be out of date, as consolidated metadata can.
            return zarr.open_group(store, path=path, mode="r", use_consolidated=None if _is_http(store) else False)
        except (FileNotFoundError, ValueError):
            return zarr.open_array(store, path=path, mode="r")

    return open_node(_read_metadata(open_root, name), options, name, location)


def _read_metadata(read: Callable[[], T], name: str) -> T:
    with storage.blaming(f"{name} cannot be opened as a Zarr store", storage.BAD_METADATA), quietly():
        return storage.retry(read, name)


def _zipped_files(location: str) -> list[zipfile.ZipInfo]:
    return storage.parse_file(location, lambda file: zipfile.ZipFile(file).infolist())


def _is_http(store: Any) -> bool:
    return isinstance(store, FsspecStore) and "http" in store.fs.protocol


def _location_of(store: Any) -> str | None:
    if isinstance(store, ZipStore) and not store.read_only:
        # On a worker, such a store would be opened for writing again, which empties it.
        raise DataError(f"{store.path} is open for writing; close it, and open it again with mode='r'.")
    if isinstance(store, LocalStore | ZipStore):
        return storage.resolve(store.root if isinstance(store, LocalStore) else store.path)
    return storage.display(store.fs.unstrip_protocol(store.path)) if isinstance(store, FsspecStore) else None


def open_node(
    node: zarr.Array[Any] | zarr.Group, options: ReadOptions, name: str | None = None, location: str | None = None
) -> Source:
    location = location or _location_of(node.store)
    name = name or storage.display(storage.join(location, node.path) if location else "X")
    nodes = [("", node)] if isinstance(node, zarr.Array) else _read_metadata(lambda: node.members(max_depth=None), name)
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
        warnings.extend(chunked.check_present(arrays[key], _files(node.store, location, chunked.path)))
        used.append(chunked.path)
        return chunked

    def variable(key: str) -> Variable:
        packing, sentinel = _packing(arrays[key]), _sentinel(arrays[key])
        if set(packing) == {"_FillValue"} and math.isnan(packing["_FillValue"]):
            packing = {}
        if sentinel is not None and "missing_value" not in packing:
            packing["missing_value" if packing.get("_FillValue", sentinel) != sentinel else "_FillValue"] = sentinel
        return Variable(members[key].dims, handle(key), packing)

    def gather(keys: Sequence[str]) -> xr.Dataset:
        return _gather({key: arrays[key] for key in keys}, members)

    members = {key: _describe(key, array) for key, array in arrays.items()}
    source = open_cube(
        Cube(name, members, variable, gather), imported.cube_options(options, arrays) if ours else options
    )
    if ours and source.reading.get("array") == "data":
        source = imported.restore(source, ours, [handle(f"id_{i}") for i in range(len(ours.get("ids", ())))], options)
    elif not isinstance(node, zarr.Group) and source.grid and len(source.grid.dims) == 1:
        source = replace(source, grid=None)

    def fingerprint() -> str:
        # Only what is read: a store may be given other arrays, even these labels, while a model is in use.
        return storage.digest([file for path in used for file in _files(node.store, location, path)])

    return replace(source, warnings=(*source.warnings, *warnings), fingerprint=fingerprint if location else None)


def _files(store: Any, location: str | None, path: str) -> list[storage.File]:
    """An array's files; none where the store cannot tell."""
    if location is None or _is_http(store):
        return []
    if isinstance(store, ZipStore):
        members = _zipped_files(location)
        return [storage.File(storage.join(location, key.filename), key.file_size, str(key.CRC)) for key in members]
    if isinstance(store, FsspecStore):
        found = storage.retry(lambda: find_files(store, path), location)
        return storage.from_listing(found, lambda key: storage.join(location, key.removeprefix(store.path).lstrip("/")))
    return storage.files(storage.join(location, path))


def _dimension_names(array: zarr.Array[Any]) -> tuple[str, ...] | None:
    names: Any = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return tuple(names) if names and all(names) and len(names) == array.ndim else None


def _describe(key: str, array: zarr.Array[Any]) -> ArrayInfo:
    names = _dimension_names(array)
    declared = {"_FillValue", "missing_value"} & set(array.attrs) or _sentinel(array) is not None
    return ArrayInfo(
        names or tuple(f"dim_{axis + 1}" for axis in range(array.ndim)),
        array.shape,
        np.dtype(array.dtype),
        dict(array.attrs),
        declares_nodata=bool(declared) or (array.dtype.kind == "f" and _fill(array) != _fill(array)),
        is_coordinate=names == (key.rpartition("/")[2],),
        has_named_dims=names is not None,
    )


def _fill(array: zarr.Array[Any]) -> Any:
    return array.fill_value if array.fill_value is not None else 0


def _sentinel(array: zarr.Array[Any]) -> Any:
    """A stored value that marks no data outside the CF attributes. In format 2 the fill value does, but 0 is only
    its default."""
    if array.dtype.kind not in "iuf":
        return None
    if isinstance(nodata := array.attrs.get("nodata"), int | float):
        return nodata
    fill = _fill(array)
    return fill if array.metadata.zarr_format == 2 and fill != 0 and fill == fill else None


def _packing(array: zarr.Array[Any]) -> dict[str, Any]:
    packing: dict[str, Any] = {key: array.attrs[key] for key in PACKING if array.attrs.get(key) is not None}
    if isinstance(text := packing.get("_FillValue"), str) and array.dtype.kind == "f":
        # xarray writes a float's fill value as the base64 of its eight bytes.
        spelled = text.lower().lstrip("-") in ("nan", "inf", "infinity") or not text.endswith("=")
        with storage.blaming(f"The _FillValue {text!r} is not a number", (ValueError, struct.error)):
            packing["_FillValue"] = float(text) if spelled else struct.unpack("<d", base64.b64decode(text))[0]
    return packing


def _gather(arrays: dict[str, zarr.Array[Any]], members: dict[str, ArrayInfo]) -> xr.Dataset:
    import dask.array as da
    import xarray as xr

    coordinates = {}
    for key, array in arrays.items():
        attributes = {k: v for k, v in array.attrs.items() if k not in ("_ARRAY_DIMENSIONS", MARK)}
        if attributes.get("bounds") not in [other.rpartition("/")[2] for other in arrays]:
            attributes.pop("bounds", None)
        large = array.ndim > 1 and array.nbytes > 1 << 24  # Such as a latitude for each cell: left lazy.
        values = da.from_array(array, chunks=array.chunks, name=False) if large else np.asarray(array[...])
        coordinates[key.rpartition("/")[2]] = (members[key].dims, values, attributes | _packing(array))
    return xr.Dataset(coords=coordinates)
