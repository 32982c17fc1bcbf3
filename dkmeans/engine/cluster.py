"""The Dask cluster: connecting to it, checking its workers, and waiting on it for a bounded time."""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
import math
import sys
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from dkmeans import __version__
from dkmeans.engine.local_cluster import local_cluster
from dkmeans.errors import OptionError, RetryableError
from dkmeans.threads import is_cluster_task

if TYPE_CHECKING:
    from distributed import Client, Future

_POLL_INTERVAL = 0.2  # Seconds between looks at the clock while waiting. A pass that ends sooner returns at once.
_WORKERS_INTERVAL = 1.0  # Seconds between looks at which workers there are.


class Worker(NamedTuple):
    threads: int
    memory_limit: int
    """In bytes; 0 if it has none."""


@dataclass
class _KnownWorkers:
    """The workers of one client, as of the last look. Each has been checked: it has our version, and sees `paths`."""

    paths: tuple[str, ...] = ()
    workers: dict[str, Worker] = field(default_factory=dict)
    checked_at: float = -math.inf

    @property
    def is_stale(self) -> bool:
        return time.monotonic() - self.checked_at > _WORKERS_INTERVAL


_known_workers: WeakKeyDictionary[Client, _KnownWorkers] = WeakKeyDictionary()


def active_client() -> Client | None:
    """The client in use, if any. Inside a task there is none, since a task that waits for tasks can deadlock."""
    if "distributed" not in sys.modules or is_cluster_task():
        return None
    from distributed import default_client

    try:
        client: Client = default_client()
    except ValueError:
        return None
    return None if client.asynchronous else client


def gather(client: Client, futures: Sequence[Future[Any]]) -> list[Any]:
    """The futures' results, in order. While it waits, it checks new workers, and that there are any."""
    known = _known_workers.setdefault(client, _KnownWorkers())
    with _cluster_faults():
        results = _start(client, client.gather(list(futures), asynchronous=True))
        had_workers_at = time.monotonic()
        try:
            while True:
                finished = bool(concurrent.futures.wait([results], _POLL_INTERVAL).done)
                # A task may have failed because its worker is unfit, which is then the better message.
                if known.is_stale or (finished and results.exception()):
                    _look_at_workers(client, known)
                if finished:
                    return list(results.result())
                if known.workers:
                    had_workers_at = time.monotonic()
                elif time.monotonic() - had_workers_at > _timeout():
                    raise RetryableError(f"The Dask cluster has had no workers for {_timeout():g} s.")
        finally:
            results.cancel()


def check_workers(client: Client, paths: Sequence[str] | None = None) -> None:
    """Make sure that the cluster runs this version of dkmeans, and that its workers see `paths`.

    Workers that join later are held to the same while `gather` waits.
    """
    known = _known_workers.setdefault(client, _KnownWorkers())
    if paths is not None:
        known.paths, known.workers = tuple(paths), {}
    with _cluster_faults():
        version, _ = _answer(client, client.run_on_scheduler, _inspector(), ())
        _check_version("The scheduler", version)
        _look_at_workers(client, known)


def await_workers(client: Client) -> dict[str, Worker]:
    """The workers by address, as they were at most a second ago. If there are none, it waits for the first."""
    known = _known_workers.setdefault(client, _KnownWorkers())
    with _cluster_faults():
        if known.is_stale:
            _look_at_workers(client, known)
        while not known.workers:
            gather(client, [client.submit(int, pure=False)])  # An adaptive cluster starts a worker only for a task.
            _look_at_workers(client, known)
    return known.workers


def workers_of(client: Client) -> dict[str, Worker]:
    """The workers at the last look, so that all the parts of one plan are made for the same ones."""
    known = _known_workers.get(client)
    return known.workers if known and known.workers else await_workers(client)


@contextmanager
def connect(
    workers: int | None = None, scheduler: str | None = None, threads: int | None = None, timeout: float | None = None
) -> Iterator[Client | None]:
    """Make a client active: of `scheduler`, or of a new local cluster with `threads` to each of its `workers`.

    With neither, work stays on this process's threads. `timeout` is how many seconds the cluster may be
    silent or without workers.
    """
    if not workers and not scheduler:
        yield None
        return
    import dask
    from distributed import Client

    with ExitStack() as stack:
        if timeout is not None:
            stack.enter_context(dask.config.set({"dkmeans.cluster-timeout": timeout}))
        target = stack.enter_context(local_cluster(workers, threads)) if workers else scheduler
        try:
            # As the default, one that fails to connect or to close would stay the default, and be waited on for ever.
            client = Client(target, timeout=_timeout(), set_as_default=False)
        except TypeError as error:  # How Dask says that TLS has no context.
            raise OptionError(
                f"{scheduler} needs a certificate: set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, and likewise "
                "CLIENT__CERT and CLIENT__KEY."
            ) from error
        except ValueError as error:
            raise OptionError(f"Cannot use the scheduler address {scheduler}: {error}") from error
        except (OSError, RuntimeError) as error:
            raise RetryableError(f"Cannot reach the scheduler at {scheduler}: {error.__cause__ or error}") from error
        stack.callback(_close, client)
        stack.enter_context(client.as_current())
        with _cluster_faults():
            yield client


def _close(client: Client) -> None:
    try:
        client.close(timeout=2)
    except OSError:
        logging.getLogger(__name__).debug("The scheduler did not answer our goodbye.", exc_info=True)


def _timeout() -> float:
    import dask
    from dask.utils import parse_timedelta

    return float(parse_timedelta(dask.config.get("dkmeans.cluster-timeout", 60)))


def _start(client: Client, coroutine: Coroutine[Any, Any, Any]) -> concurrent.futures.Future[Any]:
    if client.status != "running":
        coroutine.close()
        raise RetryableError("The connection to the Dask scheduler was lost.")
    return asyncio.run_coroutine_threadsafe(coroutine, client.loop.asyncio_loop)  # type: ignore[union-attr]


def _answer(client: Client, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a method of the client, which would itself wait for ever on a scheduler that has gone silent."""

    async def call() -> Any:
        return await method(*args, **kwargs)  # On its own event loop, the client's methods are coroutines.

    reply = _start(client, call())
    try:
        return reply.result(_timeout())
    except OSError as error:
        reason = str(error) or f"no answer in {_timeout():g} s"
        raise RetryableError(f"The connection to the Dask scheduler was lost: {reason}") from error
    finally:
        reply.cancel()


def _look_at_workers(client: Client, known: _KnownWorkers) -> None:
    """Forget the workers that have left, and check those that have joined."""
    present = _answer(client, client.nthreads)
    workers = {address: worker for address, worker in known.workers.items() if address in present}
    if newcomers := sorted(present.keys() - workers.keys()):
        replies = _answer(client, client.run, _inspector(), known.paths, workers=newcomers, on_error="return")
        facts = _answer(client, lambda: client.scheduler.identity(n_workers=-1))["workers"]  # type: ignore[union-attr]
        for address, reply in replies.items():
            if isinstance(reply, OSError) or address not in facts:  # It has left already.
                continue
            if isinstance(reply, BaseException):
                raise RetryableError(f"The worker {address} cannot run dkmeans: {reply!r}")
            version, unseen = reply
            _check_version(f"The worker {address}", version)
            if unseen:
                raise RetryableError(
                    f"The worker {address} cannot see {unseen[0]}; "
                    "the input and the result must be on storage that every worker shares."
                )
            workers[address] = Worker(facts[address]["nthreads"], facts[address]["memory_limit"] or 0)
    known.workers, known.checked_at = workers, time.monotonic()


def _inspector() -> Callable[[Sequence[str]], tuple[str | None, list[str]]]:
    # A nested function is pickled whole, so it runs even where dkmeans is not installed.
    def inspect(paths: Sequence[str]) -> tuple[str | None, list[str]]:
        import os

        try:
            from dkmeans import __version__ as version
        except ImportError:
            return None, []
        return version, [path for path in paths if not os.path.exists(path)]  # noqa: PTH110

    return inspect


def _check_version(who: str, version: str | None) -> None:
    if version != __version__:
        has = f"has dkmeans {version}" if version else "does not have dkmeans"
        raise RetryableError(f"{who} {has}; install dkmeans {__version__} on the whole cluster.")


@contextmanager
def _cluster_faults() -> Iterator[None]:
    from distributed.client import ClosedClientError
    from distributed.comm.core import CommClosedError
    from distributed.scheduler import KilledWorker

    try:
        yield
    except KilledWorker as error:
        raise RetryableError("Workers keep dying on one task; they may be short of memory.") from error
    except (concurrent.futures.CancelledError, ClosedClientError, CommClosedError) as error:
        raise RetryableError("The connection to the Dask scheduler was lost.") from error
