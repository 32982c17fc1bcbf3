"""Which files a path, folder, glob or URL means, and in which format they are."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any, NamedTuple

from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers.folders.contents import Contents, format_of, sort_out
from dkmeans.readers.folders.lakes import refuse_lake_tables
from dkmeans.readers.formats import PARQUET, ZARR, Format, by_content, by_extension
from dkmeans.readers.names import listing
from dkmeans.readers.partitions import with_origins
from dkmeans.readers.source import Records, Source


class InputFiles(NamedTuple):
    """The files that the `given` locations mean. A Zarr store's are not listed here."""

    format: Format
    name: str
    given: list[str]
    files: list[storage.File]
    harmless: Sequence[storage.File] = ()
    doubtful: Sequence[storage.File] = ()
    """Those passed over, as in `Contents`."""
    chosen: Sequence[storage.File] | None = None
    """Those of the `files` to read, for an update. The others then count as files of no rows."""

    @property
    def locations(self) -> list[str]:
        return [file.location for file in self.chosen or self.files] or self.given

    @property
    def warnings(self) -> list[str]:
        if not self.doubtful:
            return []
        return [f"{self.name} has files that were not read: {listing(self.relative(self.doubtful))}."]

    def account_for(self, source: Source, options: ReadOptions) -> Source:
        """Add to what was read from these files where its rows came from, and which files were not read."""
        if self.chosen:
            records = source.records or Records(parquet=True, file_rows=(source.rows,))  # A lone array has none.
            rows = dict(zip(self.chosen, records.file_rows, strict=True))
            source = replace(source, records=replace(records, file_rows=tuple(rows.get(f, 0) for f in self.files)))
        is_one_file = len(self.given) == 1 and self.given == [file.location for file in self.files]
        source = with_origins(source, [] if is_one_file else self.relative(self.files), options)
        if self.harmless:
            note = f"Passed over, as holding no rows: {listing(self.relative(self.harmless), 6)}."
            source = replace(source, notes=(*source.notes, note))
        return replace(source, warnings=(*source.warnings, *self.warnings))

    def relative(self, files: Sequence[storage.File]) -> list[str]:
        """Their paths from the folder that holds all that was given."""
        listed = {file.location for file in self.files}
        folders = [at.rpartition("/")[0] if at in listed else _root(at) for at in self.given]
        levels = zip(*(folder.split("/") for folder in folders), strict=False)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        return [storage.display(file.location).split("/", shared)[-1] for file in files]

    def check_unchanged(self) -> None:
        if fingerprint(self.given) != storage.digest(self.files):
            raise changed(self.name)


def changed(name: str) -> DataError:
    return DataError(f"{name} changed while it was being read; run again when it is complete.")


def as_paths(source: Any) -> list[storage.PathLike] | None:
    items = list(source) if isinstance(source, list | tuple) else [source]
    return items if items and all(isinstance(item, str | os.PathLike) for item in items) else None


def fingerprint(source: storage.PathLike | Sequence[storage.PathLike]) -> str:
    """A digest of the names, sizes and times or etags of the files that are read from an input."""
    return storage.digest([file for path in as_paths(source) or () for file in files_read(path)])


def files_read(path: storage.PathLike) -> list[storage.File]:
    location = storage.resolve(path)
    return storage.files(location) if _is_store(location) else _contents(location).data


def hides_changes(path: storage.PathLike) -> bool:
    """Whether the fingerprint may stay as the data changes: a web server lists no store, and a file may be undated."""
    location = storage.resolve(path)
    if not storage.is_url(location) or location.startswith("s3://"):
        return False
    if location.startswith(("http://", "https://")) and _is_store(location):
        return True
    return not all(file.version for file in storage.files(location))


def find(paths: Sequence[storage.PathLike]) -> InputFiles:
    name = storage.display(os.fspath(paths[0])) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    given = [storage.resolve(path) for path in paths]
    try:
        if any(map(_is_store, given)):
            if len(given) > 1:
                raise OptionError("A Zarr store must be the only input.")
            return InputFiles(ZARR, name, given, [])
        contents = list(map(_contents, given))
    except PermissionError as error:
        raise DataError(f"{name} cannot be read: {storage.reason(error)}.") from None
    files, harmless, doubtful = ([file for part in parts for file in part] for parts in zip(*contents, strict=True))
    is_one_file = len(given) == 1 and [file.location for file in files] == given
    if not is_one_file and PARQUET in map(format_of, files):
        refuse_lake_tables(file.location for file in files)
    for path, location, own in zip(paths, given, contents, strict=True):
        if not own.data:
            raise DataError(f"{storage.display(os.fspath(path))} {_lack(location, own)}.")
    return InputFiles(_one_format(files, name), name, given, files, harmless, doubtful)


def _lack(location: str, contents: Contents) -> str:
    if others := [*contents.doubtful, *contents.harmless]:
        names = [file.location[len(_root(location)) + 1 :] for file in others]
        return f"holds no data files, only hidden or empty ones and documents: {listing(names, 6)}"
    return "holds no data files" if storage.exists(location) else "does not exist"


def _one_format(files: Sequence[storage.File], name: str) -> Format:
    first, format = files[0], by_content(files[0].location)
    for file in files[1:]:
        if (other := format_of(file) or by_content(file.location)) not in (format, format_of(first)):
            one, another = (storage.display(each.location).rpartition("/")[2] for each in (first, file))
            raise DataError(
                f"{name} mixes {format.name} and {other.name} files, such as {one!r} and {another!r}; "
                "save them alike, or choose one kind with a glob, such as '*.parquet'."
            )
    return format


def _is_store(location: str) -> bool:
    if location.lower().endswith(".zip"):
        return by_extension(location) is None and storage.exists(location)
    if by_extension(location):
        return False
    return any(storage.exists(storage.join(location, file)) for file in ("zarr.json", ".zgroup", ".zarray"))


def _root(location: str) -> str:
    """A folder itself, or the folder in which a glob begins."""
    return location if storage.exists(location) else storage.GLOB.split(location)[0].rpartition("/")[0]


def _contents(location: str) -> Contents:
    """A file that is given by its own name is data, whatever that is."""
    found = storage.files(location)
    is_file = [file.location for file in found] == [location]
    return Contents(found, [], []) if is_file else sort_out(found, _root(location))
