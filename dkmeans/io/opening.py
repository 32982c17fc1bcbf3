"""The one way in: any input becomes a Source."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dkmeans.errors import DataError, OptionError
from dkmeans.io import arrays, storage
from dkmeans.io.arrays import is_instance
from dkmeans.io.options import CUBE_OPTIONS, TABLE_OPTIONS, Names, Options, check_width, is_name, listing
from dkmeans.io.source import Rows, Source

if TYPE_CHECKING:
    from dkmeans.model import Model

_FORMATS = {
    "npy": r"\.npy",
    "parquet": r"\.(parquet|parq|pq)",
    "workbook": r"\.(xlsx|xlsm|xlsb|xls|ods)",
    "text": r"\.(csv|tsv|tab|txt|dat|data|psv)(\.(gz|bz2|xz|zst|zip))?",
}


def open(
    source: Any,
    *,
    columns: Names = None,
    id: Names = None,
    weights: Any = None,
    truth: Any = None,
    sheet: str | int | None = None,
    header: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    array: str | None = None,
    variables: Names = None,
    feature_dims: Names = None,
    nodata: float | None = None,
    like: Model | None = None,
    scratch: storage.PathLike | None = None,
    memory: int | None = None,
) -> Source:
    """Open an array, a frame, an xarray object, or a path, URL, glob or list of them, as rows to cluster.

    A column or dimension is given by name, by position counted from 1, or as "last".

    Parameters
    ----------
    columns, id : a table's features, and the columns to hand back beside the labels.
    weights, truth : a column, an array of the store, a path, or one value for each row.
    sheet, header, delimiter, decimal, encoding : for a table that is ambiguous. `header` is a row, or "none".
    array, variables, feature_dims : which arrays of a store or cube, and which dimensions make up one row.
    nodata : a stored value that marks no data; its rows are skipped.
    like : a model whose features to find in this input.
    scratch : where large text is parsed to, which workers must see; by default the temporary folder.
    memory : the budget in bytes, within which the input is opened and its blocks are cut.
    """
    if like is None and type(source) is np.ndarray and source.ndim == 2 and source.dtype.char in "fd":
        given = (columns, id, weights, truth, sheet, header, delimiter, decimal, encoding, array, variables)
        if source.dtype.isnative and feature_dims is nodata is None and all(value is None for value in given):
            check_width(source.shape[1], "X")
            return Source(source)
    options = Options(
        *(columns, id, weights, truth, sheet, header, delimiter, decimal, encoding, array, variables, feature_dims),
        *(None if nodata is None else float(nodata), like, scratch, memory),
    )
    opened = _open(source, options)
    check_width(opened.features, opened.name)
    opened = _attach(opened, options)
    return _match(opened, like) if like else opened


def _is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _open(source: Any, options: Options) -> Source:
    if _is_path(source) or (isinstance(source, list | tuple) and source and all(map(_is_path, source))):
        return _open_paths([source] if _is_path(source) else source, options)
    if is_instance(source, "zarr", "Array", "Group"):
        from dkmeans.io.zarr_input import open_node

        return open_node(source, options)
    if is_instance(source, "xarray", "DataArray", "Dataset"):
        from dkmeans.io.xarray_input import open_xarray

        return open_xarray(source, options)
    if is_instance(source, "pandas", "DataFrame") or is_instance(source, "dask.dataframe", "DataFrame"):
        from dkmeans.io.frames import open_frame

        return _blank(open_frame(source, options), options)
    options.refuse(TABLE_OPTIONS + CUBE_OPTIONS, "an array" if not isinstance(source, Source) else "an opened input")
    return _blank(source if isinstance(source, Source) else arrays.open_array(source), options)


def _blank(source: Source, options: Options) -> Source:
    nodata = options.nodata if options.nodata is not None else options.learned("nodata")
    if nodata is None or source.reading.get("nodata") == nodata:
        return source
    data = arrays.without_nodata(source.data, nodata)
    return replace(source, data=data, has_nodata=True, reading={**source.reading, "nodata": nodata})


def _open_paths(paths: Sequence[storage.PathLike], options: Options) -> Source:
    name = storage.display(os.fspath(paths[0])) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    locations = [storage.resolve(path) for path in paths]
    try:
        if any(map(_is_store, locations)):
            from dkmeans.io.zarr_input import open_store

            if len(locations) > 1:
                raise OptionError("A Zarr store must be the only input.")
            return open_store(locations[0], name, options)
        kind, found = _find_files(paths)
    except PermissionError as error:
        raise DataError(f"{name} cannot be read: {storage.reason(error)}.") from None
    before = storage.digest(found)
    members = [file.location for file in found]
    if kind == "npy":
        options.refuse(TABLE_OPTIONS + CUBE_OPTIONS, "a .npy file")
        source = arrays.open_shards(members, name)
    else:
        from dkmeans.io.tables import open_tables

        source = open_tables(kind, members, name, options)

    def fingerprint() -> str:
        return storage.digest([file for path in locations for file in _members(path)])

    if kind != "npy" and fingerprint() != before:
        raise DataError(f"{name} changed while it was being read; run again when it is complete.")
    return _blank(replace(source, fingerprint=fingerprint), options)


def _is_store(location: str) -> bool:
    if location.lower().endswith(".zip"):
        return _format(location) is None and storage.exists(location)
    if _format(location):
        return False
    return any(storage.exists(storage.join(location, file)) for file in ("zarr.json", ".zgroup", ".zarray"))


def _format(location: str) -> str | None:
    plain = storage.display(location).lower()
    return next((kind for kind, pattern in _FORMATS.items() if re.search(pattern + "$", plain)), None)


def _members(location: str) -> list[storage.File]:
    """The data files at a location, in the order of a person's numbering: part-2 before part-10."""
    found = storage.files(location)
    if [file.location for file in found] != [location]:
        # Markers, checksums and lock files lie beside the data, as do the results of earlier runs.
        results = tuple(file.location[: -len("model.zarr/zarr.json")] for file in found if _is_model(file))
        root = len(re.split(r"[*?[]", location)[0].rpartition("/")[0] if not storage.exists(location) else location)
        found = [
            file
            for file in found
            if not re.search(r"/[._~]|/work/dkmeans-", file.location[root:]) and not file.location.startswith(results)
        ]
        kinds = {_format(file.location) for file in found} - {None}
        if kinds & {"npy", "parquet"}:
            kinds -= {"text"}
        found = [file for file in found if not kinds or _format(file.location) in kinds]
    return sorted(found, key=lambda f: [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", f.location)])


def _is_model(file: storage.File) -> bool:
    return file.location.endswith("/model.zarr/zarr.json")


def _find_files(paths: Sequence[storage.PathLike]) -> tuple[str, list[storage.File]]:
    found: list[storage.File] = []
    for path in paths:
        members = _members(storage.resolve(path))
        if not members:
            problem = "holds no data files" if storage.exists(path) else "does not exist"
            raise DataError(f"{storage.display(os.fspath(path))} {problem}.")
        found += members
    first = _sniff_format(found[0].location)
    kinds = sorted({_format(file.location) or first for file in found[1:]} | {first})
    if len(kinds) > 1:
        raise DataError(f"The input mixes {' and '.join(kinds)} files; choose one kind with a glob, such as *.parquet.")
    return first, found


def _sniff_format(location: str) -> str:
    """Binary formats are known by their first bytes, whatever the file is called."""

    def first_bytes() -> bytes:
        with storage.open_file(location, block_size=1 << 16) as file:
            return file.read(8)

    start = storage.fetch(first_bytes, location)
    if start.startswith((b"\x89HDF", b"CDF\x01", b"CDF\x02", b"II*\x00", b"MM\x00*")):
        raise DataError(
            f"{storage.display(location)} is NetCDF, HDF5 or TIFF; open it with xarray and pass that to dkmeans.open, "
            "or save it as Zarr."
        )
    if location.lower().endswith(".npz"):
        raise DataError(f"{storage.display(location)} is an .npz archive; save the array by itself as .npy.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) and not location.lower().endswith(".zip"):
        return "workbook"
    if start.startswith((b"\x93NUMPY", b"PAR1")):
        return "parquet" if start.startswith(b"PAR1") else "npy"
    return kind if (kind := _format(location)) in ("npy", "parquet") else "text"


def _attach(source: Source, options: Options) -> Source:
    """Add the weights and classes that are not columns or arrays of the input itself."""
    for role in ("weights", "truth"):
        value = getattr(options, role)
        if value is None or (is_name(value) and getattr(source, role) is not None):
            continue
        if _is_path(value):
            if not storage.exists(value):
                raise OptionError(f"--{role} {storage.display(value)} is neither an array of {source.name} nor a file.")
            other = open(value, scratch=options.scratch, memory=options.memory)
            rows: Rows = other.data
            if (own := source.fingerprint) and (theirs := other.fingerprint):
                source = replace(source, fingerprint=lambda own=own, theirs=theirs: own() + theirs())  # type: ignore[misc]
        elif is_instance(value, "zarr", "Array"):
            rows = open(value).data
        elif role == "truth" and not is_instance(value, "dask.array", "Array"):
            rows, names = _classes(value)
            source = replace(source, truth_names=names)
        else:
            lazy = is_instance(value, "dask.dataframe", "Series")
            rows = arrays.as_rows(value.to_dask_array(lengths=True) if lazy else value, f"The {role}")
        if source.grid and rows.shape == source.grid.shape and isinstance(rows, np.ndarray):
            rows = rows.reshape(-1)
        source = replace(source, **{role: arrays.as_column(rows, source.rows, f"The {role}")})  # type: ignore[arg-type]
    return source


def _classes(value: Any) -> tuple[Rows, list[str] | None]:
    values = np.asanyarray(value)
    if values.dtype.kind in "biuf":
        return arrays.as_rows(values, "The truth"), None
    import pandas as pd

    codes, names = pd.factorize(values.reshape(-1))
    return codes.reshape(values.shape), [str(name) for name in names]


def _match(source: Source, like: Model) -> Source:
    """Put named features in the model's order, and check that there are as many."""
    wanted, present = like.feature_names, source.feature_names
    if wanted and present and wanted != present and not source.grid:
        if lacking := [name for name in wanted if name not in set(present)]:
            raise DataError(f"{source.name} lacks the model's features {listing(lacking)}.")
        source = arrays.select_features(source, wanted)
    elif wanted and present and sorted(wanted) == sorted(present) and wanted != present:
        source = arrays.select_features(source, wanted)
    if source.features != like.centers.shape[1]:
        raise DataError(
            f"{source.name} has {source.features} features, but KMeans is expecting {like.centers.shape[1]} "
            "features as input."
        )
    return source
