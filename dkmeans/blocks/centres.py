"""Centres on their way to the blocks."""

import hashlib
import threading
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.sparse_centres import SparseCentres, lengths_of, sparse_part_way
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.kernels.dense.distance_table import scaled_columns
from dkmeans.kernels.dense.nearest import SHARD
from dkmeans.kernels.dense.rows import RowView
from dkmeans.kernels.dense.screens.centres import PackedCentres, empty_packed, pack_centres
from dkmeans.model import Floats, Space

CentreValues: TypeAlias = Floats | SparseRows
"""Centres as they are held between iterations: padded for dense rows, and sparse for sparse rows."""

MOST_KEPT_PACKED = 2**28
"""Centres of more bytes than this are packed again for each block, which costs a few percent of its time."""


class Centres:
    """Centres that each process packs for its own processor on first use, into `buffer` if one is given.

    Padded `values` serve any block, and sparse ones only a sparse block.
    """

    def __init__(self, values: CentreValues, buffer: PackedCentres | None = None) -> None:
        self.values: Any = values
        self._buffer = buffer
        self._sparse: SparseCentres | None = None
        self._packed: PackedCentres | None = None
        self._columns: Floats | None = None
        self._shards: dict[int, PackedCentres] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _copied, (self.values,)

    def moved_to(self, values: CentreValues) -> "Centres":
        """The next centres of a run. They take over the buffer of these, which must not be used again."""
        return self if values is self.values else Centres(values, self._packed or self._buffer)

    def packed(self, rows: RowView) -> PackedCentres:
        with self._lock:
            if self._packed is None:
                packed = self._buffer or empty_packed(len(self.values), rows.width)
                pack_centres(self.values, rows.space, rows.width, packed)
                self._packed = packed
            return self._packed

    def columns(self, rows: RowView) -> Floats:
        with self._lock:
            if self._columns is None:
                self._columns = scaled_columns(self.values, rows)
            return self._columns

    def shard(self, rows: RowView, first: int) -> PackedCentres:
        """The centres from `first` on that `find_nearest` takes at once."""
        if (packed := self._shards.get(first)) is None:
            values = self.values[first : first + SHARD]
            pack_centres(values, rows.space, rows.width, packed := empty_packed(len(values), rows.width, False))
            if self.values.nbytes <= MOST_KEPT_PACKED:
                self._shards[first] = packed
        return packed

    def sparse(self, space: Space) -> SparseCentres:
        with self._lock:
            if self._sparse is None:
                is_sparse = isinstance(self.values, SparseRows)
                rows = self.values if is_sparse else SparseRows.of_dense(self.values, len(space.factors))
                self._sparse = SparseCentres(rows, space.factors)
            return self._sparse

    @property
    def arrays(self) -> list[NDArray[Any]]:
        values = self.values
        return [values.values, values.columns, values.starts] if isinstance(values, SparseRows) else [values]

    @cached_property
    def digest(self) -> bytes:
        return b"".join(hashlib.sha256(array.data).digest() for array in self.arrays)


def _copied(values: CentreValues) -> Centres:
    # What arrives over a network is read-only, for which kernels would compile again.
    return Centres(values if isinstance(values, SparseRows) else values.copy())


def unpadded(centres: CentreValues, features: int) -> Floats:
    """As a model has them. It is a view of padded centres."""
    return centres.to_dense() if isinstance(centres, SparseRows) else centres[:, :features]


def stack_centres(parts: list[Any]) -> Any:
    return SparseRows.stack(parts) if isinstance(parts[0], SparseRows) else np.concatenate(parts)


def part_way(centres: Any, targets: Any, shares: Floats, is_normalised: bool = False) -> CentreValues:
    """Each centre, moved its share of the way to its target."""
    if isinstance(centres, SparseRows):
        sparse = sparse_part_way(centres, targets, shares)
        return sparse.divided_by(lengths_of(sparse)) if is_normalised else sparse
    moved: Floats = centres + (targets - centres) * shares[:, None]
    return moved / np.sqrt((moved * moved).sum(axis=1))[:, None] if is_normalised else moved
