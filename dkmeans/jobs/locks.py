"""One run at a time in a result folder, by locks that a dead run cannot keep."""

import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from dkmeans import storage
from dkmeans.errors import ResultError
from dkmeans.storage.folders import Folder, LocalFolder, RemoteFolder

LOCK = "dkmeans.lock"
_RENEWALS = 6  # In the life of a lease.


class Hold(Protocol):
    def check(self) -> None:
        """Raise if the lock is known to be lost. Costs nothing."""

    def confirm(self) -> None:
        """Raise unless storage says that the lock is ours now."""


def lock(work: Folder, name: str, seconds: float, tell: Callable[[str], None]) -> AbstractContextManager[Hold]:
    """Hold the lock in `work`, or raise ResultError. A lease lasts `seconds`; messages call the result `name`."""
    if isinstance(work, LocalFolder):
        return _disk_lock(work.path, name)
    assert isinstance(work, RemoteFolder)
    return Lease(work, name, seconds).held(tell)


def _in_use(name: str) -> ResultError:
    return ResultError(f"{name} is in use by another run.")


class _DiskHold:
    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name, self._inode = path, name, path.stat().st_ino

    def check(self) -> None:
        pass

    def confirm(self) -> None:
        with suppress(FileNotFoundError):
            if self._path.stat().st_ino == self._inode:
                return
        raise ResultError(f"The work folder of {self._name} was removed during the run.")


@contextmanager
def _disk_lock(work: Path, name: str) -> Iterator[Hold]:
    """The operating system's lock, which ends with its process."""
    from filelock import FileLock, Timeout

    created = [folder for folder in work.parents if not folder.exists()]
    file_lock = FileLock(work / LOCK, blocking=False)
    try:
        work.mkdir(parents=True, exist_ok=True)
        file_lock.acquire()
        hold = _DiskHold(work / LOCK, name)
    except (Timeout, FileNotFoundError):  # The second: the holder has just left, and taken the folder along.
        raise _in_use(name) from None
    try:
        yield hold
    finally:
        # Deleted while held: a run that opened it just before sees that it is gone, and does not count it as won.
        with suppress(OSError):
            hold.confirm()
            (work / LOCK).unlink()
        file_lock.release()
        with suppress(OSError):
            for folder in (work, *created):
                folder.rmdir()


class Lease:
    """An object that its holder keeps rewriting, each time on condition that nobody else has.

    A rival takes it over after watching it stand still for its whole life, so no two clocks are compared.
    """

    def __init__(self, work: RemoteFolder, name: str, seconds: float) -> None:
        self._work, self._name, self._seconds = work, name, seconds
        self._path = f"{work.path}/{LOCK}"
        self._owner, self._beat = uuid.uuid4().hex, 0
        self._version: str | None = None
        self._lost = False
        self._renewing = threading.Lock()

    @contextmanager
    def held(self, tell: Callable[[str], None]) -> Iterator[Hold]:
        with storage.writing(self._name):
            self._acquire(tell)
        leaving = threading.Event()
        threading.Thread(target=self._keep, args=(leaving,), name="lease", daemon=True).start()
        try:
            yield self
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

    def _acquire(self, tell: Callable[[str], None]) -> None:
        if self._write():
            return
        self._version, rival = self._look()
        if self._version is None:
            raise _in_use(self._name)
        life = float(rival.get("seconds", self._seconds))
        tell(f"Watching for up to {life:g} s whether the run that holds {self._name} is alive.")
        deadline = time.monotonic() + life
        while time.monotonic() < deadline:
            time.sleep(min(1, life / _RENEWALS))
            if self._look()[0] != self._version:
                raise _in_use(self._name)
        if not self._write():
            raise _in_use(self._name)

    def _keep(self, leaving: threading.Event) -> None:
        while not leaving.wait(self._seconds / _RENEWALS) and not self._lost:
            with suppress(OSError):  # The next renewal may get through; the run learns of a loss from `check`.
                self.confirm()

    def _look(self) -> tuple[str | None, dict[str, Any]]:
        """The lease's version and content, or None if there is no lease."""
        filesystem = self._work.filesystem
        try:
            info = storage.retry(lambda: filesystem.info(self._path), self._name)
        except FileNotFoundError:
            return None, {}
        if not (text := self._work.read(LOCK)):
            return None, {}
        return info["ETag"] if self._conditional else text.decode(), json.loads(text)

    @property
    def _conditional(self) -> bool:
        return "s3" in self._work.filesystem.protocol

    def _write(self) -> bool:
        """Write the lease if it is still at the version that we know."""
        self._beat += 1
        text = json.dumps({"owner": self._owner, "beat": self._beat, "seconds": self._seconds})
        if written := storage.retry(lambda: self._put(text), self._name):
            self._version = written
            return True
        # A write that landed, but whose answer was lost, fails its own condition when it is retried.
        version, content = self._look()
        if content.get("owner") != self._owner:
            return False
        self._version = version
        return content["beat"] == self._beat or self._write()

    def _put(self, text: str) -> str | None:
        filesystem = self._work.filesystem
        if not self._conditional:  # The nearest that other stores offer.
            if self._look()[0] != self._version:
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
