"""The one policy for compiling: no GIL, no fast-math, no allocation, and a cache that cannot go stale."""

import ctypes
import gc
import hashlib
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import platformdirs
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import DTypeLike, NDArray

from dkmeans.kernels import target

Compiled = Callable[..., Any]

_OPTIONS = {"error_model": "numpy", "_nrt": False, "no_rewrites": True}


@cache
def cache_folder() -> Path | None:
    """Where compiled code is kept, or None if nothing can be written there.

    Numba notices changes to a function's own file only, and its writers do not lock, so each version of the
    kernels on each kind of processor has a folder of its own.
    """
    digest = hashlib.sha256(f"{target.NAME} {numba.__version__}".encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(source.read_bytes())
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("dkmeans"), digest.hexdigest()[:16])
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


def is_compiled() -> bool:
    """Whether the largest kernel is in the cache."""
    folder = cache_folder()
    return folder is not None and any(folder.glob("*/assign.assign-*.nbc"))


def _cached(decorate: Callable[[bool], Any]) -> Any:
    # Numba reads its global setting when a function is decorated; other libraries keep theirs.
    with global_compiler_lock:
        folder, theirs = cache_folder(), numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder)
        try:
            return decorate(folder is not None)
        finally:
            numba.config.CACHE_DIR = theirs


def kernel(function: Compiled) -> Compiled:
    """A function that Python calls. Give it one set of argument types: each set is compiled anew."""
    options = {"nogil": True, "no_cfunc_wrapper": True, **_OPTIONS}
    compiled: Compiled = _cached(lambda keep: numba.njit(function, cache=keep, **options))
    return compiled


def helper(function: Compiled) -> Compiled:
    """A function that only kernels call."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True, **_OPTIONS}
    compiled: Compiled = numba.njit(function, **options)
    return compiled


def routine(function: Compiled, signature: Any, variant: str) -> Any:
    """A function that kernels call through its `address`, so that they need no variants of their own."""
    function.__qualname__ = f"{function.__name__}_{variant}"
    return _cached(lambda keep: numba.cfunc(signature, cache=keep, **_OPTIONS)(function))


class _Compiles(event.Listener):  # type: ignore[misc]
    """Follows the compiling of our functions, which Numba does on one thread at a time."""

    def __init__(self) -> None:
        self.waiting: list[Callable[[], None]] = []
        self._thresholds: list[Any] = []

    def on_start(self, compile_event: Any) -> None:
        if self._is_ours(compile_event):
            while self.waiting:
                self.waiting.pop()()
            # The compiler makes millions of objects: collecting as often as usual takes a tenth of its time.
            self._thresholds.append(gc.get_threshold())
            gc.set_threshold(100_000)

    def on_end(self, compile_event: Any) -> None:
        if self._is_ours(compile_event):
            gc.set_threshold(*self._thresholds.pop())

    @staticmethod
    def _is_ours(compile_event: Any) -> bool:
        return str(compile_event.data["dispatcher"].py_func.__module__).startswith("dkmeans.")


_compiles = _Compiles()
event.register("numba:compile", _compiles)


@contextmanager
def announcing_compiles(announce: Callable[[], None]) -> Iterator[None]:
    """Call `announce` once, on whichever thread, if a kernel is not in the cache."""
    _compiles.waiting.append(announce)
    try:
        yield
    finally:
        with suppress(ValueError):
            _compiles.waiting.remove(announce)


def aligned(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line, unless they are too few for that to matter."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    if size <= 512:
        return np.zeros(shape, dtype)
    spare = np.zeros(size + 64, np.uint8)
    return np.ndarray(shape, dtype, spare, -ctypes.addressof(ctypes.c_char.from_buffer(spare.data)) % 64)


def padded(size: int, multiple: int) -> int:
    return int(size + -size % multiple)
