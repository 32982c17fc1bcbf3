"""The journal of a job, kept in its result folder.

Each flush writes the entries that changed as one numbered `.npz` file, whole or not at all. Read in order, the files
give the journal as it stood at the last flush. A file goes once later ones have replaced all its entries.
"""

import io
import json
import pkgutil
import threading
import time
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.storage.folders import Folder

_FLUSHING_SHARE = 0.02  # Of the run's time, spent on flushing.
_SHORTEST_INTERVAL = 1.0  # Seconds between flushes.
_BYTES_A_SECOND = 200e6  # To judge what a flush would cost before making it.


class Checkpoint:
    """A `Journal` that a background thread flushes, and that is flushed once more if the run is cut short.

    `prepare` runs before each flush, to make durable whatever the entries claim is done. `every` fixes the
    seconds between flushes; at 0, `record` itself flushes.
    """

    def __init__(self, folder: Folder, prepare: Callable[[], None], every: float | None = None) -> None:
        self._folder, self._prepare, self._every = folder, prepare, every
        self._entries: dict[str, Any] = {}
        self._pending: dict[str, Any] = {}
        self._file_of: dict[str, str] = {}
        self._files = set(folder.files())
        self._guard, self._flushing = threading.Lock(), threading.Lock()
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._flushed_at = self._offered_at = time.monotonic()
        self._flush_seconds = 0.0
        self._thread = threading.Thread(target=self._flush_by_time, name="checkpoint", daemon=True)
        try:
            for file in sorted(name for name in self._files if name.endswith(".npz")):
                self._load(file)
        except (zipfile.BadZipFile, ValueError, KeyError, EOFError, ImportError, AttributeError, TypeError):
            folder.destroy()  # Later entries may rest on the damaged ones.
            self._entries, self._file_of, self._files = {}, {}, set()
        self.resumed = bool(self._entries)

    def __enter__(self) -> Self:
        if self._every != 0:
            self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        self._closing.set()
        if self._thread.is_alive():
            self._thread.join()
        if kind and not issubclass(kind, ValueError):
            with suppress(OSError):  # The exception that ended the run says more.
                self.flush()

    def recall(self, name: str) -> Any:
        return self._entries.get(name)

    def take(self, name: str) -> Any:
        return self._entries.pop(name, None)

    def record(self, name: str, entry: Any) -> None:
        if self._failure:
            raise self._failure
        with self._guard:
            self._entries[name] = self._pending[name] = entry
        if self._every == 0:
            self.flush()

    def offer(self, name: str, entry: Any) -> None:
        if self._failure:
            raise self._failure
        if time.monotonic() - self._offered_at >= (self._interval([entry]) if self._every != 0 else 0):
            self.flush({name: entry})
            self._offered_at = time.monotonic()

    def flush(self, offered: dict[str, Any] | None = None) -> None:
        with self._flushing:
            with self._guard:
                batch = self._pending | (offered or {})
            if not batch:
                return
            began = time.monotonic()
            self._prepare()
            latest = max((int(name.removesuffix(".npz")) for name in self._files if name.endswith(".npz")), default=0)
            file = f"{latest + 1:09d}.npz"
            arrays: list[NDArray[Any]] = []
            index = json.dumps({name: _encode(entry, arrays) for name, entry in batch.items()})
            with self._folder.create(file) as stream:
                np.savez(stream, *arrays, entries=np.array(index), allow_pickle=False)
            with self._guard:
                self._pending = {k: new for k, new in self._pending.items() if k not in batch or new is not batch[k]}
            self._file_of |= dict.fromkeys(batch, file)
            needed = set(self._file_of.values())
            superseded, self._files = self._files - needed, needed
            self._folder.delete(superseded)
            self._flushed_at = time.monotonic()
            self._flush_seconds = self._flushed_at - began

    def _load(self, file: str) -> None:
        with np.load(io.BytesIO(self._folder.read(file) or b""), allow_pickle=False) as archive:
            for name, encoded in json.loads(str(archive["entries"])).items():
                self._entries[name], self._file_of[name] = _decode(encoded, archive), file

    def _interval(self, more: Sequence[Any] = ()) -> float:
        if self._every:
            return self._every
        arrays: list[NDArray[Any]] = []
        with self._guard:
            _encode([*self._pending.values(), *more], arrays)
        size = sum(array.nbytes for array in arrays)
        return max(_SHORTEST_INTERVAL, max(self._flush_seconds, size / _BYTES_A_SECOND) / _FLUSHING_SHARE)

    def _flush_by_time(self) -> None:
        try:
            while not self._closing.wait(min(self._interval(), _SHORTEST_INTERVAL) / 4):
                if time.monotonic() - self._flushed_at >= self._interval():
                    self.flush()
        except Exception as error:
            self._failure = error  # Raised on the run's own thread, by its next record.


def _encode(value: Any, arrays: list[NDArray[Any]]) -> Any:
    """An entry as JSON, with its arrays added to `arrays`. A pickle would let whoever can write here run code."""
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": f"arr_{len(arrays) - 1}"}
    if isinstance(value, Block | SparseRows) or hasattr(value, "_fields"):
        fields = list(vars(value).values() if isinstance(value, Block | SparseRows) else value)
        return {"type": f"{type(value).__module__}:{type(value).__name__}", "fields": _encode(fields, arrays)}
    if isinstance(value, list | tuple):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(encoded: Any, archive: Any) -> Any:
    if isinstance(encoded, list):
        return [_decode(item, archive) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if "array" in encoded:
        return archive[encoded["array"]]
    kind = pkgutil.resolve_name(encoded["type"]) if encoded["type"].startswith("dkmeans.") else object
    if not (hasattr(kind, "_fields") or issubclass(kind, Block | SparseRows)):
        raise ValueError(f"{encoded['type']} is not a record.")
    return kind(*_decode(encoded["fields"], archive))
