"""Every use of zarr-python's private API, for things that it has no public one for."""

import asyncio
import threading
import zipfile
from functools import partial
from typing import Any

from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from zarr.abc.store import Store
from zarr.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, ZipStore

from dkmeans import storage


class ZipAnywhere(ZipStore):
    """A zipped store at a path or a URL. zarr's own class opens only paths, and its fsspec store lists no archive."""

    def __init__(self, location: str) -> None:
        super().__init__(location, mode="r")
        self.location = location

    def _sync_open(self) -> None:
        self._lock = threading.RLock()
        self._zf = zipfile.ZipFile(storage.open_file(self.location) if storage.is_url(self.location) else self.location)
        self._is_open = True


class ThreadedFileSystem(AsyncFileSystemWrapper):  # type: ignore[misc]
    """A URL's filesystem, as zarr-python calls it. One of zarr's making would open a session and never close it.

    Each call runs on a thread, with the filesystem that fsspec keeps for it: threads cannot share an FTP connection.
    """

    def __init__(self, location: str) -> None:
        super().__init__(storage.filesystem(location)[0], asynchronous=True)
        if not self.sync_fs.async_impl:  # The others serve all threads from their own event loop.
            for method in ("cat_file", "pipe_file", "info", "exists", "ls", "find", "rm"):
                setattr(self, f"_{method}", partial(asyncio.to_thread, _call, location, method))


def _call(location: str, method: str, *args: Any, **options: Any) -> Any:
    try:
        return getattr(storage.filesystem(location)[0], method)(*args, **options)
    except FileNotFoundError as error:
        if storage.is_transient(error):  # zarr-python would take it for an absent chunk, and give fill values.
            raise ConnectionError(storage.reason(error)) from error
        raise


def find_files(store: FsspecStore, path: str) -> dict[str, dict[str, Any]]:
    """List through the store's own filesystem, which may have its own endpoint and keys, and lives on zarr's loop."""
    return dict(sync(store.fs._find(storage.join(store.path, path), detail=True)))


def get_bytes(store: Store, key: str, part: Any) -> bytes | None:
    """A part of a stored file; None if the file is absent."""
    found = sync(store.get(key, default_buffer_prototype(), part))
    return None if found is None else found.to_bytes()


def answers_head(store: Any, key: str) -> bool:
    """Whether a web server says that it has a file, which is not downloaded."""
    return storage.unless_absent(lambda: sync(store.fs._info(storage.join(store.path, key)))) is not None
