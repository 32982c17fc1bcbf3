"""Reading stored rows, in the two forms that kernels work on. Only this module knows the stored type.

A point is a row in float64, with missing values filled and, under the cosine metric, of unit length. A rescaled row is
`(point - origin) * stretch` in float32, which is what the screens score. `which` lists rows by their int32 indices.
"""

import threading
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types
from numpy.typing import NDArray

from dkmeans.kernels import target
from dkmeans.kernels.dense.transposing import by_rows
from dkmeans.kernels.jit import aligned, helper, routine
from dkmeans.kernels.simd.arithmetic import convert, splat
from dkmeans.kernels.simd.lanes import lane_numbers, total, where
from dkmeans.kernels.simd.memory import address_of, call_routine, load, load_first, pointer, pointer_at, prefetch, store
from dkmeans.kernels.simd.vector import half
from dkmeans.kernels.space import DOUBLES, FILL, SINGLES, normaliser, space_table, stride_of
from dkmeans.model import Space

LOOKAHEAD = 64
"""Reading prefetches the rows of up to this many entries of `which` past the last; they may hold anything."""
ORIGIN, STRETCH = range(1, 3)
"""The rows of a float64 rescaling, after FILL."""
FLOAT32, NARROWER, FLOAT64, OTHER = range(4)
"""The forms of stored rows. NARROWER is any other type that float32 holds. Rows to fill in or normalise are OTHER."""
_compiling = threading.Lock()
_INDICES, _FLOATS, _DOUBLES = (types.CPointer(kind) for kind in (types.int32, types.float32, types.float64))


class RowView(NamedTuple):
    """A block as kernels see it. It does not own the values: keep their array alive."""

    address: int
    size: int
    width: int
    row_bytes: int
    stride: int
    """The length of a row of points or centres: zeros pad it to whole vectors."""
    read_points: int
    read_floats: int  # These two are the addresses of the readers compiled for the stored type.
    form: int
    space: NDArray[np.float64]


def as_stored(values: NDArray[Any]) -> NDArray[Any]:
    """The same values in a layout that kernels read; usually the array itself."""
    dtype = np.dtype(np.float64) if values.dtype.itemsize > 8 else values.dtype.newbyteorder("=")
    return by_rows(values) if dtype == values.dtype else np.ascontiguousarray(values, dtype)


def view_rows(values: NDArray[Any], space: Space) -> RowView:
    assert values.flags.c_contiguous and values.dtype.isnative and values.shape[1] == len(space.factors)
    size, width = values.shape
    form = FLOAT32 if values.dtype == np.float32 else FLOAT64 if values.dtype == np.float64 else NARROWER
    if space.cosine or space.fills or not (form == FLOAT64 or np.can_cast(values.dtype, np.float32)):
        form = OTHER
    with _compiling:
        points, floats = _readers(values.dtype, space.cosine, form >= FLOAT64)
    layout = size, width, width * values.itemsize, stride_of(width)
    return RowView(values.ctypes.data, *layout, points.address, floats.address, form, space_table(space))


@helper
def read_points(rows: RowView, which: Any, count: int, out: Any) -> None:
    """Write the points of the first `count` rows of `which` to `out`, `rows.stride` apart."""
    layout = rows.address, rows.size * rows.width, rows.width, which, count, rows.stride
    call_routine(rows.read_points, layout + (pointer(rows.space, 0), out))  # noqa: RUF005


@helper
def read_floats(rows: RowView, which: Any, count: int, rescaling: Any, out: Any) -> None:
    """As `read_points`, in float32. Rows of the forms FLOAT64 and OTHER are rescaled, and the others only converted."""
    layout = rows.address, rows.size * rows.width, rows.width, which, count, rows.stride
    call_routine(rows.read_floats, layout + (rescaling, out))  # noqa: RUF005


def _loader(lanes: int, result: Any) -> Any:
    @helper
    def read(values: Any, end: int, at: int, left: int) -> Any:
        """The vector at `at`, with zeros past the `left` values that remain of its row. The block stops at `end`."""
        if left >= lanes:
            return convert(load(values, at, lanes), result)
        # Only AVX-512 has quick masked loads of every type. Elsewhere, read on into the next row if there is one.
        if target.AVX512 or at + lanes > end:
            return convert(load_first(values, at, left, lanes), result)
        return where(lane_numbers(lanes) < left, convert(load(values, at, lanes), result), 0)

    return read


_read_doubles, _read_singles = _loader(DOUBLES, np.float64), _loader(SINGLES, np.float32)


class PointBatch(NamedTuple):
    """Some points, to be read with `point_values`: the stored rows where those will do, and otherwise a copy."""

    address: int
    end: int
    width: int
    which: Any
    is_float32: bool
    is_copy: bool


@helper
def point_batch(rows: RowView, which: Any, count: int, buffer: Any) -> PointBatch:
    address, end, width, is_copy = rows.address, rows.size * rows.width, rows.width, rows.form not in (FLOAT32, FLOAT64)
    if is_copy:
        read_points(rows, which, count, pointer(buffer, 0))
        address, end, width = address_of(buffer), buffer.size, rows.stride
    return PointBatch(address, end, width, which, rows.form == FLOAT32, is_copy)


@helper
def point_start(batch: PointBatch, r: int) -> int:
    return int(r if batch.is_copy else batch.which[r]) * batch.width


@helper
def point_values(batch: PointBatch, start: int, f: int) -> Any:
    """A vector of the columns from `f` on, of the point at this `point_start`, with zeros past its width."""
    if batch.is_float32:
        return _read_doubles(pointer_at(batch.address, np.float32), batch.end, start + f, batch.width - f)
    return _read_doubles(pointer_at(batch.address, np.float64), batch.end, start + f, batch.width - f)


@helper
def _filled(values: Any, end: int, at: int, left: int, fill: Any) -> Any:
    x = _read_doubles(values, end, at, left)
    return where(x == x, x, fill)


@helper
def _normaliser(values: Any, end: int, at: int, width: int, fill: Any) -> Any:
    squares = splat(0.0, DOUBLES)
    for f in range(0, width, DOUBLES):
        x = _filled(values, end, at + f, width - f, load(fill, f, DOUBLES))
        squares += x * x
    return normaliser(total(squares))


@cache
def _readers(dtype: np.dtype[Any], cosine: bool, rescales: bool) -> tuple[Any, Any]:
    """The routines behind `read_points` and `read_floats`."""

    def points(values: Any, end: int, width: int, which: Any, count: int, stride: int, fill: Any, out: Any) -> None:
        if width <= DOUBLES and not cosine:
            means = load(fill, 0, DOUBLES)
            for r in range(count):
                store(out, r * stride, _filled(values, end, which[r] * width, width, means))
            return
        for r in range(count):
            at = which[r] * width
            unit = _normaliser(values, end, at, width, fill) if cosine else 1.0
            for f in range(0, width, DOUBLES):
                store(out, r * stride + f, _filled(values, end, at + f, width - f, load(fill, f, DOUBLES)) * unit)

    def rescaled(values: Any, end: int, width: int, which: Any, count: int, stride: int, table: Any, out: Any) -> None:
        ahead_by = min(LOOKAHEAD, 3 + 512 // width)  # Rows: some 512 values ahead, and at least three rows.
        if not cosine and width <= 4 * DOUBLES:
            # Column by column, since so short a loop would cost as much as its work.
            for f in range(0, width, DOUBLES):
                fill, origin = load(table, FILL * stride + f, DOUBLES), load(table, ORIGIN * stride + f, DOUBLES)
                stretch = load(table, STRETCH * stride + f, DOUBLES)
                for r in range(count):
                    x = _filled(values, end, which[r] * width + f, width - f, fill)
                    store(out, r * stride + f, convert((x - origin) * stretch, np.float32))
            return
        for r in range(count):
            at, ahead = which[r] * width, which[r + ahead_by] * width
            unit = _normaliser(values, end, at, width, table) if cosine else 1.0
            for f in range(0, width, DOUBLES):
                prefetch(pointer(values, ahead + f))
                x = _filled(values, end, at + f, width - f, load(table, FILL * stride + f, DOUBLES)) * unit
                x = (x - load(table, ORIGIN * stride + f, DOUBLES)) * load(table, STRETCH * stride + f, DOUBLES)
                store(out, r * stride + f, convert(x, np.float32))

    def converted(values: Any, end: int, width: int, which: Any, count: int, stride: int, _: Any, out: Any) -> None:
        for r in range(count):
            for f in range(0, width, SINGLES):
                store(out, r * stride + f, _read_singles(values, end, which[r] * width + f, width - f))

    stored = half if dtype == np.float16 else types.uint8 if dtype.kind == "b" else from_dtype(dtype)
    shared = types.CPointer(stored), types.int64, types.int64, _INDICES, types.int64, types.int64, _DOUBLES
    variant = f"{dtype.name}_{cosine}"
    point_reader = routine(points, types.void(*shared, _DOUBLES), variant)
    return point_reader, routine(rescaled if rescales else converted, types.void(*shared, _FLOATS), variant)


def points_buffer(rows: RowView) -> NDArray[np.float64]:
    """Room for as many points as stay in the first-level cache (16 kB), or for 8 wide ones in the second (256 kB)."""
    count = max(2048 // rows.stride, min(8, 2**15 // rows.stride))
    return aligned((max(2, min(64, count)), rows.stride), np.float64, np.empty)
