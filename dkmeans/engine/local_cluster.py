"""A cluster of worker processes on this machine, spawned or forked from a server that has made their imports."""

import logging
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing import forkserver, resource_tracker
from typing import Any

LOOPBACK = "127.0.0.1"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
"""What Dask sets for a worker that it spawns, unless the user has."""

_dask_settings: dict[str, Any] = {
    "distributed.worker.profile.enabled": False,
    # Dask's setting would make every scratch array fault its pages in anew. Passes trim the heap themselves.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}


def start_fork_server(module: str) -> None:
    """Have later clusters' workers forked from a process that imports `module`, while this one makes its own imports.

    It changes the environment for a moment, so call it before there are other threads.
    """
    # macOS's libraries do not survive a fork, and Python 3.11.0 lets any local user reach the server.
    if sys.platform != "linux" or sys.version_info < (3, 11, 1):
        return
    environment = os.environ.copy()
    # The server must import what this process would, and not what lies in the working folder.
    os.environ.update(_ONE_THREAD | environment | {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(sys.path)})
    forkserver.set_forkserver_preload([module])
    try:
        with _blocking_interrupts(), suppress(OSError):  # The temporary folder's path may be too long for a socket.
            forkserver.ensure_running()
            _dask_settings["distributed.worker.multiprocessing-method"] = "forkserver"
    finally:
        os.environ.clear()
        os.environ.update(environment)


@contextmanager
def local_cluster(workers: int, threads: int | None) -> Iterator[Any]:
    import dask
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    def start() -> LocalCluster:
        with _blocking_interrupts():
            return LocalCluster(
                n_workers=workers,
                threads_per_worker=threads or max(1, CPU_COUNT // workers),
                processes=True,
                host=LOOPBACK,
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": f"{LOOPBACK}:0"},
                worker_dashboard_address=None,
                memory_limit=0,  # The run's own budget governs. Dask would spill what we keep to disk, or pause.
                silence_logs=logging.CRITICAL,
            )

    # A cluster whose start is interrupted cannot be closed, so it starts on a thread that signals do not interrupt.
    with dask.config.set(_dask_settings), ThreadPoolExecutor(1) as starter:
        starting = starter.submit(start)
        try:
            yield starting.result()
        finally:
            if not starting.exception():
                starting.result().close()


@contextmanager
def _blocking_interrupts() -> Iterator[None]:
    """The threads and processes that are started meanwhile never get SIGINT, from their first instant.

    Ctrl-C reaches every process of the terminal. The client stops its workers, once it has made its checkpoint.
    """
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # As it starts, it unblocks the signal.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
