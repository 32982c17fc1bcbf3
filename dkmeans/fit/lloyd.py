"""Lloyd's algorithm. The search on a sample and the fit on all rows both run this loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dkmeans.blocks.block import Block, join
from dkmeans.blocks.centres import stack_centres
from dkmeans.blocks.exact import AnySums
from dkmeans.blocks.sparse_centres import move_sparse_centres
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.kernels.jit import Repeated
from dkmeans.kernels.space import space_table
from dkmeans.kernels.sparse.sums import SparseSums
from dkmeans.kernels.sums.limbs import Sums
from dkmeans.kernels.sums.means import move_centres
from dkmeans.kernels.sums.momentum import overshoot
from dkmeans.model import Floats, Labels, Space

_MOST_WITH_MOMENTUM = 100
"""Iterations. Only plain steps are sure to converge."""


def lloyd(
    states: Sequence[LloydState],
    assign: Callable[[list[LloydState]], Iterable[tuple[LloydState, AnySums]]],
    space: Space,
    find_farthest: Callable[[LloydState, int], FarRows] | None = None,
    after_step: Callable[[LloydState], None] = lambda state: None,
) -> None:
    """Iterate each state until it is done. There is one for each restart and each K, so that they share their reads.

    `assign` gives each row to its nearest centre, and returns each cluster's sums for some or all of the states.
    An empty cluster restarts at a row from `find_farthest`; without that, its centre stays where it is.
    """
    update_step = UpdateStep(space, find_farthest)
    while running := [state for state in states if not state.is_done]:
        for state, sums in assign(running):
            means, state.masses, shift = update_step(state, sums)
            state.shifts.append(shift)
            state.centres = update_step.with_momentum(state, means) if state.has_momentum else means
            after_step(state)


@dataclass(eq=False)
class LloydState:
    centres: Any
    """As `Block.hold_centres` gives them."""
    tolerance: float
    max_iter: int
    stops_on_gain: bool = False
    """For many centres, where an assignment is dear and a copy is large. Each centre's movement counts by its mass, so
    that the shift measures what a step gains. A step within the tolerance is not taken, and any other is in place
    unless the centres are sparse."""
    is_rough: bool = False
    """The centres start as no rows' exact means, so the first step is taken, and does not end the iterations."""
    has_momentum: bool = False
    """For dense centres. Until the last iteration they may then lie beyond their means: see `with_momentum`."""
    last_means: Floats | None = None
    """With momentum: those of the iteration before."""
    shifts: list[float] = field(default_factory=list)
    """The summed squared distance from the centres to their means, in each iteration."""
    masses: Floats = field(default_factory=lambda: np.empty(0))
    """The weight of each cluster in the last iteration."""

    @property
    def converged(self) -> bool:
        # Sums are exact, so when no label changes the shift is exactly zero.
        return len(self.shifts) > self.is_rough and self.shifts[-1] <= self.tolerance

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

    def takers(self, empty: Any, space: Space) -> Any:
        """The empty cluster that takes each row; -1 for a row that lies on its centre."""
        return np.where(self.errors > noise(space), empty[: self.rows.size], -1)


def noise(space: Space) -> float:
    """The squared distance that normalising a unit vector again can put between it and itself."""
    return 1e-29 * space.cosine


class UpdateStep:
    """Each centre moves to the mean of its rows."""

    def __init__(self, space: Space, find_farthest: Callable[[LloydState, int], FarRows] | None = None) -> None:
        self._space, self._find_farthest = space, find_farthest
        self._move_centres, self._overshoot = Repeated(move_centres), Repeated(overshoot)

    @cached_property
    def _table(self) -> Floats:
        return space_table(self._space)

    def __call__(self, state: LloydState, sums: AnySums) -> tuple[Any, Floats, float]:
        """The next centres, the clusters' masses, and the shift."""
        if isinstance(sums, SparseSums):
            return self._step_sparsely(state, sums)
        means = None if state.stops_on_gain else np.zeros(state.centres.shape)
        masses, shift, empty = self._move(state, sums, means)
        if empty and self._find_farthest:
            state.last_means = None  # A jump to a far row is no move for momentum to carry on.
            return self._restart_empty(state, sums, np.flatnonzero(masses <= 0), self._find_farthest(state, empty))
        if means is None:
            is_taken = shift > state.tolerance or (state.is_rough and not state.shifts)
            means = self.in_place(state, sums) if is_taken else state.centres
        return means, masses, shift

    def with_momentum(self, state: LloydState, means: Floats) -> Floats:
        """The centres for the next assignment, which overshoot the `means` in the direction of their last move.

        Where clusters overlap, plain steps creep one way for dozens of iterations. A step that turns back is taken
        plainly, and so is the last, which leaves each centre the mean of its rows.
        """
        last_means, state.last_means = state.last_means, means
        if last_means is None or state.is_done or len(state.shifts) > _MOST_WITH_MOMENTUM:
            return means
        beyond, cosine = np.empty_like(means), self._space.cosine
        is_onward = self._overshoot(state.centres, means, last_means, state.masses, self._table, cosine, beyond)
        return beyond if is_onward else means

    def in_place(self, state: LloydState, sums: Sums) -> Any:
        """Returns a new view of the centres, since a new object is what tells that they have moved."""
        self._move(state, sums, state.centres)
        return state.centres.view()

    def _restart_empty(self, state: LloydState, sums: Sums, empty: Any, far: FarRows) -> tuple[Floats, Floats, float]:
        """Each empty cluster takes one of the farthest rows. With none left that is off its centre, it repeats one."""
        space, means = self._space, state.centres.view() if state.stops_on_gain else np.zeros(state.centres.shape)
        takers = far.takers(empty, space)
        # The sums may be a cached assignment's own, and too large to copy, so the rows are moved back afterwards.
        sums = sums if sums.limbs.flags.writeable and sums.counts.flags.writeable else sums.copy()
        far.rows.move_rows(sums, space, takers, far.labels)
        masses, shift, _ = self._move(state, sums, means)
        far.rows.move_rows(sums, space, np.where(takers >= 0, far.labels, -1), takers)
        means[np.setdiff1d(empty, takers), : far.rows.features] = far.rows.points(space, slice(1))
        return means, masses, shift

    def _step_sparsely(self, state: LloydState, sums: Any) -> tuple[SparseRows, Floats, float]:
        """The same step for sparse centres, which never change in place."""
        space, far = self._space, None
        means, masses, squares = move_sparse_centres(state.centres, sums, space)
        if self._find_farthest and len(empty := np.flatnonzero(masses <= 0)):
            takers = (far := self._find_farthest(state, len(empty))).takers(empty, space)
            sums = far.rows.move_rows(sums, space, takers, far.labels)
            means, masses, squares = move_sparse_centres(state.centres, sums, space)
        shift = float(np.cumsum(squares * masses / masses.mean() if state.stops_on_gain else squares)[-1])
        if far:
            order = np.arange(len(means))
            order[np.setdiff1d(empty, takers)] = len(means)
            return stack_centres([means, far.rows.held_points(space, slice(1))])[order], masses, shift
        return state.centres if state.stops_on_gain and shift <= state.tolerance else means, masses, shift

    def _move(self, state: LloydState, sums: Sums, means: Floats | None) -> tuple[Floats, float, int]:
        """With no `means` to write to, it only measures the step."""
        means = state.centres[:0] if means is None else means
        (k, stride), space = state.centres.shape, self._space
        masses = np.empty(k + stride)
        shift, gain, empty = self._move_centres(
            sums, self._table, len(space.factors), space.cosine, state.centres, means, masses
        )
        return masses[:k], gain / masses[:k].mean() if state.stops_on_gain else shift, empty
