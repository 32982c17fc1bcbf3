"""This machine's threads: one pool, two ways to map a function on it, and a way to cancel its work."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_NAME = "dkmeans-pool"
_MOST_STREAMING = 16
"""Past this many threads, the one thread that feeds a stream is the limit."""


_enclosing: ContextVar[tuple["SharedWork", ...]] = ContextVar("enclosing", default=())


class SharedWork:
    """Around work that a thread shares with the pool. If an error or Ctrl-C ends it, the pool's part is cancelled.

    A thread cannot be stopped from outside, so a task ends at its next `raise_if_cancelled` or `map_directly`.
    """

    is_cancelled = False

    def __enter__(self) -> None:
        self._token = _enclosing.set((*_enclosing.get(), self))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.is_cancelled = kind is not None
        _enclosing.reset(self._token)


def raise_if_cancelled() -> None:
    """For each turn of a long loop that may run on the pool."""
    for work in _enclosing.get():
        if work.is_cancelled:
            raise CancelledError


class _Pool(ThreadPoolExecutor):
    """Its tasks belong to the `SharedWork` within which they were submitted."""

    def submit(self, function: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        enclosing = _enclosing.get()

        def run() -> R:
            _enclosing.set(enclosing)
            raise_if_cancelled()
            return function(*args, **kwargs)

        return super().submit(run)


def default_threads() -> int:
    """Dask's `num_workers` setting, or else the cores that this process may use; one inside a cluster's task."""
    import dask.system

    return 1 if is_cluster_task() else int(dask.config.get("num_workers", None) or dask.system.CPU_COUNT)


def streaming_threads() -> int:
    return min(_MOST_STREAMING, default_threads())


def is_cluster_task() -> bool:
    """Whether this thread is running a task for a Dask worker."""
    if "distributed" not in sys.modules:
        return False
    from distributed.utils import thread_state  # type: ignore[attr-defined]

    return bool(getattr(thread_state, "execution_state", None))


@cache
def pool(threads: int) -> ThreadPoolExecutor:
    return _Pool(threads, thread_name_prefix=_NAME)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.cache_clear)


def map_directly(function: Callable[[Any], R], items: Sequence[Any], threads: int) -> list[R]:
    """`map` for short work in memory. The caller's thread joins in, which saves the time to wake another."""

    def call(item: Any) -> R:
        raise_if_cancelled()
        return function(item)

    if min(threads, len(items)) <= 1:
        return [call(item) for item in items]
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def drain() -> None:
        try:
            for position in waiting:
                results[position] = call(items[position])
        finally:
            list(waiting)  # After a failure or an interrupt, nothing more is started.

    others: list[Future[None]] = []
    try:
        with SharedWork():
            others += (pool(threads).submit(drain) for _ in range(min(threads, len(items)) - 1))
            drain()
            started = _cancel_or_await(others)
    except BaseException:
        _cancel_or_await(others)
        raise
    for other in started:
        other.result()
    return results


def in_order(function: Callable[[T], R], items: Iterable[T], threads: int | None = None) -> Iterator[R]:
    """`map` for a stream. It takes at most two items more than it has threads, so that memory stays bounded."""
    if threading.current_thread().name.startswith(_NAME):  # Waiting for its own pool, a thread could wait for ever.
        yield from map(function, items)
        return
    threads = threads or streaming_threads()
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool(threads).submit(function, item))
            if len(pending) > threads + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        _cancel_or_await(pending)


def for_each(function: Callable[[T], object], items: Iterable[T], threads: int | None = None) -> None:
    deque(in_order(function, items, threads), maxlen=0)


def _cancel_or_await(futures: Iterable[Future[R]]) -> list[Future[R]]:
    """Returns those that had started, once they have ended."""
    started = [future for future in futures if not future.cancel()]
    wait(started)
    return started
