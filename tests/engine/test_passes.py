"""What a pass costs, and what it survives."""

import pickle
import tracemalloc
from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np
import pytest
import zarr

import dkmeans
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import as_block
from dkmeans.engine import budget, tasks
from dkmeans.engine.cache import BlockCache, CacheEntry
from dkmeans.engine.context import Context, Progress
from dkmeans.engine.loading import BlockLoaders, constant
from dkmeans.fit.driver import fit, solve
from dkmeans.fit.iteration import sum_clusters
from dkmeans.fit.problem import Problem
from dkmeans.kernels.space import pad_rows
from dkmeans.options.fitting import Settings
from tests.reference import UNIFORM


def counted_block(calls, block_id=None):
    calls.append(block_id)
    return UNIFORM


def test_a_lazy_array_that_fits_is_computed_once():
    calls = []
    rows = da.map_blocks(partial(counted_block, calls), chunks=((600,) * 40, (2,)), meta=np.empty((0, 0)))
    assert dkmeans.KMeans(5, random_state=0).fit(rows).n_iter_ >= 1
    assert sorted(calls) == [(i, 0) for i in range(40)]


@pytest.mark.parametrize(("reads", "trimmed_after"), [(True, [8, 16, 20]), (False, [])])
def test_a_long_task_gives_freed_memory_back_as_it_reads(monkeypatch, reads, trimmed_after):
    visited, trims = [], []
    monkeypatch.setattr(tasks, "_trim_heap", lambda _: trims.append(len(visited)))
    loaders = [constant(UNIFORM), None, None] if reads else None
    spans = [tasks.Span(number, number * len(UNIFORM), len(UNIFORM), loaders) for number in range(20)]
    tasks.PassTask(lambda handle: visited.append(handle.load()), any, trims_heap=True).run(spans, None)
    assert trims == trimmed_after


def test_blocks_are_made_in_their_task_unless_they_share_work():
    rows = da.random.default_rng(0).random((600, 4), chunks=(50, 2)) * 2
    apart, shared = BlockLoaders(rows, [0, 200, 600]), BlockLoaders(rows - rows.mean(axis=0), [0, 200, 600])
    assert (len(apart.keys), len(shared.keys)) == (0, 2)
    assert np.array_equal(apart.loaders[1](), rows[200:].compute())


@pytest.mark.parametrize("blocks", [40, 400])
def test_tasks_follow_the_threads_and_not_the_blocks(blocks, monkeypatch):
    monkeypatch.setattr("dkmeans.engine.budget._BLOCK_ROWS", 600)
    sizes, compute = [], dkmeans.engine.passes.Passes._compute
    monkeypatch.setattr(
        "dkmeans.engine.passes.Passes._compute", lambda *args: sizes.append(len(args[1])) or compute(*args)
    )
    rows = da.map_blocks(lambda: UNIFORM, chunks=((600,) * blocks, (2,)), meta=np.empty((0, 0)))
    with Problem(dkmeans.open(rows), Settings(), Context(threads=2), [3]) as data:
        assert (data.plan.blocks, data.survey.rows) == (blocks, 600 * blocks)
    assert max(sizes) <= 20


def test_a_step_may_run_twice_out_of_order_or_after_its_caches_are_lost():
    first, second = (Centres(pad_rows(UNIFORM[start : start + 5])) for start in (0, 5))
    with Problem(dkmeans.open(da.from_array(UNIFORM, chunks=100)), Settings(), Context(), [5]) as data:

        def sums(centres):
            return sum_clusters(data, {(5, 0): centres}, Progress("iterate"))[5, 0].limbs.copy()

        expected = sums(first)
        assert not np.array_equal(sums(second), expected)
        assert np.array_equal(sums(first), expected)
        assert np.array_equal(sums(first), expected)
        assert data.reads == 1
        for cache in data.passes._caches:
            cache.entries.clear()
        assert np.array_equal(sums(first), expected)
        assert data.reads == 2


def test_kept_rows_give_way_when_more_models_need_the_room():
    rows = da.from_array(np.tile(UNIFORM, (1000, 4)), chunks=(20_000, 8))
    with Problem(dkmeans.open(rows), Settings(), Context(threads=1, memory=80_000_000), [3]) as data:
        assert data.survey.rows and any(cache.entries for cache in data.passes._caches)
        data.make_room(range(2, 200))
        assert not data.plan.keeps_rows
        assert not any(cache.entries for cache in data.passes._caches)


@pytest.fixture(scope="module")
def overlapping(tmp_path_factory):
    random = np.random.default_rng(0)
    rows = (random.normal(size=(800_000, 16)) + 3 * np.eye(16)[random.integers(6, size=800_000)]).astype("f4")
    return zarr.create_array(tmp_path_factory.mktemp("overlapping") / "rows.zarr", data=rows, chunks=(50_000, 16))


def under_a_tight_budget(rows, memory=32_000_000):
    context = Context(threads=2, memory=memory)
    settings = Settings(init=np.asarray(rows[:6]), max_iter=20, tol=0)
    return Problem(dkmeans.open(rows), settings, context, [6], wants_sample=False)


def test_a_reading_thread_gives_way_to_a_cache_that_spares_reads(overlapping, monkeypatch):
    def fitted():
        with under_a_tight_budget(overlapping) as problem:
            return fit(problem).model.centers, problem.reads, problem.plan.idle_readers

    with monkeypatch.context() as patch:
        patch.setattr(budget, "_ENOUGH_KEPT", 0)
        expected, reads, idle = fitted()
    tracemalloc.start()
    try:
        centres, fewer, one_idle = fitted()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (idle, one_idle) == (0, 1) and fewer < reads and peak < 32e6
    assert np.array_equal(centres, expected)


def test_no_room_is_taken_from_threads_that_dask_gives_blocks_to():
    lazy = da.random.default_rng(0).random((800_000, 16), chunks=(50_000, 16)).astype("f4")
    with under_a_tight_budget(lazy - lazy[0], 28_000_000) as problem:  # Its chunks share a task, so Dask computes them.
        assert problem.plan.keeps == "the rows nearest a boundary"
        assert (problem.plan.threads, problem.plan.idle_readers) == (2, 0)


def test_a_cache_gives_back_the_room_of_a_thread_that_is_to_read_again(overlapping):
    with under_a_tight_budget(overlapping) as problem:
        solve(problem, [6])
        assert problem.plan.idle_readers and any(cache.entries for cache in problem.passes._caches)
        problem.passes.replan(replace(problem.plan, idle_readers=0))
        assert not any(cache.entries for cache in problem.passes._caches)


def test_a_cache_travels_empty_and_a_process_takes_only_its_share():
    cache = BlockCache("run", 10**9, 2)
    cache.entries[0] = CacheEntry(as_block(UNIFORM))
    copies = [pickle.loads(pickle.dumps(cache)) for _ in range(2)]
    assert [(copy.entries, copy.is_usable) for copy in copies] == [({}, True), ({}, False)]
