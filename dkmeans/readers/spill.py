"""A place for rows that are parsed or rearranged once, and then read many times."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.machine import spare_memory
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.source import Rows
from dkmeans.storage.scratch import ScratchFolder

IN_MEMORY_BYTES = 16 << 20
"""Rows up to this size stay in memory: little against any budget, yet enough that scratch files are few."""


class RowBuffer:
    """Collects rows: in memory while they are few, then in scratch files.

    If it `may_grow`, it first keeps all that fit the spare memory in one array.
    """

    def __init__(self, scratch: ScratchFolder, *, may_grow: bool = False) -> None:
        self._scratch, self._may_grow = scratch, may_grow
        self._held: list[NDArray[Any]] = []
        self._files: list[npy.ArrayFile] = []
        self._array: NDArray[Any] | None = None
        self._held_bytes = self._array_rows = 0

    def add(self, values: NDArray[Any]) -> None:
        if self._array is not None:
            if (end := self._array_rows + len(values)) <= len(self._array):
                self._array[self._array_rows : end], self._array_rows = values, end
                return
            filled, self._array = self._array[: self._array_rows], None
            self.add(filled)
        self._held.append(values)
        self._held_bytes += values.nbytes
        if self._held_bytes > IN_MEMORY_BYTES:
            self._move_held()

    def _move_held(self) -> None:
        held, self._held, self._held_bytes = self._held, [], 0
        if self._may_grow:
            # Only the pages that are written to take memory.
            row, self._may_grow = held[-1][0], False
            self._array = np.empty((spare_memory() // row.nbytes, *row.shape), row.dtype)
            for run in held:
                self.add(run)
        elif held:
            self._files.append(npy.save(self._scratch.new(".npy"), *held))

    def rows(self) -> Rows:
        if not self._files:
            return np.concatenate(self._held) if self._array is None else self._array[: self._array_rows]
        self._move_held()
        return npy.NpyReader(self._files, owner=self._scratch)


class IdBuffer:
    """Collects a table's id columns: in memory while they are small, then in scratch files."""

    def __init__(self, scratch: ScratchFolder) -> None:
        self._scratch = scratch
        self._held: list[pa.Table] = []
        self._files: list[str] = []

    def add(self, table: pa.Table) -> None:
        self._held.append(table)
        if sum(held.nbytes for held in self._held) > IN_MEMORY_BYTES // 2:
            self._files.append(location := self._scratch.new(".arrow"))
            storage.retry(lambda: _save_table(pa.concat_tables(self._held), location), location)
            self._held = []

    def __call__(self) -> Iterator[pa.Table]:
        for location in self._files:
            yield storage.parse_file(location, lambda file: pa.ipc.open_stream(file.read()).read_all())
        yield from self._held


class TableBuffer:
    """Collects all that is wanted of a table which is read once: its ids, and by role its data, weights and truth."""

    def __init__(self, options: ReadOptions) -> None:
        scratch = ScratchFolder(options.scratch)
        self.ids = IdBuffer(scratch)
        self._rows = defaultdict(lambda: RowBuffer(scratch), data=RowBuffer(scratch, may_grow=options.memory is None))

    def add(self, role: str, values: NDArray[Any]) -> None:
        self._rows[role].add(values)

    def finish(self) -> dict[str, Rows]:
        pa.default_memory_pool().release_unused()
        return {role: buffer.rows() for role, buffer in self._rows.items()}


def _save_table(table: pa.Table, location: str) -> None:
    with storage.open_file(location, "wb") as file, pa.ipc.new_stream(file, table.schema) as writer:
        writer.write_table(table)
