"""The few things that jobs and publication do to files, with one meaning on a local disk and on an object store."""

from __future__ import annotations

import errno
import io
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

from dkmeans import storage
from dkmeans.storage.conditions import NoConditionsError, if_unchanged
from dkmeans.threads import for_each

_AT_ONCE = 16  # Requests overlap, and a file system commits syncs that arrive together as one.
_COPIES_AT_ONCE = 32  # The server does the copying, so more can overlap.


class Folder(Protocol):
    """A folder, which need not exist yet. Names are relative to it, with forward slashes."""

    location: str
    """The path or URL that gives this folder to any reader or writer."""

    def __truediv__(self, name: str) -> Folder: ...

    def children(self) -> list[str]:
        """What stands directly in the folder; nothing if it does not exist."""

    def files(self, name: str = "") -> list[str]:
        """Every file at or below `name`. A link counts as a file, and is not followed."""

    def read(self, name: str) -> bytes | None: ...

    def create(self, name: str) -> AbstractContextManager[IO[bytes]]:
        """A stream to a file that appears whole and durable, or not at all."""

    def delete(self, names: Iterable[str]) -> None:
        """Delete those of the files that exist."""

    def delete_if(self, names: Iterable[str], content: bytes) -> None:
        """Delete those of the files that hold just `content`. On S3, not even a change meanwhile can be lost."""
        self.delete(name for name in names if self.read(name) == content)

    def take(self, origin: Folder, names: Sequence[str], source: str | None = None) -> None:
        """Put files of `origin` here for good, each in one step. They may or may not remain in `origin`.

        `source` is their name there, if that is another.
        """

    def sync(self) -> None:
        """Make everything below the folder survive a loss of power."""

    def write(self, name: str, text: str) -> None:
        with self.create(name) as stream:
            stream.write(text.encode(errors="backslashreplace"))  # A file's name need not be UTF-8.

    def destroy(self) -> None:
        self.delete(self.files())


def open_folder(location: str) -> Folder:
    location = storage.resolve(location)
    return RemoteFolder(location) if storage.is_url(location) else LocalFolder(Path(location).resolve())


class LocalFolder(Folder):
    def __init__(self, path: Path) -> None:
        self.path, self.location = path, str(path)
        self._synced: set[tuple[Path, int, int]] = set()  # Path, inode and time, so that none is synced twice.

    def __truediv__(self, name: str) -> LocalFolder:
        return LocalFolder(self.path / name)

    def children(self) -> list[str]:
        try:
            return [child.name for child in self.path.iterdir()]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def files(self, name: str = "") -> list[str]:
        top = self.path / name
        if top.is_symlink() or top.is_file():
            return [name]
        names: list[str] = []
        for parent, folders, files in os.walk(top):
            prefix = Path(parent).relative_to(self.path)
            links = [folder for folder in folders if Path(parent, folder).is_symlink()]
            names += ((prefix / file).as_posix() for file in files + links)
        return names

    def read(self, name: str) -> bytes | None:
        try:
            return (self.path / name).read_bytes()
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        self.path.mkdir(parents=True, exist_ok=True)
        unfinished = self.path / f"{name}.partial"
        try:
            with unfinished.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            unfinished.replace(self.path / name)
        finally:
            unfinished.unlink(missing_ok=True)
        _sync([self.path])

    def delete(self, names: Iterable[str]) -> None:
        names = list(names)
        for name in names:
            (self.path / name).unlink(missing_ok=True)
        parents = self._parents(names)
        for parent in sorted(parents - {self.path}, reverse=True):
            with suppress(OSError):  # It still holds something.
                parent.rmdir()
        _sync(parents)

    def take(self, origin: Folder, names: Sequence[str], source: str | None = None) -> None:
        parents = self._parents(names)
        for parent in parents:
            parent.mkdir(parents=True, exist_ok=True)
        for name in names:
            if (self.path / name).is_dir():  # A killed run emptied it.
                (self.path / name).rmdir()
            Path(origin.location, source or name).replace(self.path / name)
        _sync(parents)

    def sync(self) -> None:
        names = self.files()
        versions = set()
        for path in (*(self.path / name for name in names), *self._parents(names), self.path.parent):
            with suppress(FileNotFoundError):  # Workers rename their files as we look.
                status = path.stat()
                versions.add((path, status.st_ino, status.st_mtime_ns))
        _sync({path for path, _, _ in versions - self._synced})
        self._synced = versions

    def destroy(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.path)

    def _parents(self, names: Iterable[str]) -> set[Path]:
        return {self.path / above for parent in {Path(n).parent for n in names} for above in (parent, *parent.parents)}


def _sync(paths: Iterable[Path]) -> None:
    def sync(path: Path) -> None:
        if os.name == "nt" and path.is_dir():  # Windows cannot open a folder.
            return
        with suppress(FileNotFoundError):
            descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not path.is_dir():  # Some mounts sync no folder.
                    raise
            finally:
                os.close(descriptor)

    for_each(sync, paths, _AT_ONCE)


class RemoteFolder(Folder):
    def __init__(self, location: str) -> None:
        self.location = location
        self.filesystem, self.path = storage.filesystem(self.location)
        self.is_s3 = "s3" in self.filesystem.protocol

    def __truediv__(self, name: str) -> RemoteFolder:
        return RemoteFolder(f"{self.location}/{name}")

    def children(self) -> list[str]:
        try:
            return self._relative(self._retry(self.filesystem.ls, self.path, False))
        except FileNotFoundError:
            return []

    def files(self, name: str = "") -> list[str]:
        return self._relative(self._retry(self.filesystem.find, f"{self.path}/{name}".rstrip("/")))

    def read(self, name: str) -> bytes | None:
        try:
            return bytes(self._retry(self.filesystem.cat_file, f"{self.path}/{name}"))
        except FileNotFoundError:
            return None

    @contextmanager
    def create(self, name: str) -> Iterator[IO[bytes]]:
        yield (stream := io.BytesIO())
        self._retry(self.filesystem.pipe_file, f"{self.path}/{name}", stream.getvalue())

    def delete(self, names: Iterable[str]) -> None:
        def delete(name: str) -> None:
            with suppress(FileNotFoundError):
                self._retry(self.filesystem.rm_file, f"{self.path}/{name}")

        for_each(delete, names, _AT_ONCE)

    def etag(self, name: str) -> str | None:
        """Of an object on S3. Ask for it before the content, so that it is never the newer of the two."""
        try:
            etag: str | None = self._retry(self.filesystem.info, f"{self.path}/{name}").get("ETag")
        except FileNotFoundError:
            return None
        return etag

    def delete_if(self, names: Iterable[str], content: bytes) -> None:
        def delete(name: str) -> None:
            if (etag := self.etag(name)) and self.read(name) == content:
                bucket, key, _ = self.filesystem.split_path(f"{self.path}/{name}")
                request = partial(self.filesystem.call_s3, "delete_object", Bucket=bucket, Key=key)
                with suppress(NoConditionsError):
                    if_unchanged(request, etag, self.location)
                    return
                self.delete([name])

        if self.is_s3:
            for_each(delete, names, _AT_ONCE)
        else:
            super().delete_if(names, content)

    def take(self, origin: Folder, names: Sequence[str], source: str | None = None) -> None:
        assert isinstance(origin, RemoteFolder)
        copy = partial(self._retry, self.filesystem.cp_file)
        for_each(lambda name: copy(f"{origin.path}/{source or name}", f"{self.path}/{name}"), names, _COPIES_AT_ONCE)

    def abort_uploads(self, tops: Sequence[str], confirm: Callable[[], None]) -> None:
        """End the uploads in several parts that stand unfinished at or below `tops`, if `confirm` does not raise."""
        if not self.is_s3:
            return
        bucket, key, _ = self.filesystem.split_path(self.path)
        prefix, uploads = f"{key}/".lstrip("/"), []
        with suppress(OSError):  # Listing them is a permission of its own.
            uploads = self.filesystem.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix).get("Uploads", [])
        for upload in uploads:
            if upload["Key"].removeprefix(prefix).partition("/")[0] in tops:
                confirm()
                with suppress(OSError):
                    self.filesystem.abort_mpu(bucket, upload["Key"], upload["UploadId"])

    def sync(self) -> None:
        """An object store has made a write durable before it acknowledges it."""

    def _retry(self, method: Callable[..., Any], *args: Any) -> Any:
        return storage.retry(lambda: method(*args), self.location)

    def _relative(self, paths: Iterable[str]) -> list[str]:
        # Consoles make empty objects, named like folders, to stand for them.
        return [name for path in paths if (name := path.removeprefix(self.path).lstrip("/")) and name[-1] != "/"]
