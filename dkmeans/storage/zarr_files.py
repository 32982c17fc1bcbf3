"""Where a Zarr store lies, and the files of one of its arrays."""

from __future__ import annotations

import zipfile
from typing import Any

from zarr.storage import FsspecStore, LocalStore, ZipStore

from dkmeans import storage
from dkmeans.storage.zarr_internals import find_files


def zipped_files(location: str) -> list[zipfile.ZipInfo]:
    return storage.parse_file(location, lambda file: zipfile.ZipFile(file).infolist())


def is_http(store: Any) -> bool:
    return isinstance(store, FsspecStore) and "http" in store.fs.protocol


def location_of(store: Any) -> str | None:
    if isinstance(store, LocalStore | ZipStore):
        return storage.resolve(store.root if isinstance(store, LocalStore) else store.path)
    return storage.display(store.fs.unstrip_protocol(store.path)) if isinstance(store, FsspecStore) else None


def files_of(store: Any, location: str | None, path: str) -> list[storage.File]:
    """An array's files; none where the store cannot tell."""
    if location is None or is_http(store):
        return []
    if isinstance(store, ZipStore):
        members = zipped_files(location)
        return [storage.File(storage.join(location, key.filename), key.file_size, str(key.CRC)) for key in members]
    if isinstance(store, FsspecStore):
        found = storage.retry(lambda: find_files(store, path), location)
        return storage.from_listing(found, lambda key: storage.join(location, key.removeprefix(store.path).lstrip("/")))
    return storage.files(storage.join(location, path))
