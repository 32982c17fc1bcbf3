"""The pass: map a function over the blocks, and merge its small results in a tree."""

from __future__ import annotations

import contextlib
import uuid
import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import count, cycle, pairwise
from typing import Any, NamedTuple, TypeVar

import dask.threaded
import numpy as np
from dask.optimization import cull
from dask.task_spec import DataNode, Task, TaskRef

from dkmeans.engine import cluster, heap
from dkmeans.engine.blocks import Block, Slot, feeds_of, given
from dkmeans.engine.budget import Plan
from dkmeans.engine.shelf import Shelf
from dkmeans.engine.threads import map_directly, pool
from dkmeans.io.source import Source

T = TypeVar("T")
Merge = Callable[[Sequence[T]], T]


class Outcome(NamedTuple):
    value: Any
    missed: tuple[int, ...] = ()
    """The blocks that wanted a read which they were not offered."""
    rows_read: int = 0


class _Errand(NamedTuple):
    """What every task of a pass does."""

    visit: Callable[[Slot], Any]
    merge: Merge[Any]
    keeps_rows: bool = False
    is_tight: bool = False

    def join(self, *outcomes: Outcome) -> Outcome:
        if len(outcomes) == 1:
            return outcomes[0]
        missed = tuple(block for outcome in outcomes for block in outcome.missed)
        return Outcome(self.merge([outcome.value for outcome in outcomes]), missed, sum(o.rows_read for o in outcomes))

    def run(self, spans: Sequence[tuple[int, int, int, Any]], shelf: Shelf | None, *arrived: Any) -> Outcome:
        """Visit consecutive blocks. What has `arrived` through the graph stands in for a single block's loaders."""
        outcome, can_keep = None, shelf is not None and shelf.is_usable
        with shelf.lock if shelf else contextlib.nullcontext():
            for index, start, size, loaders in spans:
                if arrived:
                    loaders = [
                        own if value is None else given(value) for own, value in zip(loaders, arrived, strict=True)
                    ]
                # Off the shelf while in use: whatever a failure leaves half done is dropped.
                kept = shelf.blocks.pop(index, {}) if shelf and can_keep else {}
                slot = Slot(start, size, loaders, kept, can_keep, can_keep and self.keeps_rows)
                visited = Outcome(self.visit(slot), (index,) * slot.was_missed, size * (slot.was_read or bool(arrived)))
                if shelf and can_keep:
                    shelf.blocks[index] = kept
                outcome = self.join(outcome, visited) if outcome else visited
        assert outcome
        if outcome.rows_read and self.is_tight:
            heap.release()
        return outcome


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
        self._shelves = self._make_shelves() if plan.shelf_bytes else []

    def close(self) -> None:
        """Let go of all that is kept."""
        self._shelves, self._shelved = [], set()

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
    ) -> Outcome:
        """A pass that may read only the `offered` blocks. `on_progress` is told how many more rows are done."""
        errand, edges = (
            _Errand(visit, merge, self.plan.keeps_rows, not (self.plan.resident or self.plan.memory is None)),
            self.plan.edges,
        )
        jobs = []
        for bundle, shelf in self._bundles_within(range(self.plan.blocks) if blocks is None else blocks, shelved):
            spans = [
                (
                    i,
                    edges[i],
                    edges[i + 1] - edges[i],
                    [feed.loaders[i] for feed in self._feeds] if self._reads_freely or i in offered else None,
                )
                for i in bundle
            ]
            jobs.append((spans, shelf))
        outcome = (self._run_directly if self._is_direct else self._run_as_graph)(errand, jobs, on_progress)
        self.rows_read += outcome.rows_read
        if self.plan.keeps_rows and self._shelves:
            self._shelved.update(offered)
        return outcome

    def run_tasks(
        self, calls: Sequence[tuple[Any, ...]], on_done: Callable[[int], None] = lambda position: None
    ) -> list[Any]:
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
        return self._compute(graph, keys, keys, on_done)

    def _bundle(self, blocks: range) -> list[range]:
        tasks = min(self._tasks, len(blocks))
        return [blocks[start:stop] for start, stop in pairwise(len(blocks) * i // tasks for i in range(tasks + 1))]

    def _bundles_within(self, blocks: range, shelved: bool) -> list[tuple[range, Any]]:
        if not (shelved and self._shelves):
            return [(bundle, None) for bundle in self._bundle(blocks)]
        overlaps = (range(max(bundle.start, blocks.start), min(bundle.stop, blocks.stop)) for bundle in self._bundles)
        return [(overlap, shelf) for overlap, shelf in zip(overlaps, self._shelves, strict=True) if overlap]

    def _make_shelves(self) -> list[Any]:
        tasks, workers = len(self._bundles), self.plan.workers
        make = partial(Shelf, self._name, self.plan.shelf_bytes // tasks, -(-tasks // workers))
        if self.client is None:
            return [make() for _ in self._bundles]
        homes = cycle(sorted(cluster.workers_of(self.client)) or [None])
        return [
            self.client.submit(make, key=(f"shelf-{self._name}", i), workers=next(homes), allow_other_workers=True)
            for i in range(tasks)
        ]

    def _run_directly(self, errand: _Errand, jobs: list[Any], on_progress: Callable[[int], None]) -> Outcome:
        outcomes: list[Outcome] = []
        length = self.plan.fan_in * self.plan.threads
        for first in range(0, len(jobs), length):
            wave = jobs[first : first + length]
            outcomes = [errand.join(*outcomes, *map_directly(lambda job: errand.run(*job), wave, self.plan.threads))]
            on_progress(sum(spans[0][2] for spans, _ in wave))
        return outcomes[0]

    def _run_as_graph(self, errand: _Errand, jobs: list[Any], on_progress: Callable[[int], None]) -> Outcome:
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
                graph[key] = Task(key, _Parcel(_Errand(_same, errand.merge).join), *map(TaskRef, group))
        sizes = [sum(span[2] for span in spans) for spans, _ in jobs]
        outcome: Outcome = self._compute(graph, level, leaves, lambda position: on_progress(sizes[position]))[0]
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
        if keys is watched:
            return cluster.gather(self.client, futures, on_done)
        values = cluster.gather(self.client, futures)
        for position in range(len(watched)):
            on_done(position)
        return values


def _same(value: T) -> T:
    return value


def _run_parcel(spans: Any, errand: _Parcel, shelf: Shelf | None, *arrived: Any) -> Outcome:
    outcome: Outcome = errand().run(spans, shelf, *arrived)
    return outcome
