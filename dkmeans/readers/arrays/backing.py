"""The stores behind a Dask array or a lazy xarray variable, so that a change to them is noticed."""

import io
import pickle
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from dkmeans import storage
from dkmeans.errors import OptionError
from dkmeans.readers.rows import is_instance

_MOST_CHUNKS = 10_000
"""Ten pages of an S3 listing. The input may be a small slice of a vast archive, whose listing would outlast the fit."""

Lister = Callable[[], list[storage.File]]


def fingerprint_behind(lazy: Iterable[Any], files: Iterable[Any] = ()) -> Callable[[], str] | None:
    """A fingerprint of the Zarr arrays that these objects read, and of those `files` that are local; None if none."""
    listers = list(filter(None, map(_lister, _zarr_arrays(lazy))))
    paths = sorted({storage.resolve(file) for file in files if isinstance(file, str) and Path(file).is_file()})
    if not listers and not paths:
        return None
    return lambda: storage.digest(
        [*(file for each in listers for file in each()), *(file for path in paths for file in storage.files(path))]
    )


def _zarr_arrays(lazy: Iterable[Any]) -> Iterable[Any]:
    finder = _ZarrFinder()
    for value in lazy if "zarr" in sys.modules else ():
        # A graph may hold anything, and what refuses to be pickled ends the search. The arrays found until then count.
        with suppress(Exception):
            finder.dump(value)
    return finder.arrays.values()


def _lister(array: Any) -> Lister | None:
    """None for an array that is in memory or vast, or whose store lets its files be read but not listed."""
    from zarr.storage import ZipStore

    from dkmeans.storage.zarr_files import files_of, location_of

    if isinstance(array.store, ZipStore) and not array.store.read_only:
        return None
    with suppress(OSError, NotImplementedError, OptionError):
        if array.nchunks <= _MOST_CHUNKS:
            lister = partial(files_of, array.store, location_of(array.store), array.path)
            return lister if lister() else None
    return None


class _Discard(io.RawIOBase):
    def write(self, data: Any) -> int:
        return memoryview(data).nbytes


class _ZarrFinder(pickle.Pickler):
    """Pickling visits all that an object holds, with no knowledge of how Dask or xarray arrange it."""

    def __init__(self) -> None:
        super().__init__(_Discard(), pickle.HIGHEST_PROTOCOL)
        self.arrays: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> int | None:
        """Anything but None keeps the search out of the value."""
        if is_instance(value, "zarr", "Array"):
            self.arrays[id(value)] = value
            return 0
        is_leaf = isinstance(value, np.ndarray | FunctionType | type) or is_instance(value, "pandas", "DataFrame")
        return 0 if is_leaf else None
