"""A place for rows that are parsed or rearranged once, and then read many times."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.machine import free_memory, has_cluster
from dkmeans.readers.arrays import npy
from dkmeans.readers.source import Rows
from dkmeans.storage.scratch import ScratchFolder

IN_MEMORY_BYTES = 16 << 20


class Spill:
    """Rows as they come: held while they are few, then written to scratch."""

    def __init__(self, scratch: ScratchFolder) -> None:
        self._scratch = scratch
        self._held: list[NDArray[Any]] = []
        self._bytes = 0
        self._shards: list[npy.Shard] = []

    def add(self, values: NDArray[Any]) -> None:
        self._held.append(values)
        self._bytes += values.nbytes
        if self._bytes > IN_MEMORY_BYTES:
            self.shards()

    def shards(self) -> list[npy.Shard]:
        """Write what is held, and list all that has been written."""
        if self._held:
            self._shards.append(npy.save(self._scratch.new(".npy"), *self._held))
            self._held, self._bytes = [], 0
        return self._shards

    def rows(self) -> Rows:
        return npy.NpyReader.of(self.shards(), owner=self._scratch) if self._shards else np.concatenate(self._held)


class Hoard(Spill):
    """Likewise, but with no budget given it keeps what fits a quarter of the memory, in one array."""

    def __init__(self, scratch: ScratchFolder, memory: int | None) -> None:
        super().__init__(scratch)
        self._may_grow = memory is None
        self._store: NDArray[Any] | None = None
        self._count = 0

    def add(self, values: NDArray[Any]) -> None:
        if self._may_grow and self._bytes + values.nbytes > IN_MEMORY_BYTES:
            # Only the pages that are written to take memory.
            self._store = np.empty((_room() // values[0].nbytes, *values.shape[1:]), values.dtype)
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


def _room() -> int:
    # A cluster's workers read for themselves.
    return 0 if has_cluster() else free_memory() // 4
