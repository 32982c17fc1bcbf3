import numpy as np
import pytest

from dkmeans.kernels.dense.transposing import LEAST_TRANSPOSED, by_rows


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "u8", "i2"])
@pytest.mark.parametrize("width", [1, 2, 3, 4, 5, 8, 15, 16, 17, 40, 30_000])
def test_any_layout_gives_the_same_bits_in_c_order(dtype, width):
    rows = LEAST_TRANSPOSED // width + 6
    noise = np.random.default_rng(0).bytes(rows * width * np.dtype(dtype).itemsize)  # With NaNs of every kind.
    columns = np.frombuffer(noise, dtype).reshape(width, rows).T
    record = np.zeros(width, [("values", dtype, rows), ("flag", "u1")])  # Its columns are not whole values apart.
    record["values"] = columns.T
    layouts = [columns[first:] for first in range(4)]
    layouts += columns[:, ::-1], columns[::-1], np.broadcast_to(columns[:, :1], columns.shape), record["values"].T
    for values in layouts:
        copy = by_rows(values)
        assert copy.flags.c_contiguous and (copy.shape, copy.dtype) == (values.shape, values.dtype)
        assert copy.tobytes() == values.tobytes()


def test_rows_are_not_copied():
    for values in np.ones((LEAST_TRANSPOSED, 1)), np.ones((LEAST_TRANSPOSED, 3)):
        assert by_rows(values) is values
