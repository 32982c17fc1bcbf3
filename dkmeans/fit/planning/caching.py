"""Which assignments are kept between passes, so that the next looks at few rows and may need no read."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple, TypeAlias

from dkmeans.blocks.block import ASSIGNMENT_ROW_BYTES, Assignment, Block
from dkmeans.engine.budget import Plan
from dkmeans.engine.tasks import BlockHandle
from dkmeans.model import Floats, Space

ModelKey: TypeAlias = tuple[int, int]
"""Any assignment to as many centres can be updated to a model's, so a model is known by its K and its place."""


def keys_for(ks: Sequence[int]) -> list[ModelKey]:
    places = {k: count() for k in ks}
    return [(k, next(places[k])) for k in ks]


class CachePolicy(NamedTuple):
    """How a pass makes new assignments, and how much of each it keeps."""

    units: Floats | None
    """Of the sums; None in a pass that only labels, whose assignments are of no later use."""
    rows_are_kept: bool
    bytes_per_row: float
    """For each model."""

    @classmethod
    def of(cls, plan: Plan, units: Floats | None, models: int) -> "CachePolicy":
        units = None if plan.shares_sums else units
        return cls(units, plan.resident or plan.keeps_rows, 0 if units is None else plan.assignment_bytes / models)

    def new(self, block: Block, space: Space, k: int) -> Assignment:
        spare = self.bytes_per_row - ASSIGNMENT_ROW_BYTES if self.rows_are_kept else 0
        return block.assignment(space, k, self.units, spare)

    def keep(self, handle: BlockHandle, key: ModelKey, assignment: Assignment) -> None:
        """Cache as much of an updated, whole assignment as its allowance holds."""
        handle.cached.assignments.pop(key, None)
        if not handle.can_keep or self.bytes_per_row <= 0:
            return
        if self.rows_are_kept:
            fits = self.bytes_per_row >= ASSIGNMENT_ROW_BYTES
        else:
            fits = assignment.shrink(self.bytes_per_row * handle.size)
        if fits:
            handle.cached.assignments[key] = assignment
