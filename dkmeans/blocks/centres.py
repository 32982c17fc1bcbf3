"""Centres on their way to the blocks."""

import hashlib
import threading
from functools import cached_property
from typing import Any

from dkmeans.kernels.dense.centres import PackedCentres, empty_packed, pack_centres
from dkmeans.kernels.dense.nearest import SHARD
from dkmeans.kernels.dense.rows import RowView
from dkmeans.model import Floats

MOST_KEPT_PACKED = 2**28
"""Centres of more bytes than this are packed again for each block, which costs a few percent of its time."""


class Centres:
    """Padded centres, which each process packs for its own processor on first use, into `buffer` if one is given."""

    def __init__(self, values: Floats, buffer: PackedCentres | None = None) -> None:
        self.values, self._buffer = values, buffer
        self._packed: PackedCentres | None = None
        self._shards: dict[int, PackedCentres] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _copied, (self.values,)

    def moved_to(self, values: Floats) -> "Centres":
        """The next centres of a run. They take over the buffer of these, which must not be used again."""
        return self if values is self.values else Centres(values, self._packed or self._buffer)

    def packed(self, rows: RowView) -> PackedCentres:
        with self._lock:
            if self._packed is None:
                packed = self._buffer or empty_packed(len(self.values), rows.width)
                pack_centres(self.values, rows.space, rows.width, packed)
                self._packed = packed
            return self._packed

    def shard(self, rows: RowView, first: int) -> PackedCentres:
        """The centres from `first` on that `find_nearest` takes at once."""
        if (packed := self._shards.get(first)) is None:
            values = self.values[first : first + SHARD]
            pack_centres(values, rows.space, rows.width, packed := empty_packed(len(values), rows.width, False))
            if self.values.nbytes <= MOST_KEPT_PACKED:
                self._shards[first] = packed
        return packed

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.values.data).digest()


def _copied(values: Floats) -> Centres:
    return Centres(values.copy())  # What arrives over a network is read-only, for which kernels would compile again.
