"""Sizes as people write them."""

from numbers import Real

from dkmeans.errors import OptionError


def parse_size(size: str | float) -> int:
    from dask.utils import parse_bytes

    if isinstance(size, bool) or not isinstance(size, str | Real):
        raise TypeError(f"memory must be a number of bytes or a size such as '2GB', not {size!r}.")
    try:
        count = int(parse_bytes(size))
    except (ValueError, OverflowError):
        count = 0
    if count <= 1:
        raise OptionError(f"Cannot read {size!r} as an amount of memory; write it as 700MB or 2GB.")
    return count
