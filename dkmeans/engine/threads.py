"""This machine's threads."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import dask
from dask.system import CPU_COUNT

T = TypeVar("T")


def default_threads() -> int:
    """Dask's `num_workers` setting, or else the cores that this process may use; one inside a cluster's task."""
    utilities = sys.modules.get("distributed.utils")
    if utilities and getattr(utilities.thread_state, "execution_state", None):
        return 1
    return int(dask.config.get("num_workers", None) or CPU_COUNT)


@cache
def pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="dkmeans")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def map_directly(function: Callable[[Any], T], items: Sequence[Any], threads: int) -> list[T]:
    """Map over work that is in memory, where a graph would cost as much as the work. The caller's thread joins in."""
    if min(threads, len(items)) <= 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def drain() -> None:
        try:
            for position in waiting:
                results[position] = function(items[position])
        finally:
            list(waiting)  # After a failure or an interrupt, nothing more is started.

    others = [pool(threads).submit(drain) for _ in range(min(threads, len(items)) - 1)]
    try:
        drain()
    finally:
        started = [other for other in others if not other.cancel()]
        wait(started)
    for other in started:
        other.result()
    return results
