"""The pass: map a function over the blocks, and merge its small results in a tree."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import count, cycle, pairwise
from typing import Any, TypeVar

import dask.threaded
import numpy as np
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dkmeans.engine import cluster
from dkmeans.engine.budget import Plan
from dkmeans.engine.cache import BlockCache
from dkmeans.engine.loading import Block, Slot, feeds_of
from dkmeans.engine.tasks import Merge, PassResult, PassTask, Span
from dkmeans.readers.source import Source
from dkmeans.threads import map_directly, pool

T = TypeVar("T")


class _Parcel:
    """Keeps Dask from searching a task's arguments for keys and tasks."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self.function, self.args = function, args

    def __call__(self, *more: Any) -> Any:
        return self.function(*self.args, *more)


def _visit_whole(function: Callable[[Block, Slot], T], slot: Slot) -> T | None:
    block = slot.block()
    return None if block is None else function(block, slot)


def _merge_whole(merge: Merge[T], parts: Sequence[T | None]) -> T | None:
    return None if any(part is None for part in parts) else merge(parts)  # type: ignore[arg-type]


class Passes:
    """Runs passes over one source: on the active cluster, or else on this machine's threads."""

    def __init__(self, source: Source, plan: Plan, client: Any = None) -> None:
        self.plan, self.client, self.rows_read = plan, client, 0
        self._name, self._serial = uuid.uuid4().hex, count()
        self._feeds = feeds_of(source, plan.edges)
        self._in_graph = any(feed.keys for feed in self._feeds)
        self._is_direct = client is None and not self._in_graph and isinstance(source.data, np.ndarray)
        self._reads_freely = plan.resident and not self._in_graph
        self._shelved: set[int] = set()
        # Several blocks make one task, so that the scheduler's load follows the threads and not the rows.
        slots = plan.threads * plan.workers
        tasks = 8 * slots if client is None else max(8, 2 * slots)
        self._tasks = plan.blocks if self._in_graph or self._is_direct else tasks
        self._bundles = self._bundle(range(plan.blocks))
        self._shelves = self._make_shelves()

    def close(self) -> None:
        """Let go of all that is kept."""
        self._shelves, self._shelved = [], set()

    def replan(self, plan: Plan) -> None:
        """The same blocks, with other room for what is kept."""
        before, self.plan = self.plan, plan
        if (plan.keeps_rows, bool(plan.shelf_bytes)) != (before.keeps_rows, bool(before.shelf_bytes)):
            self.close()
            self._name = uuid.uuid4().hex
            self._shelves = self._make_shelves()

    def waves(self, first: int, shelved: bool) -> Iterator[range]:
        """The blocks from `first` on, in runs that keep every thread busy, for passes that checkpoint as they go."""
        per_thread = max(16, 2 * len(self._bundles[-1])) if shelved and self._shelves else 16
        length, end = per_thread * self.plan.threads * self.plan.workers, self.plan.blocks
        return (range(start, min(start + length, end)) for start in range(first, end, length))

    def over_rows(
        self,
        function: Callable[[Block, Slot], T],
        merge: Merge[T],
        on_progress: Callable[[int], None],
        blocks: range | None = None,
        shelved: bool = True,
    ) -> T:
        """A pass that needs every row. `merge` gets consecutive results, in order."""
        blocks = range(self.plan.blocks) if blocks is None else blocks
        offered = set(blocks) - self._shelved
        while True:
            outcome = self.run(
                partial(_visit_whole, function), partial(_merge_whole, merge), offered, on_progress, blocks, shelved
            )
            if not outcome.missed:
                return outcome.value  # type: ignore[no-any-return]
            offered.update(outcome.missed)

    def run(
        self,
        visit: Callable[[Slot], T],
        merge: Merge[T],
        offered: Collection[int],
        on_progress: Callable[[int], None],
        blocks: range | None = None,
        shelved: bool = True,
    ) -> PassResult:
        """A pass that may read only the `offered` blocks. `on_progress` is told how many more rows are done."""
        plan = self.plan
        errand = PassTask(visit, merge, plan.keeps_rows, is_tight=not plan.resident and plan.memory is not None)
        bundles = self._bundles_within(range(plan.blocks) if blocks is None else blocks, shelved)
        jobs = [([self._span(number, number in offered) for number in bundle], shelf) for bundle, shelf in bundles]
        outcome = (self._run_directly if self._is_direct else self._run_as_graph)(errand, jobs, on_progress)
        self.rows_read += outcome.rows_read
        if self.plan.keeps_rows and self._shelves:
            self._shelved.update(offered)
        return outcome

    def run_tasks(self, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Independent calls, each `(function, *args)`, as parallel tasks. An array that they share travels once."""
        if self.client is None and len(calls) <= 1:
            return [function(*args) for function, *args in calls]
        graph: dict[Any, Any] = {}
        name = f"task-{self._name}-{next(self._serial)}"

        def shared(value: Any) -> TaskRef:
            key = f"value-{name}-{id(value)}"
            graph[key] = Task(key, _Parcel(_same, value))
            return TaskRef(key)

        keys = [(name, position) for position in range(len(calls))]
        graph.update({key: Task(key, call[0], *map(shared, call[1:])) for key, call in zip(keys, calls, strict=True)})
        return self._compute(graph, keys, keys, lambda position: None)

    def _span(self, number: int, is_offered: bool) -> Span:
        start, stop = self.plan.edges[number : number + 2]
        loaders = [feed.loaders[number] for feed in self._feeds] if is_offered or self._reads_freely else None
        return Span(number, start, stop - start, loaders)

    def _bundle(self, blocks: range) -> list[range]:
        tasks = min(self._tasks, len(blocks))
        return [blocks[start:stop] for start, stop in pairwise(len(blocks) * i // tasks for i in range(tasks + 1))]

    def _bundles_within(self, blocks: range, shelved: bool) -> list[tuple[range, Any]]:
        if not (shelved and self._shelves):
            return [(bundle, None) for bundle in self._bundle(blocks)]
        overlaps = (range(max(bundle.start, blocks.start), min(bundle.stop, blocks.stop)) for bundle in self._bundles)
        return [(overlap, shelf) for overlap, shelf in zip(overlaps, self._shelves, strict=True) if overlap]

    def _make_shelves(self) -> list[Any]:
        if not self.plan.shelf_bytes:
            return []
        tasks, workers = len(self._bundles), self.plan.workers
        make = partial(BlockCache, self._name, self.plan.shelf_bytes // tasks, -(-tasks // workers))
        if self.client is None:
            return [make() for _ in self._bundles]
        homes = cycle(sorted(cluster.workers_of(self.client)) or [None])
        return [
            self.client.submit(make, key=(f"shelf-{self._name}", i), workers=next(homes), allow_other_workers=True)
            for i in range(tasks)
        ]

    def _run_directly(self, errand: PassTask, jobs: list[Any], on_progress: Callable[[int], None]) -> PassResult:
        outcomes: list[PassResult] = []
        length = self.plan.fan_in * self.plan.threads
        for first in range(0, len(jobs), length):
            wave = jobs[first : first + length]
            outcomes = [errand.join(*outcomes, *map_directly(lambda job: errand.run(*job), wave, self.plan.threads))]
            on_progress(sum(spans[0].size for spans, _ in wave))
        return outcomes[0]

    def _run_as_graph(self, errand: PassTask, jobs: list[Any], on_progress: Callable[[int], None]) -> PassResult:
        name = f"{self._name}-{next(self._serial)}"
        graph: dict[Any, Any] = {f"errand-{name}": DataNode(f"errand-{name}", _Parcel(_same, errand))}
        wanted, leaves = [], [(f"pass-{name}", position) for position in range(len(jobs))]
        for key, (spans, shelf) in zip(leaves, jobs, strict=True):
            index, _, _, loaders = spans[0]
            inputs = (
                [feed.keys[index] if feed.keys else None for feed in self._feeds] if self._in_graph and loaders else []
            )
            wanted += [input_key for input_key in inputs if input_key is not None]
            references = [None if input_key is None else TaskRef(input_key) for input_key in inputs]
            graph[key] = Task(key, _Parcel(_run_parcel, spans), TaskRef(f"errand-{name}"), shelf, *references)
        if wanted:
            graph.update(cull({key: node for feed in self._feeds for key, node in feed.graph.items()}, wanted)[0])
        level, fan_in = leaves, self.plan.fan_in
        while len(level) > 1:
            groups = [level[first : first + fan_in] for first in range(0, len(level), fan_in)]
            level = [(f"merge-{name}-{len(groups)}", position) for position in range(len(groups))]
            for key, group in zip(level, groups, strict=True):
                graph[key] = Task(key, _Parcel(PassTask(_same, errand.merge).join), *map(TaskRef, group))
        sizes = [sum(span.size for span in spans) for spans, _ in jobs]
        outcome: PassResult = self._compute(graph, level, leaves, lambda position: on_progress(sizes[position]))[0]
        return outcome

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


def _same(value: T) -> T:
    return value


def _run_parcel(spans: Any, errand: _Parcel, shelf: BlockCache | None, *arrived: Any) -> PassResult:
    outcome: PassResult = errand().run(spans, shelf, *arrived)
    return outcome
