"""How many threads and how much memory a run has, here or on a cluster."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import psutil

from dkmeans.engine import cluster
from dkmeans.engine.context import Context
from dkmeans.kernels.jit import is_compiled
from dkmeans.machine import free_memory
from dkmeans.threads import default_threads

MB = 10**6
_RUNTIME = 330 * MB
"""A process that has loaded Dask, Zarr and Numba, and compiled the kernels."""
_COMPILING = 80 * MB
"""The part of that which a process with cached kernels can use. No budget is accepted on the strength of it."""
_COMPILING_MORE = 20 * MB
"""For each large kernel beside the first."""
_STILL_TO_LOAD = 130 * MB + _COMPILING
_GROWTH = 1.25
"""A new plan costs a read, so a cluster gets one only as it grows by a quarter: 16 times on the way to 100 workers."""


class Resources(NamedTuple):
    threads: int
    workers: int
    budget: int | None
    taken: int
    """The part of the budget that the processes themselves take."""
    shares: int
    """How many processes the budget is for."""
    unused_for_compiling: int = 0
    """For each worker: what it will not need for compiling."""

    @property
    def per_worker(self) -> float:
        return math.inf if self.budget is None else (self.budget - self.taken) / self.shares + self.unused_for_compiling


def _runtime(process: psutil.Process) -> int:
    return max(_RUNTIME, int(process.memory_info().rss) + _STILL_TO_LOAD)


def find_resources(
    context: Context, client: Any, job_bytes: int, kernels: Sequence[str], routines: Sequence[str]
) -> Resources:
    budget, covers_processes = context.memory, context.memory is not None and context.memory_covers == "processes"
    more = _COMPILING_MORE * (len(kernels) - 1)
    unused_for_compiling = _COMPILING + more if covers_processes and is_compiled([*kernels, *routines]) else 0
    if client is None:
        # A small job is not worth the time that it takes to ask how much is free.
        if budget is None and job_bytes > 256 * MB:
            budget = free_memory() * 6 // 10
        taken = (_runtime(psutil.Process()) + more if covers_processes else 0) + context.set_aside
        return Resources(context.threads or default_threads(), 1, budget, taken, 1, unused_for_compiling)
    workers = list(cluster.workers_of(client).values())
    count, threads = len(workers), max(worker.threads for worker in workers)
    if covers_processes:
        taken = _runtime(psutil.Process()) + context.set_aside + more + count * (_RUNTIME + more) + 20 * MB
        return Resources(threads, count, budget, taken, count, unused_for_compiling)
    if budget is None:
        # Workers begin to spill at 60% of their limit.
        limit = min(worker.memory_limit or free_memory() // count for worker in workers)
        budget = max(0, limit * 55 // 100 - _RUNTIME)
    return Resources(threads, count, budget, 0, 1)


def needs_new_plan(planned_for: Mapping[str, cluster.Worker], now: Mapping[str, cluster.Worker]) -> bool:
    """Whether a worker has left with its caches, many have joined, or one has joined that the budget does not suit."""
    if planned_for.keys() - now.keys() or len(now) >= _GROWTH * len(planned_for):
        return True

    def tightest(workers: Mapping[str, cluster.Worker]) -> tuple[int, float]:
        return max(w.threads for w in workers.values()), min(w.memory_limit or math.inf for w in workers.values())

    return tightest(now) != tightest(planned_for)
