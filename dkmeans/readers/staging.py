"""A decoded copy of the rows in scratch space, for inputs that are costly to decode in parts or on every pass."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np

from dkmeans import storage
from dkmeans.readers import npy
from dkmeans.readers.source import Reader
from dkmeans.storage.scratch import ScratchFolder

_LOOKAHEAD = 64
"""How many parts ahead a waiting thread looks for one to copy: enough for each thread of a large machine."""


class Copyable(Reader, Protocol):
    """A reader that can write its rows to files, part by part."""

    @property
    def part_edges(self) -> Sequence[int]:
        """Row offsets between the parts that decode cheaply only as a whole."""

    @property
    def copy_bytes(self) -> int:
        """The memory that a copy takes."""

    def copy_part(self, index: int, file: IO[bytes]) -> None:
        """Write one part's rows as plain bytes."""


def via_scratch(reader: Copyable, parent: storage.PathLike | None) -> ScratchCopy | None:
    """None if there is no local disk with room to spare."""
    scratch = ScratchFolder(parent)
    has_room = scratch.has_room(reader.shape[0] * reader.shape[1] * reader.dtype.itemsize)
    return ScratchCopy(reader, scratch) if has_room else None


class ScratchCopy:
    """A reader of the copy. Each part is copied by whichever thread or process first needs it."""

    def __init__(self, inner: Copyable, scratch: ScratchFolder) -> None:
        scratch.create()
        self.inner, self.scratch, self.part_edges = inner, scratch, inner.part_edges
        self.shape, self.dtype, self.overhead, self.reserve = inner.shape, inner.dtype, inner.overhead, inner.copy_bytes

    @property
    def edges(self) -> Sequence[int]:
        return npy.even_edges(self.shape, self.dtype)

    def read(self, start: int, stop: int) -> Any:
        if not Path(self.scratch.folder).is_dir():  # A worker on another machine does without.
            return self.inner.read(start, stop)
        out = np.empty((stop - start, self.shape[1]), self.dtype)
        for index, low, share in npy.spans(self.part_edges, start, out):
            storage.retry(partial(self._await_copy, index), self.scratch.folder)
            rows = self.part_edges[index + 1] - self.part_edges[index]
            npy.read_into(share, npy.ArrayFile(str(self._path(index)), 0, (rows,), self.dtype), low)
        return out

    def _path(self, index: int) -> Path:
        return Path(self.scratch.folder, f"{index}.rows")

    def _await_copy(self, index: int) -> None:
        """While another thread or process copies this part, copy a later one rather than idle."""
        from filelock import Timeout

        for other in range(index, min(index + _LOOKAHEAD, len(self.part_edges) - 1)):
            with suppress(Timeout):
                self._copy(other, timeout=0)
            if self._path(index).exists():
                return
        self._copy(index, timeout=-1)

    def _copy(self, index: int, timeout: float) -> None:
        from filelock import FileLock

        path = self._path(index)
        if path.exists():
            return
        with FileLock(path.with_suffix(".lock"), timeout=timeout):
            if not path.exists():
                with path.with_suffix(".partial").open("wb") as file:
                    self.inner.copy_part(index, file)
                path.with_suffix(".partial").rename(path)
