"""What files' paths say of their rows: which file each came from, and Hive partition keys, as in `day=3/0.parquet`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from dkmeans.options.reading import ReadOptions
from dkmeans.readers.names import listing
from dkmeans.readers.source import Source

if TYPE_CHECKING:
    import pyarrow as pa

_NULL = "__HIVE_DEFAULT_PARTITION__"
_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,17}")
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def partition_keys(path: str) -> dict[str, str | None]:
    """The keys that the folders of a file's path give to all its rows."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(key): None if value == _NULL else unquote(value) for key, sign, value in pairs if key and sign}


def _keys_of(paths: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(key for path in paths for key in partition_keys(path)))


def named_keys(paths: Sequence[str], options: ReadOptions) -> list[str]:
    """The keys that an option, or the model, gives a role."""
    named: set[Any] = set((options.like and options.like.feature_names) or ())
    for value in (options.columns, options.categories, options.keep, options.id, options.weights, options.truth):
        if isinstance(value, str):
            named.update([value], map(str.strip, value.split(",")))
        elif isinstance(value, list | tuple):
            named.update(item for item in value if isinstance(item, str))
    return [key for key in _keys_of(paths) if key in named]


def key_columns(paths: Sequence[str], keys: Sequence[str]) -> dict[str, pa.Array]:
    """Each key's value in each path: as integers if these print as they were written, and otherwise as text."""
    import pyarrow as pa

    from dkmeans.readers import arrow

    found, columns = list(map(partition_keys, paths)), {}
    for key in keys:
        texts = [own.get(key) for own in found]
        positions = np.array([np.nan if text is None else at for at, text in enumerate(texts)], np.float64)
        column = arrow.from_strings([text or "" for text in texts]).take(arrow.from_numbers(positions).cast(pa.int64()))
        columns[key] = column.cast(pa.int64()) if all(t is None or _WHOLE.fullmatch(t) for t in texts) else column
    return columns


def key_types(paths: Sequence[str]) -> dict[str, str]:
    return {key: str(column.type) for key, column in key_columns(paths, _keys_of(paths)).items()}


def with_origins(source: Source, names: Sequence[str], options: ReadOptions) -> Source:
    """Complete a table's records from its files' `names` within the input.

    The keys in those names go back with the labels if they have no other role, unless `id` says what does.
    """
    if not (source.records and source.records.file_rows):
        return source
    ids, keys, ids_repeat = source.records.ids, [], False
    if options.id is None:
        keys = [key for key in _keys_of(names) if key not in (*source.records.columns, *(source.feature_names or ()))]
        ids_repeat = all(_UNNAMED_INDEX.fullmatch(id) for id in ids)
    records = replace(source.records, file_names=tuple(names), keys=tuple(keys), ids_repeat=ids_repeat)
    notes = (f"Partition keys, taken as ids: {listing(keys)}.",) if keys else ()
    return replace(source, records=records, notes=source.notes + notes)
