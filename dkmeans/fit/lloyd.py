"""Lloyd's algorithm: assign each row to its nearest centre, move each centre to its rows' mean, stop when they rest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.dense import Floats, move_between, to_points
from dkmeans.engine.context import Arrays
from dkmeans.kernels.space import pad_rows, space_table
from dkmeans.kernels.sums.limbs import Sums
from dkmeans.kernels.sums.means import move_centres
from dkmeans.model import Space

_LARGEST_TRAIL = 20_000
"""Centres of more values than this are not remembered for each iteration."""
_NORMALISING_NOISE = 1e-29
"""A squared distance that normalising a unit vector again can put between it and itself."""


class Farthest(NamedTuple):
    """Rows in falling order of their distance from their centre."""

    rows: NDArray[Any]
    weights: Floats | None
    labels: NDArray[np.int32]
    squared: Floats


class LloydState:
    """One run from one start. Its driver assigns the rows to `centres` and hands back the sums, until it `is_done`."""

    def __init__(self, centres: Floats, space: Space, tolerance: float, max_iter: int, remembers: bool = False) -> None:
        self.centres, self.max_iter = centres, max_iter
        self._noise = _NORMALISING_NOISE * space.cosine
        self.tolerance = max(float(tolerance), self._noise * len(centres))
        self.masses = np.empty(len(centres))
        self.shifts: list[float] = []
        self._space, self._table, self._width = space, space_table(space), len(space.factors)
        self.trail = [self.unpadded] if remembers and self.unpadded.size <= _LARGEST_TRAIL else []

    @property
    def unpadded(self) -> Floats:
        return self.centres[:, : self._width].copy()

    @property
    def converged(self) -> bool:
        # Sums are exact, so when no label changes the shift is exactly zero.
        return bool(self.shifts) and self.shifts[-1] <= self.tolerance

    @property
    def is_done(self) -> bool:
        return self.converged or len(self.shifts) >= self.max_iter

    def state(self) -> Arrays:
        return {
            "centres": self.centres[:, : self._width],
            "shifts": np.array(self.shifts),
            "trail": np.array(self.trail),
        }

    def restore(self, state: Arrays) -> None:
        self.centres, self.shifts, self.trail = (
            pad_rows(state["centres"]),
            state["shifts"].tolist(),
            list(state["trail"]),
        )

    def advance(self, sums: Sums, find_farthest: Callable[[int], Farthest] | None = None) -> None:
        means = np.zeros(self.centres.shape)
        shift, empty = self._move(sums, means)
        if empty and find_farthest:
            shift = self._restart_empty(sums, means, find_farthest(empty))
        self.centres = means
        self.shifts.append(shift)
        if self.trail:
            self.trail.append(self.unpadded)

    def _move(self, sums: Sums, means: Floats) -> tuple[float, int]:
        moved: tuple[float, int] = move_centres(
            sums, self._table, self._width, self._space.cosine, self.centres, means, self.masses
        )
        return moved

    def _restart_empty(self, sums: Sums, means: Floats, farthest: Farthest) -> float:
        """Each empty cluster takes one of the farthest rows. With none left that is off its centre, it doubles one."""
        empty, sums = np.flatnonzero(self.masses <= 0), sums.copy()
        takers = np.where(farthest.squared > self._noise, empty[: len(farthest.squared)], -1)
        move_between(sums, farthest.rows, farthest.weights, self._space, takers, farthest.labels)
        shift, _ = self._move(sums, means)
        means[np.setdiff1d(empty, takers), : self._width] = to_points(farthest.rows[:1], self._space)
        return shift
