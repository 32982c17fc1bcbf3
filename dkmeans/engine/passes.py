"""The pass: map a function over the blocks, and merge its small results in a tree."""

import threading
import uuid
import warnings
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import count, cycle, pairwise
from operator import itemgetter
from typing import Any, TypeAlias, TypeVar

import dask.threaded
import numpy as np
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dkmeans.blocks.block import Block
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.engine import cluster
from dkmeans.engine.budget import Plan
from dkmeans.engine.cache import BlockCache
from dkmeans.engine.loading import BlockLoaders
from dkmeans.engine.tasks import BlockHandle, Merge, PassResult, PassTask, Span, merge_results
from dkmeans.readers.source import Source
from dkmeans.threads import map_directly, pool

T = TypeVar("T")
_Work: TypeAlias = list[tuple[list[Span], Any]]
"""For each task: its blocks, and their cache or the future of it."""

_TASKS_A_THREAD, _TASKS_A_REMOTE_THREAD = 8, 2
"""Enough to even out the load. A cluster's scheduler spends about a millisecond on each, so it gets fewer."""
_BLOCKS_A_REMOTE_TASK = 16
"""At most, where no cache ties a task to its worker: those that join during a long pass then find tasks to take."""
_BLOCKS_A_CHECKPOINT = 16
"""For each thread: enough that little time is lost in waiting for the last of them."""


class _Opaque:
    """A call with some of its arguments, which Dask does not search for keys and tasks."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args = function, args

    def __call__(self, *more: Any) -> Any:
        return self.function(*self.args, *more)


class Passes:
    """Runs passes over one source: on the cluster of `client`, or else on this machine's threads."""

    def __init__(self, source: Source, plan: Plan, client: Any = None) -> None:
        self.plan, self.client, self.rows_read = plan, client, 0
        self._source, self._serial = source, count()
        self.lay_out(plan)

    def close(self) -> None:
        """Let go of all that is cached."""
        self._caches: list[Any] = []
        self._work: _Work = []
        self._request: tuple[Any, ...] | None = None
        self._cached_blocks: set[int] = set()
        self._has_used_caches = False

    def replan(self, plan: Plan) -> None:
        """What is cached stays if the new plan has the same blocks and readers, and keeps the same things."""
        before, self.plan = self.plan, plan
        kinds = [
            (one.edges, one.threads, one.idle_readers, one.keeps_rows, bool(one.cache_bytes), one.shares_sums)
            for one in (before, plan)
        ]
        if kinds[0] != kinds[1]:
            self.lay_out(plan)

    def lay_out(self, plan: Plan) -> None:
        """Divide the blocks among tasks, and give each task an empty cache."""
        self.plan = plan
        self.close()
        source, client, self._name = self._source, self.client, uuid.uuid4().hex
        self._arrays = [BlockLoaders(data, plan.edges) for data in (source.data, source.weights, source.truth)]
        self._in_graph = any(array.keys for array in self._arrays)
        self._is_direct = client is None and not self._in_graph and isinstance(source.data, np.ndarray | SparseRows)
        self._reads_freely = plan.resident and not self._in_graph
        # Several blocks make one task, so that the scheduler's load follows the threads and not the rows.
        threads = plan.threads * plan.workers
        tasks = max(_TASKS_A_THREAD, threads * (_TASKS_A_REMOTE_THREAD if client else _TASKS_A_THREAD))
        self._tasks = plan.blocks if self._in_graph or self._is_direct else tasks
        self._runs = _divide(range(plan.blocks), self._tasks)
        self._caches = self._make_caches()

    def batch(self, first: int, uses_caches: bool) -> range:
        """Enough blocks from `first` on to keep every thread busy, for a pass that checkpoints as it goes."""
        per_thread = max(_BLOCKS_A_CHECKPOINT, 2 * len(self._runs[-1]) if uses_caches and self._caches else 0)
        return range(first, min(first + per_thread * self.plan.threads * self.plan.workers, self.plan.blocks))

    def over_rows(
        self,
        visit: Callable[[Block, BlockHandle], T],
        merge: Merge[T],
        on_progress: Callable[[int], None],
        blocks: range | None = None,
        uses_caches: bool = True,
    ) -> T:
        """A pass that needs every row. `merge` gets consecutive results, in order."""
        readable = set(blocks or range(self.plan.blocks)) - self._cached_blocks
        steps = partial(_visit_loaded, visit), partial(_merge_loaded, merge)
        while (result := self.run(*steps, readable, on_progress, blocks, uses_caches)).unread:
            readable.update(result.unread)  # A cache was lost.
        return result.value  # type: ignore[no-any-return]

    def run(
        self,
        visit: Callable[[BlockHandle], T],
        merge: Merge[T],
        readable: Collection[int],
        on_progress: Callable[[int], None],
        blocks: range | None = None,
        uses_caches: bool = True,
    ) -> PassResult:
        """A pass that may read only the `readable` blocks. `on_progress` is told how many more rows are done."""
        plan = self.plan
        task = PassTask(visit, merge, plan.keeps_rows, trims_heap=not plan.resident and plan.memory is not None)
        self._has_used_caches |= uses_caches and bool(self._caches)
        if readable and plan.idle_readers and self._has_used_caches:
            # Threads take turns, since one that sat out would hold on to the memory that it last freed.
            task = task._replace(turns=threading.Semaphore(plan.threads - plan.idle_readers))
        # An iteration on rows in memory can take less time than dividing it up, so the last division is kept.
        if (request := (blocks, uses_caches, frozenset(() if self._reads_freely else readable))) != self._request:
            runs = self._runs_within(blocks or range(plan.blocks), uses_caches)
            self._work = [([self._span(number, number in readable) for number in run], cache) for run, cache in runs]
            self._request = request
        work = self._work
        result = (self._run_directly if self._is_direct else self._run_as_graph)(task, work, on_progress)
        self.rows_read += result.rows_read
        if plan.keeps_rows and self._caches:
            self._cached_blocks.update(readable)
        return result

    def run_tasks(self, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Independent calls, each `(function, *args)`, as parallel tasks. An array that they share travels once."""
        if self.client is None and len(calls) <= 1:
            return [function(*args) for function, *args in calls]
        graph: dict[Any, Any] = {}
        name = f"task-{self._name}-{next(self._serial)}"

        def shared(value: Any) -> TaskRef:
            key = f"value-{name}-{id(value)}"
            graph[key] = Task(key, _Opaque(itemgetter(0), [value]))
            return TaskRef(key)

        keys = [(name, position) for position in range(len(calls))]
        graph.update({key: Task(key, call[0], *map(shared, call[1:])) for key, call in zip(keys, calls, strict=True)})
        return self._compute(graph, keys, keys, lambda position: None)

    def _span(self, number: int, is_readable: bool) -> Span:
        start, stop = self.plan.edges[number : number + 2]
        loaders = [array.loaders[number] for array in self._arrays] if is_readable or self._reads_freely else None
        return Span(number, start, stop - start, loaders)

    def _runs_within(self, blocks: range, uses_caches: bool) -> list[tuple[range, Any]]:
        if not (uses_caches and self._caches):
            tasks = max(self._tasks, len(blocks) // _BLOCKS_A_REMOTE_TASK if self.client else 0)
            return [(run, None) for run in _divide(blocks, tasks)]
        overlaps = (range(max(run.start, blocks.start), min(run.stop, blocks.stop)) for run in self._runs)
        return [(overlap, cache) for overlap, cache in zip(overlaps, self._caches, strict=True) if overlap]

    def _make_caches(self) -> list[Any]:
        if not self.plan.cache_bytes:
            return []
        tasks, workers = len(self._runs), self.plan.workers
        make = partial(BlockCache, self._name, self.plan.cache_bytes // tasks, -(-tasks // workers))
        if self.client is None:
            return [make() for _ in self._runs]
        homes = cycle(sorted(cluster.workers_of(self.client)))
        return [
            self.client.submit(make, key=(f"cache-{self._name}", i), workers=next(homes), allow_other_workers=True)
            for i in range(tasks)
        ]

    def _run_directly(self, task: PassTask, work: _Work, on_progress: Callable[[int], None]) -> PassResult:
        """For rows in memory, where a graph would cost as much as the work."""
        results: list[PassResult] = []
        length = self.plan.fan_in * self.plan.threads
        for first in range(0, len(work), length):
            batch = work[first : first + length]
            results += map_directly(lambda part: task.run(*part), batch, self.plan.threads)
            results = [merge_results(task.merge, *results)]
            on_progress(sum(spans[0].size for spans, _ in batch))
        return results[0]

    def _run_as_graph(self, task: PassTask, work: _Work, on_progress: Callable[[int], None]) -> PassResult:
        name = f"{self._name}-{next(self._serial)}"
        graph: dict[Any, Any] = {f"step-{name}": DataNode(f"step-{name}", _Opaque(task.run))}
        wanted, leaves = [], [(f"pass-{name}", position) for position in range(len(work))]
        for key, (spans, cache) in zip(leaves, work, strict=True):
            arrays = self._arrays if self._in_graph and spans[0].loaders else []
            inputs = [array.keys[spans[0].number] if array.keys else None for array in arrays]
            wanted += [input_key for input_key in inputs if input_key is not None]
            references = [None if input_key is None else TaskRef(input_key) for input_key in inputs]
            graph[key] = Task(key, _Opaque(_run_spans, spans), TaskRef(f"step-{name}"), cache, *references)
        if wanted:
            graph.update(cull({key: node for array in self._arrays for key, node in array.graph.items()}, wanted)[0])
        level, fan_in = leaves, self.plan.fan_in
        while len(level) > 1:
            groups = [level[first : first + fan_in] for first in range(0, len(level), fan_in)]
            level = [(f"merge-{name}-{len(groups)}", position) for position in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                graph[key] = Task(key, _Opaque(merge_results, task.merge), *map(TaskRef, group))
        sizes = [sum(span.size for span in spans) for spans, _ in work]
        result: PassResult = self._compute(graph, level, leaves, lambda position: on_progress(sizes[position]))[0]
        return result

    def _compute(
        self, graph: dict[Any, Any], keys: list[Any], watched: list[Any], on_done: Callable[[int], None]
    ) -> list[Any]:
        """The values of `keys`. `on_done` is told the position of each `watched` key as it finishes."""
        if self.client is None:
            positions = {key: position for position, key in enumerate(watched)}

            def after(key: Any, *_: Any) -> None:
                if key in positions:
                    on_done(positions[key])

            callbacks = [(None, None, None, after, None)]
            return list(dask.threaded.get(graph, keys, pool=pool(self.plan.threads), callbacks=callbacks, chunksize=1))
        # Only the results are held as futures: holding every block's sums would pin them in memory.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # The sample, or rows that only the client has.
            futures = self.client.get(graph, keys, sync=False)
        values = cluster.gather(self.client, futures)
        for position in range(len(watched)):
            on_done(position)
        return values


def _divide(blocks: range, tasks: int) -> list[range]:
    """The run of blocks of each task."""
    tasks = min(tasks, len(blocks))
    return [blocks[start:stop] for start, stop in pairwise(len(blocks) * i // tasks for i in range(tasks + 1))]


def _run_spans(spans: list[Span], run: _Opaque, *inputs: Any) -> Any:
    return run(spans, *inputs)


def _visit_loaded(visit: Callable[[Block, BlockHandle], T], handle: BlockHandle) -> T | None:
    block = handle.load()
    return None if block is None else visit(block, handle)


def _merge_loaded(merge: Merge[T], parts: Sequence[T | None]) -> T | None:
    return None if any(part is None for part in parts) else merge(parts)  # type: ignore[arg-type]
