"""Which files a path, folder, glob or URL means, and of what kind they are."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from dkmeans import storage
from dkmeans.errors import DataError, OptionError

_FORMATS = {
    "npy": r"\.npy",
    "parquet": r"\.(parquet|parq|pq)",
    "workbook": r"\.(xlsx|xlsm|xlsb|xls|ods)",
    "text": r"\.(csv|tsv|tab|txt|dat|data|psv)(\.(gz|bz2|xz|zip))?",
}
_BESIDE_A_MODEL = ("labels.csv", "labels.parquet", "report.html", "summary.json")
_NOT_DATA = re.compile(r"/[._~]|/work/(dkmeans\.lock|job-\w+/(result|scratch|checkpoint)/)|/(model|labels)\.zarr/")


class Found(NamedTuple):
    kind: str
    """"zarr", or one of the formats above."""
    name: str
    given: list[str]
    files: list[storage.File]

    @property
    def locations(self) -> list[str]:
        return [file.location for file in self.files] or self.given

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
    return storage.digest([file for at in locations for file in (storage.files if _is_store(at) else _members)(at)])


def hides_changes(path: storage.PathLike) -> bool:
    """Whether the fingerprint may stay as the data changes: a web server lists no store, and need not date a file."""
    location = storage.resolve(path)
    if not location.startswith(("http://", "https://")):
        return False
    return _is_store(location) or not all(file.version for file in storage.files(location))


def find(paths: Sequence[storage.PathLike]) -> Found:
    name = storage.display(os.fspath(paths[0])) + (f" and {len(paths) - 1} more" if len(paths) > 1 else "")
    given = [storage.resolve(path) for path in paths]
    files: list[storage.File] = []
    try:
        if any(map(_is_store, given)):
            if len(given) > 1:
                raise OptionError("A Zarr store must be the only input.")
            return Found("zarr", name, given, [])
        for path, location in zip(paths, given, strict=True):
            if not (members := _members(location)):
                problem = "holds no data files" if storage.exists(location) else "does not exist"
                raise DataError(f"{storage.display(os.fspath(path))} {problem}.")
            files += members
    except PermissionError as error:
        raise DataError(f"{name} cannot be read: {storage.reason(error)}.") from None
    kind = _sniff_format(files[0].location)
    if len(kinds := sorted({_format(file.location) or kind for file in files[1:]} | {kind})) > 1:
        raise DataError(f"{name} mixes {' and '.join(kinds)} files; choose one kind with a glob, such as '*.parquet'.")
    return Found(kind, name, given, files)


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
        if any(file.location.startswith(f"{location}/_delta_log/") for file in found):
            raise DataError(
                f"{storage.display(location)} is a Delta table, whose folder holds old versions of its rows too; "
                "export it as plain Parquet."
            )
        # Markers, checksums and lock files lie beside the data, as do the results of earlier runs.
        homes = [file.location.removesuffix("model.zarr/zarr.json") for file in found if _is_model(file)]
        results = {home + name for home in homes for name in _BESIDE_A_MODEL}
        root = len(re.split(r"[*?[]", location)[0].rpartition("/")[0] if not storage.exists(location) else location)
        found = [file for file in found if not _NOT_DATA.search(file.location[root:]) and file.location not in results]
        if any(re.search(r"\.[ct]sv\b", file.location.rpartition("/")[2], re.IGNORECASE) for file in found):
            found = [file for file in found if not file.location.lower().endswith(".txt")]
        kinds = {_format(file.location) for file in found} - {None}
        if kinds & {"npy", "parquet"}:
            kinds -= {"text"}
        found = [file for file in found if not kinds or _format(file.location) in kinds]
    return sorted(found, key=lambda f: [int(p) if p.isdecimal() else p for p in re.split(r"(\d+)", f.location)])


def _is_model(file: storage.File) -> bool:
    return file.location.endswith("/model.zarr/zarr.json")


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
    if re.search(r"\.(json|jsonl|ndjson|feather|arrow|pkl|pickle)(\.gz)?$", location, re.IGNORECASE):
        raise DataError(f"{storage.display(location)} is in a format that dkmeans does not read; save it as Parquet.")
    if start.startswith(b"\x1f\x8b") and not storage.display(location).lower().endswith(".gz"):
        raise DataError(f"{storage.display(location)} is compressed with gzip; add .gz to its name.")
    if location.lower().endswith(".npz"):
        raise DataError(f"{storage.display(location)} is an .npz archive; save the array by itself as .npy.")
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")) and not location.lower().endswith(".zip"):
        return "workbook"
    if start.startswith((b"\x93NUMPY", b"PAR1")):
        return "parquet" if start.startswith(b"PAR1") else "npy"
    return kind if (kind := _format(location)) in ("npy", "parquet") else "text"
