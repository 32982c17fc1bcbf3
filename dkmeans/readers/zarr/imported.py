"""A store from `import` or `generate`, read with what it kept of its origin."""

from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dkmeans.errors import OptionError
from dkmeans.options.reading import ReadOptions, names_file
from dkmeans.readers.columns.meanings import CATEGORIES, DATES, LOG
from dkmeans.readers.names import kept_columns, listing, named_roles, pick, pick_all
from dkmeans.readers.rows import as_column, select_features
from dkmeans.readers.source import Records, Source
from dkmeans.readers.zarr.chunks import ArrayHandle

_NO_COLUMN_OPTIONS: dict[str, Any] = dict.fromkeys(("columns", "categories", "log", "keep"))


def feature_dim(attributes: Mapping[str, Any]) -> str:
    """The last dimension of `data`, in a store with these attributes.

    dkmeans 0.1 checks no version and would cluster the numbers as they are stored, but it insists on "feature".
    """
    is_raw = attributes.get("feature_weights") or {CATEGORIES, DATES, LOG} & set(attributes.get("reading", ()))
    return "raw_feature" if is_raw else "feature"


def cube_options(options: ReadOptions, arrays: Container[str], attributes: Mapping[str, Any]) -> ReadOptions:
    """Such a store needs no options. Its weights count in a fit; its classes are scored on request."""
    if options.array is not None or options.variables is not None:
        return options
    is_weighted = options.weights is None and "weights" in arrays and options.like is None
    weights = "weights" if is_weighted else options.weights
    return replace(options, array="data", feature_dims=feature_dim(attributes), weights=weights, **_NO_COLUMN_OPTIONS)


def restore(source: Source, attributes: dict[str, Any], ids: list[ArrayHandle], options: ReadOptions) -> Source:
    names, features, rows = attributes.get("ids", []), attributes.get("feature_names"), source.rows
    kept = attributes.get("kept", [])
    if options.keep is not None and not (
        kept and set(kept_columns(options, [*kept, *(features or ())], kept, source.name)) <= set(kept)
    ):
        raise OptionError(
            f"{source.name} holds only the columns that were kept when it was imported; give --keep to import."
        )

    def batches() -> Iterator[Any]:
        import pyarrow as pa

        from dkmeans.readers.arrow import from_numbers, from_strings

        step = min(column.chunks[0] for column in ids)
        for start in range(0, rows, step):
            columns = [column.read((slice(start, min(start + step, rows)),)) for column in ids]
            arrays = [from_numbers(c) if c.dtype.kind in "iu" else from_strings(c.tolist()) for c in columns]
            yield pa.Table.from_arrays(arrays, [*names, *kept])

    records = Records(tuple(names), batches, attributes.get("table") == "parquet", kept=tuple(kept))
    source = replace(
        source,
        feature_names=tuple(features) if features else None,
        truth_names=attributes.get("truth_names") if source.truth is not None else None,
        has_nodata=source.has_nodata or attributes.get("has_nodata", False),
        reading=attributes.get("reading", {}) | {k: v for k, v in source.reading.items() if k == "nodata"},
        grid=source.grid if source.grid and len(source.grid.dims) > 1 else None,
        records=records.with_origins(attributes) if attributes.get("table") else None,
        notes=(),
    )
    if options.feature_weights is None and (weights := attributes.get("feature_weights")):
        source = replace(source, feature_weights=np.array(weights))
    if not features:
        options.refuse(("columns", "categories"), f"{source.name}, which has no column names")
    if options.weights is None and source.weights is not None:
        source = replace(source, notes=("Weights: those that were imported.",))
    return _with_roles(source, attributes.get("members", ()), options) if features else source


def _with_roles(source: Source, arrays: Container[str], options: ReadOptions) -> Source:
    """The columns that were imported as features may be given other roles now."""
    names = source.feature_names or ()
    roles = {
        role: pick(value, names, "column", source.name)
        for role, value in named_roles(options).items()
        if getattr(source, role) is None and (value in names or not names_file(str(value)))
    }
    coded = source.reading.get(CATEGORIES, {})
    for role, name in roles.items():
        if name in coded:
            raise OptionError(f"{name!r} was imported as a category; give --{role} {name!r} to import instead.")
        # The import took that column out, so its position now belongs to a feature.
        if role in arrays and getattr(options, role) != name:
            raise OptionError(
                f"--{role} {getattr(options, role)!r} is the feature {name!r} in {source.name}; give "
                f"--{role} {role!r} for the column that was imported as such, or name the feature."
            )
    categories = pick_all(options.categories, names, "column", source.name)
    if not roles and options.columns is None and not categories:
        return source
    columns: Any = {role: as_column(select_features(source, [n]).data, source.rows, role) for role, n in roles.items()}
    features = pick_all(options.columns, names, "column", source.name) or [n for n in names if n not in roles.values()]
    features += (name for name in categories if name not in features)
    chosen = select_features(source, features)
    reading = {**chosen.reading, "columns": features}
    reading |= {CATEGORIES: {name: [] for name in categories} | coded} if categories else {}
    notes = (f"Features: {listing(features)}.", *source.notes)
    return replace(chosen, reading=reading, notes=notes, **columns)
