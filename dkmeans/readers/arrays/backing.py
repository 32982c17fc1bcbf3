"""The stores behind a Dask array or a lazy xarray variable, so that a change to them is noticed."""

import io
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from dkmeans import storage
from dkmeans.readers.rows import is_instance


def fingerprint_behind(lazy: Iterable[Any], files: Iterable[Any] = ()) -> Callable[[], str] | None:
    """A fingerprint of the Zarr arrays that these objects read, and of those `files` that are local; None if none."""
    finder = _ZarrFinder()
    for value in lazy:
        # What cannot be pickled cannot be searched to its end. The arrays found until then still count.
        with suppress(pickle.PicklingError, TypeError, AttributeError, RuntimeError, ValueError):
            finder.dump(value)
    listers: list[Callable[[], list[storage.File]]] = []
    if finder.arrays:
        from dkmeans.storage.zarr_files import lister

        listers += filter(None, map(lister, finder.arrays.values()))
    paths = sorted({storage.resolve(file) for file in files if isinstance(file, str) and Path(file).is_file()})
    if not listers and not paths:
        return None
    return lambda: storage.digest(
        [*(file for each in listers for file in each()), *(file for path in paths for file in storage.files(path))]
    )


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
