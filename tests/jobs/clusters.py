"""A Dask scheduler and workers on loopback, each a process that a test can kill."""

import asyncio
import logging
import os
from pathlib import Path

from tests.jobs.processes import FORKS, wait_until


def _serve(role, folder, name, security, environment, version=None, cwd=None):
    from distributed import Scheduler, Security, Worker

    import dkmeans

    logging.disable()
    os.environ.clear()
    os.environ.update(environment)
    dkmeans.__version__ = version or dkmeans.__version__
    os.chdir(cwd or folder)
    common = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "dashboard": False}
    if security:
        common |= {"security": Security(require_encryption=True, **security), "protocol": "tls"}

    async def serve():
        if role == "scheduler":
            server = Scheduler(port=0, **common)
        else:
            address = (folder / "scheduler").read_text()
            server = Worker(address, nthreads=1, memory_limit=0, local_directory=folder, **common)
        async with server:
            (folder / "address").with_suffix(f".{name}").write_text(server.address)
            (folder / "address").with_suffix(f".{name}").rename(folder / name)
            await server.finished()

    asyncio.run(serve())


class Cluster:
    def __init__(self, folder, security=None):
        self._folder, self._security, self._processes = Path(folder, "cluster"), security, []
        self._folder.mkdir()
        self.scheduler = self._start("scheduler", "scheduler")
        self.address = (self._folder / "scheduler").read_text()

    def add_worker(self, **details):
        return self._start("worker", f"worker-{len(self._processes)}", **details)

    def _start(self, role, name, **details):
        arguments = role, self._folder, name, self._security, dict(os.environ)
        process = FORKS.Process(target=_serve, args=arguments, kwargs=details)
        process.start()
        self._processes.append(process)
        wait_until(lambda: (self._folder / name).exists() or not process.is_alive())
        assert process.is_alive()
        return process

    def __enter__(self):
        return self

    def __exit__(self, *details):
        for process in self._processes:
            process.kill()
            process.join()
