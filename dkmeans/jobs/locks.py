"""One run at a time in a result folder, by locks that a dead run cannot keep."""

import errno
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dkmeans import storage
from dkmeans.errors import OptionError, ResultError
from dkmeans.storage.conditions import NoConditionsError, if_unchanged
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
        file_lock = FileLock(self._path, blocking=False, fallback_to_soft=False)  # A soft lock outlives a killed run.
        try:
            work.mkdir(parents=True, exist_ok=True)
            file_lock.acquire()
            self._inode = self._path.stat().st_ino
        except (Timeout, FileNotFoundError):  # The second: the holder has just left, and taken the folder along.
            raise _in_use(self._name) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK):
                raise
            with suppress(OSError):
                if error.errno != errno.ENOLCK:  # With that one, another machine may hold the lock.
                    self._path.unlink(missing_ok=True)
                for folder in (work, *created):
                    folder.rmdir()
            raise OptionError(
                f"The file system of {self._name} has no file locks, so two runs could write there at once; "
                "mount it with locks (on Lustre, the option flock), or put the result elsewhere."
            ) from None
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


class _Version(NamedTuple):
    """A lease as it was read or written. Where there is none, its text is empty."""

    etag: str | None
    text: bytes

    @property
    def fields(self) -> dict[str, Any]:
        return dict(json.loads(self.text or b"{}"))


class Lease:
    """The lock on an object store: an object that its holder keeps rewriting, on condition that nobody else has.

    A rival takes it over after watching it stand still for its whole life, so no two clocks are compared. Where the
    store knows no conditions, the lease is read just before each write instead.
    """

    def __init__(self, work: RemoteFolder, name: str, seconds: float, tell: Callable[[str], None]) -> None:
        self._work, self._name, self._seconds, self._tell = work, name, seconds, tell
        self._conditional = work.is_s3
        self._owner, self._beat = uuid.uuid4().hex, 0
        self._known = _Version(None, b"")
        self._lost = False
        self._renewing = threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with storage.writing(self._name):
            self._acquire()
        if self._conditional:
            self._check_conditions()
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
                    self._work.delete_if([LOCK], self._known.text)

    def check(self) -> None:
        if self._lost:
            raise ResultError(f"Another run has taken over {self._name}, since this one was silent for too long.")

    def confirm(self) -> None:
        with self._renewing:
            self._lost = self._lost or not self._write()
        self.check()

    def _check_conditions(self) -> None:
        """With the lease in hand, see that the server refuses to write it on false conditions, and not on true ones."""
        with suppress(NoConditionsError):
            ignores = any(self._put_if(self._known.text, etag) for etag in (None, '"0"'))
            if not ignores and (self._write() or self._read().text != self._known.text):
                return
        self._do_without_conditions()

    def _do_without_conditions(self) -> None:
        self._conditional = False
        self._tell(
            f"The server of {self._name} does not honour conditional writes, so it cannot lock: "
            "do not start two runs there at the same moment."
        )

    def _acquire(self) -> None:
        self._known = self._read()  # First, since a server that ignores conditions would overwrite a living run's.
        if self._known.text:
            life = float(self._known.fields.get("seconds", self._seconds))
            self._tell(f"Watching for up to {life:g} s whether the run that holds {self._name} is alive.")
            deadline = time.monotonic() + life
            while time.monotonic() < deadline:
                time.sleep(min(1, life / _RENEWALS))
                if self._work.read(LOCK) != self._known.text:
                    raise _in_use(self._name)
        if not self._write():
            raise _in_use(self._name)

    def _keep_renewing(self, leaving: threading.Event) -> None:
        while not leaving.wait(self._seconds / _RENEWALS) and not self._lost:
            with suppress(OSError):  # The next renewal may get through; the run learns of a loss from `check`.
                self.confirm()

    def _read(self) -> _Version:
        return _Version(self._work.etag(LOCK) if self._conditional else None, self._work.read(LOCK) or b"")

    def _write(self) -> bool:
        """Write the lease if it is still at the version that we know."""
        self._beat += 1
        text = json.dumps({"owner": self._owner, "beat": self._beat, "seconds": self._seconds}).encode()
        if self._put(text):
            return True
        # A write that landed, but whose answer was lost, fails its own condition when it is retried, as does the next.
        found = self._read()
        if found.fields.get("owner") != self._owner:
            return False
        self._known = found
        return found.text == text or self._put(text)

    def _put(self, text: bytes) -> bool:
        if self._conditional:
            with suppress(NoConditionsError):
                if answer := self._put_if(text, self._known.etag):
                    self._known = _Version(answer["ETag"], text)
                return bool(answer)
            self._do_without_conditions()
        if (self._work.read(LOCK) or b"") != self._known.text:
            return False
        self._work.write(LOCK, text.decode())
        self._known = _Version(None, text)
        return True

    def _put_if(self, text: bytes, etag: str | None) -> Any:
        request = partial(self._work.filesystem.pipe_file, f"{self._work.path}/{LOCK}", text)
        return if_unchanged(request, etag, self._name)
