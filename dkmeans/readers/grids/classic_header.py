"""How long a NetCDF-3 file must be. The library does not say, and gives zeros for whatever lies past the end."""

import math
from typing import IO

_VALUE_BYTES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))
"""By the number that stands for a type in the header."""


def declared_length(file: IO[bytes]) -> int:
    """Where the last value ends, from a header that the library has accepted."""
    version = file.read(4)[3]
    count_bytes, offset_bytes = 8 if version == 5 else 4, 4 if version == 1 else 8

    def number(size: int = count_bytes) -> int:
        return int.from_bytes(file.read(size), "big")

    def items() -> range:
        number(4)  # A tag that says what the list holds.
        return range(number())

    def skip_values(value_bytes: int = 1) -> None:
        file.seek(_padded(number() * value_bytes), 1)

    skip_name = skip_values

    def skip_attributes() -> None:
        for _ in items():
            skip_name()
            skip_values(_VALUE_BYTES[number(4)])

    records, lengths = number(), []
    for _ in items():
        skip_name()
        lengths.append(number())  # That of the unlimited dimension is 0.
    skip_attributes()
    ends, record_ends, record_sizes = [], [], []
    for _ in items():
        skip_name()
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        size = _VALUE_BYTES[number(4)] * math.prod(filter(None, shape))
        number()  # The size again, but clipped at 4 GiB.
        end = number(offset_bytes) + size
        if 0 in shape:
            record_ends.append(end)
            record_sizes.append(size)
        else:
            ends.append(end)
    if records and record_ends:
        # A record holds a step of each variable along the unlimited dimension, padded unless there is only one.
        record_bytes = sum(map(_padded, record_sizes)) if len(record_sizes) > 1 else record_sizes[0]
        ends.append(max(record_ends) + (records - 1) * record_bytes)
    return max([file.tell(), *ends])


def _padded(size: int) -> int:
    return size + -size % 4
