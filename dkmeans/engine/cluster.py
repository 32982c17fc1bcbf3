"""Everything that touches `distributed`: finding or starting a cluster, and waiting on it for a bounded time."""

from __future__ import annotations

import asyncio
import concurrent.futures
import logging
import sys
import time
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from dkmeans import __version__
from dkmeans.errors import OptionError, RetryableError
from dkmeans.threads import is_cluster_task

if TYPE_CHECKING:
    from distributed import Client, Future

LOOPBACK = "127.0.0.1"
_POLL_INTERVAL = 0.2  # Seconds between looks at the clock while waiting. A pass that ends sooner returns at once.
_WORKERS_INTERVAL = 1.0  # Seconds between looks at which workers there are.
# Ctrl-C reaches every process of the terminal. The client stops its workers, once it has made its checkpoint.
_IGNORE_INTERRUPTS = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
_LEAN_WORKERS = {
    "distributed.worker.profile.enabled": False,
    # Dask's setting would make every scratch array fault its pages in anew. Passes trim the heap themselves.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


@dataclass
class _KnownWorkers:
    """The workers of one client that are known to be fit for the run."""

    paths: tuple[str, ...] = ()
    checked: set[str] = field(default_factory=set)
    checked_at: float = field(default_factory=time.monotonic)
    empty_since: float | None = None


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
        try:
            while True:
                finished = bool(concurrent.futures.wait([results], _POLL_INTERVAL).done)
                values: list[Any] = results.result() if finished else []
                if time.monotonic() - known.checked_at > _WORKERS_INTERVAL:
                    _check_new_workers(client, known)
                if finished:
                    return values
        finally:
            results.cancel()


def check_workers(client: Client, paths: Sequence[str] | None = None) -> None:
    """Make sure that the cluster runs this version of dkmeans, and that its workers see `paths`.

    Workers that join later are held to the same while `gather` waits.
    """
    known = _known_workers.setdefault(client, _KnownWorkers())
    if paths is not None:
        known.paths, known.checked = tuple(paths), set()
    known.empty_since = None
    with _cluster_faults():
        version, _ = _answer(client, client.run_on_scheduler, _inspector(), ())
        _check_version("The scheduler", version)
        _check_new_workers(client, known)


def workers_of(client: Client) -> dict[str, dict[str, Any]]:
    """What the scheduler knows of each worker, such as its `nthreads` and `memory_limit`, by address."""
    with _cluster_faults():
        return dict(_answer(client, lambda: client.scheduler.identity(n_workers=-1))["workers"])  # type: ignore[union-attr]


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
        target = stack.enter_context(_local_cluster(workers, threads)) if workers else scheduler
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
            known = _known_workers.setdefault(client, _KnownWorkers())
            while scheduler and not _check_new_workers(client, known):
                time.sleep(_POLL_INTERVAL)
            yield client


@contextmanager
def _local_cluster(workers: int, threads: int | None) -> Iterator[Any]:
    import dask
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    anywhere_on_loopback = f"{LOOPBACK}:0"
    with (
        dask.config.set(_LEAN_WORKERS),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=threads or max(1, CPU_COUNT // workers),
            processes=True,
            host=LOOPBACK,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": anywhere_on_loopback},
            worker_dashboard_address=None,
            memory_limit=0,  # The run's own budget governs. Dask would spill what we keep to disk, or pause.
            preload=[_IGNORE_INTERRUPTS],
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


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


def _check_new_workers(client: Client, known: _KnownWorkers) -> bool:
    """Check new workers, and give up on a cluster that has had none for too long. Says whether there are any."""
    present = set(_answer(client, client.nthreads))
    known.checked_at = now = time.monotonic()
    known.empty_since = None if present else known.empty_since or now
    if known.empty_since and now - known.empty_since > _timeout():
        raise RetryableError(f"The Dask cluster has had no workers for {_timeout():g} s.")
    if newcomers := sorted(present - known.checked):
        # A worker that dies before it answers is left out of the replies.
        replies = _answer(client, client.run, _inspector(), known.paths, workers=newcomers, on_error="ignore")
        for worker, (version, unseen) in replies.items():
            _check_version(f"The worker {worker}", version)
            if unseen:
                raise RetryableError(
                    f"The worker {worker} cannot see {unseen[0]}; "
                    "the input and the result must be on storage that every worker shares."
                )
            known.checked.add(worker)
    return bool(present)


def _inspector() -> Callable[[Sequence[str]], tuple[str | None, list[str]]]:
    # A nested function is pickled whole, so it runs even where dkmeans is not installed.
    def inspect(paths: Sequence[str]) -> tuple[str | None, list[str]]:
        from pathlib import Path

        try:
            from dkmeans import __version__ as version
        except ImportError:
            return None, []
        return version, [path for path in paths if not Path(path).exists()]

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
