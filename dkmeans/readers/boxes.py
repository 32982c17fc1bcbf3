"""Boxes: one slice along each dimension of a grid. Rows are the grid's cells in C order."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Box: TypeAlias = tuple[slice, ...]


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def within(part: Box, box: Box) -> Box:
    return tuple(slice(p.start - b.start, p.stop - b.start) for p, b in zip(part, box, strict=True))


def boxes(start: int, stop: int, shape: Sequence[int]) -> Iterator[Box]:
    """The fewest boxes whose cells, one box after another, are cells `start` to `stop` of the grid."""
    while start < stop:
        corner = [int(index) for index in np.unravel_index(start, tuple(shape))]
        for axis, index in enumerate(corner):
            stride = math.prod(shape[axis + 1 :])
            if start % stride == 0 and (steps := min((stop - start) // stride, shape[axis] - index)):
                before = (slice(fixed, fixed + 1) for fixed in corner[:axis])
                yield (*before, slice(index, index + steps), *(slice(0, size) for size in shape[axis + 1 :]))
                start += steps * stride
                break


def boxes_of(rows: NDArray[Any], start: int, shape: Sequence[int]) -> Iterator[tuple[Box, NDArray[Any]]]:
    """The boxes of the `rows` that begin at cell `start`, each with a view of its rows in its own shape."""
    for box in boxes(start, start + len(rows), shape):
        own, rows = np.split(rows, [math.prod(box_shape(box))])
        yield box, own.reshape(*box_shape(box), *rows.shape[1:])


def tiles(box: Box, chunks: Sequence[int]) -> Iterator[Box]:
    """The parts of a box that lie in one chunk each."""
    return product(
        *(
            [
                slice(max(low, side.start), min(low + size, side.stop))
                for low in range(side.start - side.start % size, side.stop, size)
            ]
            for side, size in zip(box, chunks, strict=True)
        )
    )


def run_shape(shape: Sequence[int], cells: int) -> tuple[int, ...]:
    """The largest chunk of at most `cells` cells that is one unbroken run of rows."""
    return tuple(max(1, min(size, cells // max(1, math.prod(shape[axis + 1 :])))) for axis, size in enumerate(shape))


def slab_shape(shape: Sequence[int], chunks: Sequence[int]) -> tuple[int, ...]:
    """The smallest unbroken run of rows that is made of whole chunks."""
    axis = next((axis for axis, size in enumerate(shape) if min(size, chunks[axis]) > 1), len(shape) - 1)
    return tuple(max(1, size) for size in (*(1,) * axis, min(shape[axis], chunks[axis]), *shape[axis + 1 :]))


def run_edges(shape: Sequence[int], run: Sequence[int]) -> list[int]:
    """The row offsets between chunks of shape `run`, each of which is an unbroken run of rows."""
    total = math.prod(shape)
    if not total:
        return [0, 0]
    axis = max((axis for axis, size in enumerate(shape) if run[axis] < size), default=0)
    period = math.prod(shape[axis:])
    starts = np.add.outer(np.arange(0, total, period), np.arange(0, period, math.prod(run)))
    return [*starts.ravel().tolist(), total]
