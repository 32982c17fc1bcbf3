"""The files at a location: listing and removing them, and digests that tell when they change."""

import hashlib
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from dkmeans.storage.faults import retry
from dkmeans.storage.locations import GLOB, PathLike, display, filesystem, is_url, resolve, resolve_output


class File(NamedTuple):
    location: str
    size: int
    version: str
    """Its time or etag."""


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
        globbed = GLOB.search(path) and not fs.exists(path)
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
        return from_listing(found, lambda key: prefix + key.lstrip("/"))

    return sorted(retry(search, location))


def from_listing(found: dict[str, dict[str, Any]], locate: Callable[[str], str]) -> list[File]:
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
    """A fingerprint of the files' names, sizes and versions."""
    return hashlib.sha256(repr([(display(file.location), *file[1:]) for file in listed]).encode()).hexdigest()
