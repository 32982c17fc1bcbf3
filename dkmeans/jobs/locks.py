"""One run at a time in a result folder, by locks that a dead run cannot keep."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dkmeans import storage
from dkmeans.errors import ResultError
from dkmeans.storage.folders import Folder, RemoteFolder

LOCK = "dkmeans.lock"
_RENEWALS = 6  # In the life of a lease, so that several in a row may fail before it runs out.


def _in_use(name: str) -> ResultError:
    return ResultError(f"{name} is in use by another run.")


class DiskLock:
    """The operating system's lock on a file in `work`, which ends with its process. Messages call the result `name`."""

    def __init__(self, work: Folder, name: str) -> None:
        self._path, self._name = Path(work.location, LOCK), name

    @contextmanager
    def held(self) -> Iterator[None]:
        from filelock import FileLock, Timeout

        work = self._path.parent
        if file := next(filter(Path.is_file, self._path.parents), None):
            raise ResultError(f"The result cannot go in {self._name}, since {file} is a file.")
        created = [folder for folder in work.parents if not folder.exists()]
        file_lock = FileLock(self._path, blocking=False)
        try:
            work.mkdir(parents=True, exist_ok=True)
            file_lock.acquire()
            self._inode = self._path.stat().st_ino
        except (Timeout, FileNotFoundError):  # The second: the holder has just left, and taken the folder along.
            raise _in_use(self._name) from None
        try:
            yield
        finally:
            # Deleted while held: a run that opened it just before sees that it is gone, and does not count it as won.
            with suppress(OSError):
                self.confirm()
                self._path.unlink()
            file_lock.release()
            with suppress(OSError):
                for folder in (work, *created):
                    folder.rmdir()

    def check(self) -> None:
        """Raise if the lock is known to be lost, at no cost. On a disk only `confirm` can know."""

    def confirm(self) -> None:
        """Raise unless storage says that the lock is ours now."""
        with suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._inode:
                return
        raise ResultError(f"The work folder of {self._name} was removed during the run.")


class Lease:
    """The lock on an object store: an object that its holder keeps rewriting, on condition that nobody else has.

    A rival takes it over after watching it stand still for its whole life, so no two clocks are compared.
    """

    def __init__(self, work: RemoteFolder, name: str, seconds: float, tell: Callable[[str], None]) -> None:
        self._work, self._name, self._seconds, self._tell = work, name, seconds, tell
        self._path = f"{work.path}/{LOCK}"
        self._conditional = "s3" in work.filesystem.protocol
        self._owner, self._beat = uuid.uuid4().hex, 0
        self._version: str | None = None
        self._lost = False
        self._renewing = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with storage.writing(self._name):
            self._acquire()
        leaving = threading.Event()
        threading.Thread(target=self._keep_renewing, args=(leaving,), name="lease", daemon=True).start()
        try:
            yield
        finally:
            leaving.set()
            with suppress(OSError):  # Left behind, it runs out.
                self.confirm()
                with self._renewing:
                    self._lost = True
                    self._work.delete([LOCK])

    def check(self) -> None:
        if self._lost:
            raise ResultError(f"Another run has taken over {self._name}, since this one was silent for too long.")

    def confirm(self) -> None:
        with self._renewing:
            self._lost = self._lost or not self._write()
        self.check()

    def _acquire(self) -> None:
        if self._write():
            return
        self._version, rival = self._read()
        if self._version is None:
            raise _in_use(self._name)
        life = float(rival.get("seconds", self._seconds))
        self._tell(f"Watching for up to {life:g} s whether the run that holds {self._name} is alive.")
        deadline = time.monotonic() + life
        while time.monotonic() < deadline:
            time.sleep(min(1, life / _RENEWALS))
            if self._read()[0] != self._version:
                raise _in_use(self._name)
        if not self._write():
            raise _in_use(self._name)

    def _keep_renewing(self, leaving: threading.Event) -> None:
        while not leaving.wait(self._seconds / _RENEWALS) and not self._lost:
            with suppress(OSError):  # The next renewal may get through; the run learns of a loss from `check`.
                self.confirm()

    def _read(self) -> tuple[str | None, dict[str, Any]]:
        """The lease's version and content, or None if there is no lease."""
        filesystem = self._work.filesystem
        try:
            info = storage.retry(lambda: filesystem.info(self._path), self._name)
        except FileNotFoundError:
            return None, {}
        if not (text := self._work.read(LOCK)):
            return None, {}
        return info["ETag"] if self._conditional else text.decode(), json.loads(text)

    def _write(self) -> bool:
        """Write the lease if it is still at the version that we know."""
        self._beat += 1
        text = json.dumps({"owner": self._owner, "beat": self._beat, "seconds": self._seconds})
        if written := storage.retry(lambda: self._put(text), self._name):
            self._version = written
            return True
        # A write that landed, but whose answer was lost, fails its own condition when it is retried.
        version, content = self._read()
        if content.get("owner") != self._owner:
            return False
        self._version = version
        return content["beat"] == self._beat or self._write()

    def _put(self, text: str) -> str | None:
        filesystem = self._work.filesystem
        if not self._conditional:  # The nearest that other stores offer.
            if self._read()[0] != self._version:
                return None
            self._work.write(LOCK, text)
            return text
        condition = {"IfMatch": self._version} if self._version else {"IfNoneMatch": "*"}
        try:
            return str(filesystem.pipe_file(self._path, text.encode(), **condition)["ETag"])
        except OSError as error:
            if storage.s3_code(error) in ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey"):
                return None
            raise
