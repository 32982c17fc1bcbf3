"""The files at a location: listing and removing them, and digests that tell when they change."""

import hashlib
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dkmeans.storage.faults import retry, unless_absent
from dkmeans.storage.locations import GLOB, PathLike, display, filesystem, is_url, resolve, resolve_output

_VERSION_KEYS = (
    *("ETag", "etag", "mtime", "LastModified", "Last-Modified", "updated", "last_modified"),
    *("modificationTime", "modify", "modified", "Content-MD5", "Digest", "sha", "blob_id", "created"),
)
"""Each fsspec file system has its own name for a file's etag, time or hash. The first that is there counts."""


class File(NamedTuple):
    location: str
    size: int
    version: str
    """Its time or etag; empty if the store gives neither."""


def exists(location: PathLike) -> bool:
    fs, path = filesystem(location)
    if not is_url(location):
        return bool(fs.exists(path))
    # fsspec's `exists` says no when a server is down.
    return retry(lambda: unless_absent(lambda: fs.info(path)), location) is not None


def remove(location: PathLike) -> None:
    """Remove a file or a whole folder, if it is there."""
    fs, path = filesystem(resolve_output(location))
    retry(lambda: fs.rm(path, recursive=True) if exists(location) else None, location)


def files(location: PathLike) -> list[File]:
    """The file at a location, those below it, or those that it matches as a glob; none if there is nothing."""
    location = resolve(location)
    fs, path = filesystem(location)
    is_glob = bool(GLOB.search(path)) and not exists(location)
    if not is_url(location):
        roots = fs.glob(path) if is_glob else [path]
        return sorted(retry(lambda: [file for root in roots for file in _walk(root)], location))

    def search() -> Any:
        if not is_glob and (own := fs.info(path))["type"] == "file":
            return {path: own}
        return (fs.glob if is_glob else fs.find)(path, detail=True)

    # A URL and its path end alike, and each begins in its own way: `abfss://container@account/x` is `container/x`.
    ends = location[::-1], path.rstrip("/")[::-1]
    shared = os.path.commonprefix(ends)[::-1]  # noqa: RUF071
    url_start, path_start = location.removesuffix(shared), path.rstrip("/").removesuffix(shared)
    found = retry(lambda: unless_absent(search), location) or {}
    return sorted(from_listing(found, lambda key: url_start + key.removeprefix(path_start)))


def from_listing(found: dict[str, dict[str, Any]], locate: Callable[[str], str]) -> list[File]:
    """The files of an fsspec listing."""
    return [
        File(locate(key), info["size"] or 0, str(next(filter(None, map(info.get, _VERSION_KEYS)), "")))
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
    """A fingerprint of the files' names, sizes and versions."""
    return hashlib.sha256(repr([(display(file.location), *file[1:]) for file in listed]).encode()).hexdigest()
