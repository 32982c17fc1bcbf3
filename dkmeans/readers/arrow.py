"""Between Arrow and NumPy or Python by buffers, because pyarrow's own conversions first import pandas."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_NUMBER_CODES = ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
_NUMPY_TYPES = {pa.from_numpy_dtype(np.dtype(code)).id: np.dtype(code) for code in _NUMBER_CODES}
"""By the id of each of Arrow's types of integers and floats."""


def from_strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode(errors="replace") for text in texts]
    offsets = np.zeros(len(encoded) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, encoded), np.int32, len(encoded)), out=offsets[1:])
    return pa.StringArray.from_buffers(len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def from_numbers(values: NDArray[Any]) -> pa.Array:
    """NaN becomes null."""
    values = np.ascontiguousarray(values)
    known = values == values
    validity = None if known.all() else pa.py_buffer(np.packbits(known, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(values)])


def numpy_type(kind: pa.DataType) -> np.dtype[Any] | None:
    """What holds the numbers of an Arrow type, if it has numbers."""
    return _NUMPY_TYPES.get(kind.id, np.dtype(np.float64) if pa.types.is_decimal(kind) else None)


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def is_text_or_date(kind: pa.DataType) -> bool:
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)
    return bool(is_text or pa.types.is_timestamp(kind) or pa.types.is_date(kind))


def to_numbers(array: pa.Array) -> NDArray[Any]:
    """Null becomes NaN. Without nulls, this is a view of the array."""
    if array.type.id not in _NUMPY_TYPES:
        array = array.cast(pa.uint8() if pa.types.is_boolean(array.type) else pa.float64())
    dtype = _NUMPY_TYPES[array.type.id]
    if not len(array):
        return np.empty(0, dtype)
    validity, data = array.buffers()
    values = np.frombuffer(data, dtype, len(array), array.offset * dtype.itemsize)
    if not array.null_count:
        return values
    bits = np.unpackbits(np.frombuffer(validity, np.uint8), count=array.offset + len(array), bitorder="little")
    return np.where(bits[array.offset :], values, np.nan)


def rebatched(tables: Iterable[pa.Table], most_rows: int, most_bytes: int) -> Iterator[pa.Table]:
    """The same rows in tables that come near to one of the limits, going by the mean size of each table's rows."""
    held: list[pa.Table] = []
    rows, size = 0, 0.0
    for table in filter(len, tables):
        row_bytes = max(1.0, table.nbytes / table.num_rows)
        while table.num_rows:
            room = max(1, min(most_rows - rows, int((most_bytes - size) / row_bytes)))
            held.append(part := table.slice(0, room))
            table, rows, size = table.slice(part.num_rows), rows + part.num_rows, size + part.num_rows * row_bytes
            if part.num_rows == room:
                yield pa.concat_tables(held)
                held, rows, size = [], 0, 0.0
    if held:
        yield pa.concat_tables(held)
