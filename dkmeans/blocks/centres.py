"""Centres on their way to the blocks."""

import threading
from typing import Any

from dkmeans.kernels.dense.centres import PackedCentres, empty_packed, pack_centres
from dkmeans.kernels.dense.rows import RowView
from dkmeans.model import Floats


class Centres:
    """Padded centres, which each process packs for its own processor on first use, into `buffer` if one is given."""

    def __init__(self, values: Floats, buffer: PackedCentres | None = None) -> None:
        self.values, self._buffer = values, buffer
        self._packed: PackedCentres | None = None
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


def _copied(values: Floats) -> Centres:
    return Centres(values.copy())  # What arrives over a network is read-only, for which kernels would compile again.
