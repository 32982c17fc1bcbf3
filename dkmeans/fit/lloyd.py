"""Lloyd's algorithm. The search on a sample and the fit on all rows both run this loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dkmeans.blocks.block import Block, join
from dkmeans.kernels.space import space_table
from dkmeans.kernels.sums.limbs import Sums
from dkmeans.kernels.sums.means import move_centres
from dkmeans.model import Floats, Labels, Space


def lloyd(
    states: Sequence[LloydState],
    assign: Callable[[list[LloydState]], Iterable[tuple[LloydState, Sums]]],
    space: Space,
    find_farthest: Callable[[LloydState, int], FarRows] | None = None,
    after_step: Callable[[LloydState], None] = lambda state: None,
) -> None:
    """Iterate each state until it is done. There is one for each restart and each K, so that they share their reads.

    `assign` gives each row to its nearest centre, and returns each cluster's sums for some or all of the states.
    An empty cluster restarts at a row from `find_farthest`; without that, its centre stays where it is.
    """
    update_step = _UpdateStep(space)
    while running := [state for state in states if not state.is_done]:
        for state, sums in assign(running):
            update = update_step(sums, state.centres)
            if update.empty and find_farthest:
                update = update_step.restart_empty(sums, state.centres, update, find_farthest(state, update.empty))
            state.centres, state.masses = update.centres, update.masses
            state.shifts.append(update.shift)
            after_step(state)


@dataclass(eq=False)
class LloydState:
    centres: Floats
    """Padded, as kernels take them."""
    tolerance: float
    max_iter: int
    shifts: list[float] = field(default_factory=list)
    """The summed squared movement of the centres in each iteration."""
    masses: Floats = field(default_factory=lambda: np.empty(0))
    """The weight of each cluster in the last iteration."""

    @property
    def converged(self) -> bool:
        # Sums are exact, so when no label changes the shift is exactly zero.
        return bool(self.shifts) and self.shifts[-1] <= self.tolerance

    @property
    def is_done(self) -> bool:
        return self.converged or len(self.shifts) >= self.max_iter


class FarRows(NamedTuple):
    """Rows that lie far from their centres."""

    rows: Block
    labels: Labels
    errors: Floats

    @classmethod
    def join(cls, parts: Sequence[FarRows]) -> FarRows:
        rows, labels, errors = zip(*parts, strict=True)
        return cls(join(rows), np.concatenate(labels), np.concatenate(errors))


class _Update(NamedTuple):
    centres: Floats
    masses: Floats
    shift: float
    empty: int
    """How many clusters have no weight."""


def noise(space: Space) -> float:
    """The squared distance that normalising a unit vector again can put between it and itself."""
    return 1e-29 * space.cosine


class _UpdateStep:
    """Each centre moves to the mean of its rows."""

    def __init__(self, space: Space) -> None:
        self._space, self._table, self._features = space, space_table(space), len(space.factors)

    def __call__(self, sums: Sums, centres: Floats) -> _Update:
        means, masses = np.zeros(centres.shape), np.empty(len(centres))
        shift, empty = move_centres(sums, self._table, self._features, self._space.cosine, centres, means, masses)
        return _Update(means, masses, shift, empty)

    def restart_empty(self, sums: Sums, centres: Floats, update: _Update, farthest: FarRows) -> _Update:
        """Each empty cluster takes one of the farthest rows. With none left that is off its centre, it repeats one."""
        empty = np.flatnonzero(update.masses <= 0)
        takers = np.where(farthest.errors > noise(self._space), empty[: farthest.rows.size], -1)
        update = self(farthest.rows.move_rows(sums.copy(), self._space, takers, farthest.labels), centres)
        update.centres[np.setdiff1d(empty, takers), : self._features] = farthest.rows.points(self._space, slice(1))
        return update
