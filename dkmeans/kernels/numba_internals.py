"""Every use of Numba that its public interface does not cover. A test fails if a release changes one of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from numba.core import codegen, config, event, sigutils
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock

NO_RUNTIME = {"_nrt": False}
"""Compile with no allocation, and so no reference counts on arrays, which slow fits of narrow rows by over a tenth."""
NO_C_ENTRY, NO_PYTHON_ENTRY = {"no_cfunc_wrapper": True}, {"no_cpython_wrapper": True}
"""Options that spare compiling an entry point which nobody would call."""
CPU_NAME: str | None = config.CPU_NAME
CPU_FEATURES: str = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()


class _ForgivingCache(FunctionCache):  # type: ignore[misc]
    """Where Numba's own cache fails the call, for a damaged file or a full disk, this one costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # Unpickling damaged bytes can raise anything.
            with suppress(OSError):
                self.flush()  # Saving reads the index too, so it must be whole.
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


def cached_in(folder: Path | None, function: Any) -> Any:
    """Have a function that Numba has yet to compile kept in `folder`, if there is one that can be written."""
    if folder:
        with _caching_in(folder), suppress(RuntimeError):  # Numba has found nowhere to write.
            function._cache = _ForgivingCache(function.__wrapped__)
    return function


def uncompiled_cfunc(function: Callable[..., Any], signature: Any, options: dict[str, Any]) -> Any:
    """As `numba.cfunc`, which compiles before a cache can be chosen."""
    return CFunc(function, sigutils.normalize_signature(signature), locals={}, options=options)


@contextmanager
def _caching_in(folder: Path) -> Iterator[None]:
    """Caches made meanwhile are in `folder`. The setting is global, so it is put back."""
    with global_compiler_lock:
        theirs, config.CACHE_DIR = config.CACHE_DIR, str(folder)
        try:
            yield
        finally:
            config.CACHE_DIR = theirs


class CompileListener(event.Listener):  # type: ignore[misc]
    """Calls `before` and `after` around each compilation of a function of `package`, on one thread at a time."""

    def __init__(self, package: str, before: Callable[[], None], after: Callable[[], None]) -> None:
        self._prefix, self._before, self._after = f"{package}.", before, after
        event.register("numba:compile", self)

    def on_start(self, compiling: Any) -> None:
        if str(compiling.data["dispatcher"].py_func.__module__).startswith(self._prefix):
            self._before()

    def on_end(self, compiling: Any) -> None:
        if str(compiling.data["dispatcher"].py_func.__module__).startswith(self._prefix):
            self._after()


def sole_entry_point(dispatcher: Any) -> Any:
    """What runs a function with no check of its arguments' types; None unless it is compiled for just one set."""
    compiled = list(dispatcher.overloads.values())
    return compiled[0].entry_point if len(compiled) == 1 else None
