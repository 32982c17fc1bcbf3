"""Every use of Numba that its public interface does not cover. A test fails if a release changes one of them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba.core import codegen, config, event
from numba.core.compiler_lock import global_compiler_lock

NO_RUNTIME = {"_nrt": False}
"""Compile with no allocation, and so no reference counts on arrays, which slow fits of narrow rows by over a tenth."""
NO_C_ENTRY, NO_PYTHON_ENTRY = {"no_cfunc_wrapper": True}, {"no_cpython_wrapper": True}
"""Options that spare compiling an entry point which nobody would call."""
CPU_NAME: str | None = config.CPU_NAME
CPU_FEATURES: str = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()


@contextmanager
def caching_in(folder: Path | None) -> Iterator[None]:
    """Functions decorated meanwhile are cached in `folder`. The setting is global, so it is put back."""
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
