"""The assignment pass, for any number of models at once."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple

from dkmeans.blocks.assignment import Assignment, Centres, keep
from dkmeans.blocks.dense import Floats
from dkmeans.engine.budget import ANCHOR_PER_ROW, Plan
from dkmeans.engine.context import Progress
from dkmeans.engine.loading import Block, Slot
from dkmeans.fit.problem import Problem
from dkmeans.kernels.dense.tile_bounds import tile_bound_bytes
from dkmeans.kernels.sums.limbs import Sums, add_sums
from dkmeans.model import Space

Name = tuple[int, int]
"""Any anchor with as many centres serves a model, so a model is known by its K and its place among those."""


class Anchoring(NamedTuple):
    """How a task makes and keeps anchors."""

    space: Space
    units: Floats | None
    rows_are_kept: bool
    bytes_per_row: float
    """For each model."""

    @classmethod
    def of(cls, space: Space, units: Floats | None, plan: Plan, models: int) -> "Anchoring":
        return cls(
            space, units, plan.resident or plan.keeps_rows, plan.anchor_bytes / models if units is not None else 0
        )

    def fresh(self, block: Block, centres: Centres) -> Assignment:
        k = len(centres.values)
        has_tile_bounds = self.rows_are_kept and self.bytes_per_row >= ANCHOR_PER_ROW + tile_bound_bytes(
            k, block.rows.shape[1]
        )
        return Assignment(block.rows, block.weights, self.space, k, self.units, has_tile_bounds)

    def keep(self, slot: Slot, name: Name, anchor: Assignment) -> None:
        keep(slot, name, anchor, self.rows_are_kept, self.bytes_per_row)


def names_for(centres: Sequence[Floats]) -> list[Name]:
    sizes = [len(values) for values in centres]
    places = {k: count() for k in sizes}
    return [(k, next(places[k])) for k in sizes]


def drop_other_anchors(slot: Slot, names: Mapping[Name, Centres]) -> None:
    for name in [name for name in slot.kept if name is not Block and name not in names]:
        del slot.kept[name]


class _Step(NamedTuple):
    models: Mapping[Name, Centres]
    anchoring: Anchoring
    is_remote: bool

    def visit(self, slot: Slot) -> dict[Name, Sums]:
        """The block's sums for each model that it can serve."""
        anchors = {name: slot.kept.get(name) for name in self.models}
        unserved = [name for name, anchor in anchors.items() if anchor is None or not anchor.serves(self.models[name])]
        block = slot.block() if unserved else None
        if block is not None and not self.anchoring.rows_are_kept:
            # The read is paid for: renew every anchor, in the room that finished models have left too.
            unserved = list(self.models)
            anchors.clear()
            drop_other_anchors(slot, {})
        sums = {}
        for name, centres in self.models.items():
            if name not in unserved:
                sums[name] = anchors[name].step(centres)  # type: ignore[union-attr]
            elif block is not None:
                anchor = self.anchoring.fresh(block, centres)
                sums[name] = anchor.step(centres)
                self.anchoring.keep(slot, name, anchor)
        # On a cluster a result may be read long after its anchor has moved on.
        return {name: part.copy() for name, part in sums.items()} if self.is_remote else sums


def _merge(parts: Sequence[dict[Name, Sums]]) -> dict[Name, Sums]:
    return {name: add_sums([part[name] for part in parts]) for name in parts[0] if all(name in part for part in parts)}


def step(data: Problem, models: Mapping[Name, Centres], progress: Progress) -> dict[Name, Sums]:
    """The sums over all rows, for at least one of the models.

    The store is read only when no model can do without, so that models share as few reads as they can.
    """
    plan = data.plan
    anchoring = Anchoring.of(data.space, data.units, plan, len(models))
    errand = _Step(models, anchoring, data.passes.client is not None)
    offered = set() if plan.keeps_rows or plan.anchor_bytes else set(range(plan.blocks))
    while True:
        outcome = data.passes.run(errand.visit, _merge, offered, data.counter(progress))
        if outcome.value:
            return outcome.value  # type: ignore[no-any-return]
        offered.update(outcome.missed)
