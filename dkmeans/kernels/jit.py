"""The one policy for compiling: no GIL, no fast-math, no allocation, and a cache that cannot go stale."""

import ctypes
import gc
import hashlib
import math
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numpy.typing import DTypeLike, NDArray

from dkmeans import __version__
from dkmeans.kernels import target
from dkmeans.kernels.numba_internals import (
    NO_C_ENTRY,
    NO_PYTHON_ENTRY,
    NO_RUNTIME,
    CompileListener,
    HelperCompiler,
    KernelCompiler,
    cached_in,
    sole_entry_point,
    uncompiled_cfunc,
)
from dkmeans.limits import LARGEST_VALUE

Compiled = Callable[..., Any]

_OPTIONS = {"error_model": "numpy", **NO_RUNTIME}
_announcements: list[Callable[[], None]] = []
_routines: dict[tuple[Compiled, str], Any] = {}
_making_routines = threading.Lock()
_gc_thresholds: list[tuple[int, int, int]] = []


@cache
def cache_folder() -> Path:
    """Where compiled code is kept: each version of the kernels on each kind of processor has a folder of its own."""
    versions = __version__, numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
    digest = hashlib.sha256(f"{target.NAME} {versions} {LARGEST_VALUE}".encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("dkmeans"), digest.hexdigest()[:16])


def can_keep_kernels() -> bool:
    """Whether the cache can be written. One that cannot is still read."""
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError:
        return False
    return True


def is_compiled(modules: Sequence[str] = ("assign",)) -> bool:
    """Whether the kernels of these modules are in the cache."""
    try:
        return all(any(file.stat().st_size for file in cache_folder().glob(f"{module}-*.nbc")) for module in modules)
    except OSError:
        return False


def kernel(function: Compiled) -> Compiled:
    """A function that Python calls. Give it one set of argument types: each set is compiled anew."""
    uncached = numba.njit(function, nogil=True, pipeline_class=KernelCompiler, **NO_C_ENTRY, **_OPTIONS)
    compiled: Compiled = cached_in(cache_folder(), uncached)
    return compiled


class Repeated:
    """A kernel for a caller whose arguments always have the same types, dimensions and layouts.

    Only the first call finds out those types, which for named tuples takes longer than the kernel does on few rows.
    """

    def __init__(self, compiled: Compiled) -> None:
        self._compiled = compiled
        self._entry: Compiled | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self._entry:
            return self._entry(*arguments)
        result = self._compiled(*arguments)
        self._entry = sole_entry_point(self._compiled)
        return result


def helper(function: Compiled) -> Compiled:
    """A function that only kernels call. It is inlined, so each call adds to the time that they take to compile."""
    options = {**NO_C_ENTRY, **NO_PYTHON_ENTRY, **_OPTIONS}
    compiled: Compiled = numba.njit(function, forceinline=True, pipeline_class=HelperCompiler, **options)
    return compiled


def routine(function: Compiled, signature: Any, variant: str = "") -> Any:
    """A function that kernels call through its `address`, so that it is compiled apart, and only where it is needed.

    It is compiled at the first call of this, and kept for the life of the process.
    """
    with _making_routines:
        if (function, variant) not in _routines:
            function.__qualname__ = f"{function.__name__}_{variant}"
            compiled = cached_in(cache_folder(), uncompiled_cfunc(function, signature, dict(_OPTIONS)))
            compiled.compile()
            _routines[function, variant] = compiled
        return _routines[function, variant]


def _before_compiling() -> None:
    while _announcements:
        _announcements.pop()()
    # The compiler makes millions of objects: collecting as often as usual takes a tenth of its time.
    _gc_thresholds.append(gc.get_threshold())
    gc.set_threshold(100_000)


CompileListener("dkmeans", _before_compiling, lambda: gc.set_threshold(*_gc_thresholds.pop()))


@contextmanager
def announcing_compiles(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once, on whichever thread, if a kernel is not in the cache."""
    _announcements.append(announce)
    try:
        yield
    finally:
        with suppress(ValueError):
            _announcements.remove(announce)


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike, make: Any = np.zeros) -> NDArray[Any]:
    """An array that starts on a cache line, unless it is too small for that to matter."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    if size <= 512:
        return make(shape, dtype)  # type: ignore[no-any-return]
    spare = make(size + 64, np.uint8)
    return np.ndarray(shape, dtype, spare, -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) % 64)


def for_kernels(array: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """Contiguous and writable, since a kernel would compile again for any other array. It is copied only if need be."""
    ready = np.ascontiguousarray(array, dtype)
    return ready if ready.flags.writeable else ready.copy()


def padded(size: int, multiple: int) -> int:
    return int(size + -size % multiple)
