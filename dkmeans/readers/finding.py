"""Which files a path, folder, glob or URL means, and in which format they are."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from dkmeans import storage
from dkmeans.errors import DataError, OptionError
from dkmeans.readers.formats import TEXT, ZARR, Format, by_content, by_extension

_BESIDE_A_MODEL = ("labels.csv", "labels.parquet", "report.html", "summary.json")
_NOT_DATA = re.compile(r"/[._~]|/work/(dkmeans\.lock|job-\w+/(result|scratch|checkpoint)/)|/(model|labels)\.zarr/")


class InputFiles(NamedTuple):
    """The files that the `given` locations mean. A Zarr store's are not listed here."""

    format: Format
    name: str
    given: list[str]
    files: list[storage.File]

    @property
    def locations(self) -> list[str]:
        return [file.location for file in self.files] or self.given

    @property
    def relative_names(self) -> list[str]:
        """The files' paths from the folder that holds all that was given; none if that was a single file."""
        if len(self.given) == 1 and self.given == self.locations:
            return []
        listed = set(self.locations)
        folders = [at.rpartition("/")[0] if at in listed else _root(at) for at in self.given]
        levels = zip(*(folder.split("/") for folder in folders), strict=False)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        return [storage.display(location).split("/", shared)[-1] for location in self.locations]

    def check_unchanged(self) -> None:
        if fingerprint(self.given) != storage.digest(self.files):
            raise changed(self.name)


def changed(name: str) -> DataError:
    return DataError(f"{name} changed while it was being read; run again when it is complete.")


def as_paths(source: Any) -> list[storage.PathLike] | None:
    items = list(source) if isinstance(source, list | tuple) else [source]
    return items if items and all(isinstance(item, str | os.PathLike) for item in items) else None


def fingerprint(source: storage.PathLike | Sequence[storage.PathLike]) -> str:
    """A digest of the names, sizes and times or etags of an input's files. It reads none of them."""
    locations = map(storage.resolve, as_paths(source) or ())
    return storage.digest([file for at in locations for file in (storage.files if _is_store(at) else _data_files)(at)])


def hides_changes(path: storage.PathLike) -> bool:
    """Whether the fingerprint may stay as the data changes: a web server lists no store, and need not date a file."""
    location = storage.resolve(path)
    if not location.startswith(("http://", "https://")):
        return False
    return _is_store(location) or not all(file.version for file in storage.files(location))


def find(paths: Sequence[storage.PathLike]) -> InputFiles:
    name = storage.display(os.fspath(paths[0])) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    given = [storage.resolve(path) for path in paths]
    files: list[storage.File] = []
    try:
        if any(map(_is_store, given)):
            if len(given) > 1:
                raise OptionError("A Zarr store must be the only input.")
            return InputFiles(ZARR, name, given, [])
        for path, location in zip(paths, given, strict=True):
            if not (listed := _data_files(location)):
                problem = "holds no data files" if storage.exists(location) else "does not exist"
                raise DataError(f"{storage.display(os.fspath(path))} {problem}.")
            files += listed
    except PermissionError as error:
        raise DataError(f"{name} cannot be read: {storage.reason(error)}.") from None
    format = by_content(files[0].location)
    if len(kinds := sorted({(by_extension(file.location) or format).name for file in files[1:]} | {format.name})) > 1:
        raise DataError(f"{name} mixes {' and '.join(kinds)} files; choose one kind with a glob, such as '*.parquet'.")
    return InputFiles(format, name, given, files)


def _is_store(location: str) -> bool:
    if location.lower().endswith(".zip"):
        return by_extension(location) is None and storage.exists(location)
    if by_extension(location):
        return False
    return any(storage.exists(storage.join(location, file)) for file in ("zarr.json", ".zgroup", ".zarray"))


def _root(location: str) -> str:
    """A folder itself, or the folder in which a glob begins."""
    return location if storage.exists(location) else storage.GLOB.split(location)[0].rpartition("/")[0]


def _data_files(location: str) -> list[storage.File]:
    """The data files at a location, in the order of a person's numbering: part-2 before part-10."""
    found = storage.files(location)
    if [file.location for file in found] != [location]:
        if any(file.location.startswith(f"{location}/_delta_log/") for file in found):
            raise DataError(
                f"{storage.display(location)} is a Delta table, whose folder holds old versions of its rows too; "
                "export it as plain Parquet."
            )
        # Markers, checksums and lock files lie beside the data, as do the results of earlier runs.
        models = [file.location for file in found if file.location.endswith("/model.zarr/zarr.json")]
        results = {model.removesuffix("model.zarr/zarr.json") + name for model in models for name in _BESIDE_A_MODEL}
        root = len(_root(location))
        found = [file for file in found if not _NOT_DATA.search(file.location[root:]) and file.location not in results]
        if any(re.search(r"\.[ct]sv\b", file.location.rpartition("/")[2], re.IGNORECASE) for file in found):
            found = [file for file in found if not file.location.lower().endswith(".txt")]
        formats = set(filter(None, (by_extension(file.location) for file in found)))
        if not all(format.is_parsed for format in formats):  # Text beside binary data describes it.
            formats -= {TEXT}
        found = [file for file in found if not formats or by_extension(file.location) in formats]
    return sorted(found, key=lambda f: [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", f.location)])
