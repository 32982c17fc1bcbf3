"""Paths and URLs as filesystems and stores, with retries, and with names that hold no credentials.

A location is a string: an absolute local path, or an fsspec URL.
"""

from __future__ import annotations

import errno
import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

from dkmeans.errors import DataError, OptionError, RetryableError

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem
    from zarr.abc.store import Store

PathLike: TypeAlias = "str | os.PathLike[str]"
T = TypeVar("T")

PAUSES = (0.1, 0.4, 1.6, 4.0)
"""Seconds between the attempts at one storage operation."""

_LASTING = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)
_NETWORK_LIBRARIES = ("botocore", "aiobotocore", "aiohttp")
# Fewer attempts at each request than botocore's default, with which a dead server takes minutes to notice.
_S3_OPTIONS = {"config_kwargs": {"retries": {"mode": "standard", "total_max_attempts": 3}}}
_PATTERN = re.compile(r"[*?[]")
_LOGIN = re.compile(r"://(?:[^/\s:]+:(?!\d+/)\S*|[^/\s]*)@")


class File(NamedTuple):
    location: str
    size: int
    version: str
    """Its time or etag."""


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
    if is_url(location) and _PATTERN.search(location):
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
    options = _S3_OPTIONS if location.startswith(("s3://", "s3a://")) else {}
    try:
        found: tuple[AbstractFileSystem, str] = fsspec.url_to_fs(location, use_listings_cache=False, **options)
    except (ImportError, ValueError) as error:
        raise OptionError(f"{display(location)} cannot be opened: {display(error)}.") from None
    return found


def store(location: PathLike, *, writable: bool = False) -> Store:
    from zarr.storage import FsspecStore, LocalStore

    location = resolve(location)
    if location.lower().endswith(".zip") and not writable:
        from dkmeans.readers.zarr.zips import ZipAnywhere

        return ZipAnywhere(location)
    if not is_url(location):
        return LocalStore(location, read_only=not writable)
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    # A filesystem of zarr's own making would open a second session, and never close it.
    fs, path = filesystem(location)
    return FsspecStore(AsyncFileSystemWrapper(fs, asynchronous=True), read_only=not writable, path=path)


def is_passing(error: BaseException) -> bool:
    """Whether an error comes from the storage or the network, rather than from what is stored or asked."""
    if type(error).__module__.partition(".")[0] in _NETWORK_LIBRARIES:
        return "Credentials" not in type(error).__name__ and getattr(error, "status", 500) not in (401, 403, 404)
    if isinstance(error, _LASTING):
        return False
    # Decoders raise OSError too, but with no error number.
    return isinstance(error, ConnectionError | TimeoutError) or (isinstance(error, OSError) and bool(error.errno))


def retry(action: Callable[[], T], location: PathLike) -> T:
    """Do something repeatable to a location, backing off while the storage fails; then raise RetryableError."""
    pauses = iter(PAUSES)
    while True:
        try:
            return action()
        except Exception as error:
            if "Credentials" in type(error).__name__:
                raise PermissionError(f"The environment holds no credentials for {display(location)}.") from None
            if not is_passing(error):
                raise
            full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            pause = next(pauses, None)
            if full or pause is None:
                raise RetryableError(f"Storage failed at {display(location)}: {reason(error)}.") from None
            time.sleep(pause)


def s3_code(error: BaseException) -> str | None:
    """The server's own name for an error that s3fs has translated."""
    code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code


@contextmanager
def writing(location: PathLike) -> Iterator[None]:
    """Around the first write to a place. No retry will bring a bucket into being."""
    try:
        yield
    except FileNotFoundError as error:
        if s3_code(error) != "NoSuchBucket":
            raise
        raise OptionError(f"The bucket of {display(location)} does not exist; create it, or name another.") from None


def reason(error: BaseException) -> str:
    """A library's error as one printable line."""
    lines = display(getattr(error, "strerror", None) or error).strip().splitlines() or [type(error).__name__]
    return "".join(letter for letter in lines[0][:300] if letter.isprintable()).rstrip(".")


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn whatever a decoder raises into a DataError that begins with `what`."""
    try:
        yield
    except (DataError, OptionError, RetryableError, MemoryError):
        raise
    except BaseException as error:
        # A panic in a Rust library is no Exception.
        if is_passing(error) or not (isinstance(error, Exception) or type(error).__name__ == "PanicException"):
            raise
        raise DataError(f"{what}: {reason(error)}.") from None


def fetch(action: Callable[[], T], location: str) -> T:
    """Read from a location that was there when the input was opened, perhaps on another machine."""

    def attempt() -> T:
        with blaming(f"{display(location)} cannot be read"):
            try:
                return action()
            except FileNotFoundError:
                raise out_of_sight(location) from None

    return retry(attempt, location)


def out_of_sight(location: str) -> DataError:
    import socket

    return DataError(
        f"{display(location)} is not there for the process on {socket.gethostname()}: it was removed, or this "
        "worker has no view of it. Every worker must see the input and the result folder at the same path or URL."
    )


def open_file(location: str, mode: str = "rb", **options: Any) -> IO[bytes]:
    fs, path = filesystem(location)
    file: IO[bytes] = fs.open(path, mode, **options)
    return file


def exists(location: PathLike) -> bool:
    fs, path = filesystem(location)
    return bool(retry(lambda: fs.exists(path), location))


def remove(location: PathLike) -> None:
    """Remove a file or a whole folder, if it is there."""
    fs, path = filesystem(resolve_output(location))
    retry(lambda: fs.rm(path, recursive=True) if fs.exists(path) else None, location)


def files(location: PathLike) -> list[File]:
    """The file at a location, those below it, or those that it matches as a glob; none if there is nothing."""
    location = resolve(location)
    fs, path = filesystem(location)

    def search() -> list[File]:
        globbed = _PATTERN.search(path) and not fs.exists(path)
        roots = fs.glob(path) if globbed and not is_url(location) else [path]
        if not is_url(location):
            return [file for root in roots for file in _walk(root)]
        try:
            if globbed:
                found = fs.glob(path, detail=True)
            else:
                found = {path: own} if (own := fs.info(path))["type"] == "file" else fs.find(path, detail=True)
        except FileNotFoundError:
            return []
        prefix = location.removesuffix(path.lstrip("/"))
        return described(found, lambda key: prefix + key.lstrip("/"))

    return sorted(retry(search, location))


def described(found: dict[str, dict[str, Any]], locate: Callable[[str], str]) -> list[File]:
    """The files of an fsspec listing."""
    stamps = ("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "created")
    return [
        File(locate(key), info["size"] or 0, str(next(filter(None, map(info.get, stamps)), "")))
        for key, info in sorted(found.items())
        if info["type"] == "file"
    ]


def _walk(path: str) -> Iterator[File]:
    """Several times quicker than fsspec's listing, and it follows links, as reading does."""
    try:
        if not os.path.isdir(path):  # noqa: PTH112
            status = os.stat(path)  # noqa: PTH116
            yield File(path, status.st_size, str(status.st_mtime_ns))
            return
        names = os.listdir(path)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return
    for name in names:
        yield from _walk(f"{path}/{name}")


def digest(listed: list[File]) -> str:
    return hashlib.sha256(repr([(display(file.location), *file[1:]) for file in listed]).encode()).hexdigest()


def fingerprint(*locations: PathLike) -> str:
    """A digest of the names, sizes and times or etags of all the files at these locations. It reads none."""
    return digest([file for location in locations for file in files(location)])
