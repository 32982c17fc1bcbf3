"""Giving freed memory back."""

import ctypes
import platform

_TRIM = ctypes.CDLL(None).malloc_trim if platform.libc_ver()[0] == "glibc" else None


def release() -> None:
    """glibc keeps freed blocks that lie between living ones, and over many reads they add up to more than a budget."""
    if _TRIM:
        _TRIM(0)
