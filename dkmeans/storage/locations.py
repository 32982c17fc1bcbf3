"""Locations, and the filesystems behind them. A location is a string: an absolute local path, or an fsspec URL."""

from __future__ import annotations

import os
import re
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeAlias

from dkmeans.errors import OptionError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem
    from zarr.abc.store import Store

PathLike: TypeAlias = "str | os.PathLike[str]"

GLOB = re.compile(r"[*?[]")
# A user and a password, or a user alone; but Azure's URLs have their container in that place.
_LOGIN = re.compile(r"://(?:[^/\s:]+:(?!\d+/)\S*@|[^/\s]*@(?![\w-]+\.(?:dfs|blob)\.))")


def is_url(location: PathLike) -> bool:
    return "://" in os.fspath(location)


def resolve(location: PathLike) -> str:
    """The location in a form that means the same in any working directory."""
    text = os.fspath(location).removeprefix("file://")
    if (login := _LOGIN.search(text)) and ":" in login[0][1:]:
        raise OptionError(f"The URL {display(text)} holds a password; put credentials in the environment instead.")
    return text.rstrip("/") if is_url(text) else os.path.abspath(Path(text).expanduser())  # noqa: PTH100


def resolve_output(location: PathLike) -> str:
    """Likewise for a place to write. fsspec takes a URL for a pattern when it deletes, and would delete its matches."""
    location = resolve(location)
    if is_url(location) and GLOB.search(location):
        raise OptionError(f"Cannot write to {display(location)}: a URL to write to must not hold *, ? or [.")
    return location


def join(location: PathLike, *parts: str) -> str:
    return "/".join([os.fspath(location).rstrip("/"), *filter(None, parts)])


def display(text: object) -> str:
    """A location or a message, less the user, password and query of any URL in it."""
    return re.sub(r"(://[^\s?]*)\?\S*=[^\s'\"]*", r"\1", _LOGIN.sub("://", str(text)))


def filesystem(location: PathLike) -> tuple[AbstractFileSystem, str]:
    """The filesystem of a location, and its path there. Listings are never cached."""
    import fsspec

    location = resolve(location)
    if not is_url(location):
        return fsspec.filesystem("file", auto_mkdir=True), location
    try:
        if location.startswith(("s3://", "s3a://")):
            from dkmeans.storage.s3 import open_s3

            return open_s3(location)
        fs, path = fsspec.url_to_fs(location, use_listings_cache=False)
    except (ImportError, ValueError) as error:
        raise OptionError(f"{display(location)} cannot be opened: {display(error)}.") from None
    if not fs.async_impl:  # Where a store lists one folder at a time, fsspec passes over any whose listing fails.
        fs.walk = partial(type(fs).walk, fs, on_error=_raise_unless_absent)
    return fs, path


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError | NotADirectoryError):
        raise error


def store(location: PathLike, *, writable: bool = False) -> Store:
    """The folder at a location, as zarr-python reads and writes it."""
    from zarr.storage import FsspecStore, LocalStore

    location = resolve(location)
    if not is_url(location):
        return LocalStore(location, read_only=not writable)
    from dkmeans.storage.zarr_internals import ThreadedFileSystem

    return FsspecStore(ThreadedFileSystem(location), read_only=not writable, path=filesystem(location)[1])


def open_file(location: str, mode: str = "rb", **options: Any) -> IO[bytes]:
    fs, path = filesystem(location)
    file: IO[bytes] = fs.open(path, mode, **options)
    return file
