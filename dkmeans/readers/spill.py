"""A place for rows that are parsed or rearranged once, and then read many times."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.machine import spare_memory
from dkmeans.readers import npy
from dkmeans.readers.source import Rows
from dkmeans.storage.scratch import ScratchFolder

IN_MEMORY_BYTES = 16 << 20
"""Rows up to this size stay in memory: little against any budget, yet enough that scratch files are few."""


class RowBuffer:
    """Collects rows: in memory while they are few, then in scratch files."""

    def __init__(self, scratch: ScratchFolder) -> None:
        self._scratch = scratch
        self._held: list[NDArray[Any]] = []
        self._bytes = 0
        self._files: list[npy.ArrayFile] = []

    def add(self, values: NDArray[Any]) -> None:
        self._held.append(values)
        self._bytes += values.nbytes
        if self._bytes > IN_MEMORY_BYTES:
            self.files()

    def files(self) -> list[npy.ArrayFile]:
        """Write what is held, and list all that has been written."""
        if self._held:
            self._files.append(npy.save(self._scratch.new(".npy"), *self._held))
            self._held, self._bytes = [], 0
        return self._files

    def rows(self) -> Rows:
        return npy.NpyReader.of(self.files(), owner=self._scratch) if self._files else np.concatenate(self._held)


class GrowingRowBuffer(RowBuffer):
    """A buffer that, with no budget given, keeps all that fits the spare memory in one array."""

    def __init__(self, scratch: ScratchFolder, memory: int | None) -> None:
        super().__init__(scratch)
        self._may_grow = memory is None
        self._store: NDArray[Any] | None = None
        self._count = 0

    def add(self, values: NDArray[Any]) -> None:
        if self._may_grow and self._bytes + values.nbytes > IN_MEMORY_BYTES:
            # Only the pages that are written to take memory.
            self._store = np.empty((spare_memory() // values[0].nbytes, *values.shape[1:]), values.dtype)
            earlier, self._held, self._bytes, self._may_grow = self._held, [], 0, False
            for run in earlier:
                self.add(run)
        if self._store is not None and self._count + len(values) <= len(self._store):
            self._store[self._count : self._count + len(values)] = values
            self._count += len(values)
            return
        if self._store is not None:
            super().add(self._store[: self._count])
            self._store = None
        super().add(values)

    def rows(self) -> Rows:
        return super().rows() if self._store is None else self._store[: self._count]
