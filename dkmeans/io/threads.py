"""Parallel streaming on this machine, for the work that comes before and after the passes."""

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


def in_order(function: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Iterator[R]:
    """`map` on threads, never more than one item ahead of them, so that memory stays bounded."""
    threads = threads or thread_count()
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        try:
            for item in items:
                pending.append(pool.submit(function, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


def for_each(function: Callable[[T], object], items: Iterable[T], threads: int | None = None) -> None:
    deque(in_order(function, items, threads), maxlen=0)
