"""What files' paths say of their rows: which file each came from, and Hive partition keys, as in `day=3/0.parquet`."""

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import unquote

from dkmeans.options.reading import ReadOptions
from dkmeans.readers.names import listing
from dkmeans.readers.source import Source

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_keys(path: str) -> dict[str, str | None]:
    """The keys that the folders of a file's path give to all its rows."""
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(key): None if value == _NULL else unquote(value) for key, sign, value in pairs if key and sign}


def with_file_names(source: Source, names: Sequence[str], options: ReadOptions) -> Source:
    """Name the files of a table. Keys with no other role go back with the labels, unless `id` says what does."""
    if not (source.records and source.records.file_rows and names):
        return source
    taken = {*source.records.ids, *(source.feature_names or ())}
    present = dict.fromkeys(key for name in names for key in partition_keys(name))
    keys = tuple(key for key in present if key not in taken and options.id is None)
    notes = (*source.notes, f"Partition keys, taken as ids: {listing(keys)}.") if keys else source.notes
    return replace(source, records=replace(source.records, file_names=tuple(names), keys=keys), notes=notes)
