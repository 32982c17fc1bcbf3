"""This machine's memory and threads, for the streaming that comes before and after the passes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def thread_count() -> int:
    """The cores that the container allows; past 16, the one thread that feeds them is the limit."""
    from dask.system import CPU_COUNT

    return min(16, int(CPU_COUNT))


def free_memory() -> int:
    import psutil
    from distributed.system import MEMORY_LIMIT  # It knows of containers, but takes a while to import.

    return int(min(MEMORY_LIMIT - psutil.Process().memory_info().rss, psutil.virtual_memory().available))


def has_cluster() -> bool:
    import dask

    return bool(dask.config.get("scheduler", None) == "dask.distributed")


def in_order(function: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Iterator[R]:
    """`map` on threads, never more than two items ahead of them, so that memory stays bounded."""
    threads = threads or thread_count()
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads + 1:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def for_each(function: Callable[[T], object], items: Iterable[T], threads: int | None = None) -> None:
    deque(in_order(function, items, threads), maxlen=0)
