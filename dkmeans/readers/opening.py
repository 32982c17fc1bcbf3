"""The one way in: any input becomes a Source. Files go by the table in `formats`, and objects by their type."""

import os
import sys
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import CUBE_OPTIONS, TABLE_OPTIONS, ReadOptions, is_name, names_file
from dkmeans.readers import finding
from dkmeans.readers.arrays import inputs
from dkmeans.readers.columns.encoding import encode, of_columns, with_logs
from dkmeans.readers.columns.meanings import ENCODED
from dkmeans.readers.cubes.feature_weights import checked_weights, feature_weights_of
from dkmeans.readers.matching import match_features
from dkmeans.readers.names import check_width
from dkmeans.readers.rows import as_column, chosen_nodata, is_instance, is_sparse, read_rows, with_nodata
from dkmeans.readers.source import Rows, Source


def open_with(source: Any, options: ReadOptions) -> Source:
    if isinstance(source, Source):
        source.watch()()
        if source.unencoded and (options.like or options.feature_weights is not None or options.nodata is not None):
            attached = ("weights", "truth", "truth_names", "fingerprint", "opened_as")
            source = replace(source.unencoded, **{name: getattr(source, name) for name in attached})
    if not (options.like and ENCODED in options.like.reading):
        return encode(_open_columns(source, options), options.like, options)
    by_column = replace(options, like=of_columns(options.like))
    return match_features(encode(_open_columns(source, by_column), by_column.like, options), options)


def _open_columns(source: Any, options: ReadOptions) -> Source:
    """A table has one feature for each column here, be that a category."""
    opened = with_logs(_open(source, options), options)
    if "first_index" not in opened.reading:
        options.refuse(["first_index"], "anything but an svmlight file")
    if not opened.sparsity:  # That has a limit of its own.
        check_width(opened.features, opened.name)
    opened = _attach(opened, options, is_read_here=not isinstance(source, Source))
    if options.feature_weights is not None and (isinstance(source, Source) or opened.feature_weights is None):
        opened = attach_feature_weights(opened, options)
    if opened.feature_weights is not None:
        opened = replace(opened, feature_weights=checked_weights(opened))
    if opened.fingerprint:
        opened = replace(opened, opened_as=opened.fingerprint())
    return match_features(opened, options) if options.like else opened


def _open(source: Any, options: ReadOptions) -> Source:
    if isinstance(source, finding.InputFiles):
        return _open_files(source, options)
    if paths := finding.as_paths(source):
        return _open_files(finding.find(paths), options)
    if is_sparse(source) or _has_sparse_blocks(source):
        from dkmeans.readers.sparse.matrices import open_lazy, open_matrix

        options.refuse(TABLE_OPTIONS + CUBE_OPTIONS, "a sparse matrix")
        return with_nodata(open_matrix(source) if is_sparse(source) else open_lazy(source), chosen_nodata(options))
    if _is_sparse_frame(source, options):
        names = tuple(source.columns) if all(isinstance(name, str) for name in source.columns) else None
        return replace(_open(source.sparse.to_coo(), options), feature_names=names)
    if is_instance(source, "zarr", "Array", "Group"):
        from dkmeans.readers.zarr.groups import open_node

        return open_node(source, options)
    if is_instance(source, "xarray", "DataArray", "Dataset"):
        from dkmeans.readers.cubes.xarray_input import open_xarray

        return open_xarray(source, options)
    if is_instance(source, "pandas", "DataFrame") or is_instance(source, "dask.dataframe", "DataFrame"):
        from dkmeans.readers.arrays.frames import open_frame

        return with_nodata(open_frame(source, options), chosen_nodata(options))
    if _is_arrow(source):
        from dkmeans.readers.arrays.arrow_input import open_arrow

        return with_nodata(open_arrow(source, options), chosen_nodata(options))
    if column := _open_vectors(source, options):
        return column
    options.refuse(TABLE_OPTIONS + CUBE_OPTIONS, "an array" if not isinstance(source, Source) else "an opened input")
    return with_nodata(source if isinstance(source, Source) else inputs.open_array(source), chosen_nodata(options))


def _has_sparse_blocks(source: Any) -> bool:
    if not is_instance(source, "dask.array", "Array"):
        return False
    from dask.array.utils import meta_from_array

    return is_sparse(meta_from_array(source))


def _is_sparse_frame(source: Any, options: ReadOptions) -> bool:
    """Whether it is a frame of sparse columns that leave out zeros, all of which are features."""
    named = [*(getattr(options, name) for name in TABLE_OPTIONS), options.weights, options.truth]
    if not is_instance(source, "pandas", "DataFrame") or any(map(is_name, named)) or any(named[:-2]) or source.empty:
        return False
    is_numeric = (getattr(kind, "fill_value", None) == 0 and kind.kind in "biuf" for kind in source.dtypes)
    return all(is_numeric) and not (options.like and options.learned("columns"))


def _is_arrow(source: Any) -> bool:
    """Whether it is a table that Arrow can read. A single column has the same interface, and a type."""
    if is_instance(source, "polars", "LazyFrame") or is_instance(source, "pyarrow.dataset", "Dataset", "Scanner"):
        return True
    return hasattr(type(source), "__arrow_c_stream__") and not any(hasattr(type(source), a) for a in ("dtype", "type"))


def _open_vectors(source: Any, options: ReadOptions) -> Source | None:
    """A frame's column of vectors, by itself, is like an array: its features have no names."""
    if is_instance(source, "pyarrow", "Array", "ChunkedArray") and source.type.num_fields:
        frame = sys.modules["pyarrow"].table({"X": source})
    elif is_instance(source, "polars", "Series") and source.dtype.is_nested():
        frame = source.to_frame("X")
    elif is_instance(source, "pandas", "Series") or is_instance(source, "dask.dataframe", "Series"):
        if source.dtype.kind != "O":
            return None
        frame = source.to_frame("X")
    else:
        return None
    options.refuse(TABLE_OPTIONS, "a column")
    opened = _open(frame, replace(options, columns="X", weights=None, truth=None))
    reading = {name: value for name, value in opened.reading.items() if name != "columns"}
    return None if opened.feature_names == ("X",) else replace(opened, feature_names=None, reading=reading)


def _open_files(found: finding.InputFiles, options: ReadOptions) -> Source:
    opener = found.format.load_opener()
    if found.format.is_parsed:
        from dkmeans.readers.tables.parsing import open_tables

        opener = partial(open_tables, opener)
    source: Source = opener(found.locations, found.name, options)
    if not found.files:  # A store's reader fingerprints just the arrays that it reads, and applies nodata itself.
        return source
    found.check_unchanged()
    source = found.account_for(source, options)
    return with_nodata(replace(source, fingerprint=partial(finding.fingerprint, found.given)), chosen_nodata(options))


def _attach(source: Source, options: ReadOptions, is_read_here: bool) -> Source:
    """Add the weights and classes that are not columns or arrays of the input itself."""
    for role in ("weights", "truth"):
        value = getattr(options, role)
        may_be_inside = is_read_here and (is_name(value) or is_instance(value, "xarray", "DataArray"))
        if value is None or (may_be_inside and getattr(source, role) is not None):
            continue
        if role == "truth":
            source = replace(source, truth_names=None)
        if (
            source.grid
            and is_instance(value, "xarray", "DataArray")
            and value.dims
            and set(value.dims) <= set(source.grid.dims)
        ):
            from dkmeans.readers.cubes.xarray_input import on_coordinates_of, repeated

            value = on_coordinates_of(source.grid, value, f"The {role}")
            if value.ndim < len(source.grid.dims):
                source = replace(source, **{role: as_column(repeated(source.grid, value), source.rows, role)})  # type: ignore[arg-type]
                continue
        if isinstance(value, str | os.PathLike):
            if not storage.exists(value):
                raise OptionError(f"--{role} {storage.display(value)} is neither an array of {source.name} nor a file.")
            other = open_with(value, ReadOptions(scratch=options.scratch, memory=options.memory))
            rows: Rows = other.data
            if (own := source.fingerprint) and (theirs := other.fingerprint):
                source = replace(source, fingerprint=lambda own=own, theirs=theirs: own() + theirs())  # type: ignore[misc]
        elif is_instance(value, "zarr", "Array"):
            rows = open_with(value, ReadOptions()).data
        elif role == "truth" and not is_instance(value, "dask.array", "Array"):
            rows, names = _classes(value)
            source = replace(source, truth_names=names)
        else:
            lazy = is_instance(value, "dask.dataframe", "Series")
            rows = inputs.as_rows(value.to_dask_array(lengths=True) if lazy else value, f"The {role}")
        if source.grid and rows.shape == source.grid.shape and isinstance(rows, np.ndarray):
            rows = rows.reshape(-1)
        source = replace(source, **{role: as_column(rows, source.rows, f"The {role}")})  # type: ignore[arg-type]
    return source


def attach_feature_weights(source: Source, options: ReadOptions) -> Source:
    value = options.feature_weights
    if isinstance(value, os.PathLike) or (isinstance(value, str) and names_file(value)):
        stored = open_with(value, ReadOptions(scratch=options.scratch, memory=options.memory))
        if stored.stored != source.features:
            raise DataError(f"{stored.name} has {stored.stored:,} weights, but there are {source.features:,} features.")
        value = read_rows(stored.data, 0, stored.rows).reshape(-1)
    return replace(source, feature_weights=feature_weights_of(source, value))


def _classes(value: Any) -> tuple[Rows, list[str] | None]:
    values = np.asanyarray(value)
    if values.dtype.kind in "biuf":
        return inputs.as_rows(values, "The truth"), None
    import pandas as pd

    codes, names = pd.factorize(values.reshape(-1))
    return codes.reshape(values.shape), [str(name) for name in names]
