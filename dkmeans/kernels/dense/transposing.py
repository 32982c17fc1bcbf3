"""Rows from values that lie column by column, as a frame's do. NumPy copies those one value at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import kernel
from dkmeans.kernels.simd.memory import load, on_stack, pointer, pointer_at, store, store_first
from dkmeans.kernels.simd.segments import load_quads, transpose
from dkmeans.kernels.target import REGISTER

LEAST_TRANSPOSED = 2**16
"""Values. NumPy copies fewer within about 50 microseconds, which is not worth compiling a kernel for."""
_RUN = 256
"""Rows that are finished together, so that each column is read in runs that the processor fetches ahead."""
_QUAD_LANES = 4 * REGISTER


def by_rows(values: NDArray[Any]) -> NDArray[Any]:
    """The same array in C order."""
    size, (down, across) = values.itemsize, values.strides
    is_by_columns = down == size and across % size == 0 and not values.flags.c_contiguous
    if not is_by_columns or size not in (4, 8) or values.size < LEAST_TRANSPOSED:
        return np.ascontiguousarray(values)
    out, whole = np.empty(values.shape, values.dtype), len(values) // 4 * 4
    _transpose(values.ctypes.data, across // size, out[:whole].view(f"f{size}"))  # Only bits are moved.
    out[whole:] = values[whole:]
    return out


@kernel
def _transpose(address: int, pitch: int, out: Any) -> None:
    """Fill `out`, whose rows are a multiple of four, from columns that begin `pitch` values apart."""
    (rows, width), values = out.shape, pointer_at(address, out)
    starts, quad = on_stack(REGISTER, np.int64), on_stack(_QUAD_LANES, out)
    for first in range(0, rows, _RUN):
        for f in range(0, width, REGISTER):
            for i in range(REGISTER):  # Lanes past the last column read it again, and are not stored.
                starts[i] = min(f + i, width - 1) * pitch
            for r in range(first, min(rows, first + _RUN), 4):
                store(quad, 0, transpose(load_quads(pointer(values, r), starts)))
                for i in range(4):
                    store_first(out, (r + i) * width + f, width - f, load(quad, i * REGISTER, REGISTER))
