"""One seed gives one model, whatever the threads, workers, chunks and budget."""

import re
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client

import dkmeans
from dkmeans.engine.context import Context
from dkmeans.fit.driver import solve
from dkmeans.fit.labelling import Labeller
from dkmeans.fit.measure import measure
from dkmeans.fit.problem import Problem
from dkmeans.options.fitting import Settings
from tests.reference import UNIFORM, overlapping

ROWS = overlapping(400_000, 12, 9).astype("f4")
WEIGHTS = np.random.default_rng(0).random(len(ROWS))
JOBS = {
    "default": ({}, None),
    "restarts": ({"init": "random", "n_init": 2, "max_iter": 15}, None),
    "weighted and scaled": ({"scale": "standard", "missing": "mean"}, WEIGHTS),
    "cosine": ({"metric": "cosine", "init": "k-means++", "max_iter": 15}, None),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return zarr.create_array(
        tmp_path_factory.mktemp("stores") / "rows.zarr", data=ROWS, chunks=(7001, 12), compressors=None
    )


def outcome(rows, job, k=6, **options):
    settings, weights = JOBS[job]
    model = dkmeans.KMeans(k, random_state=3, **settings, **options).fit(rows, sample_weight=weights)
    return model.cluster_centers_.tobytes(), np.asarray(model.labels_).tobytes(), model.n_iter_, model.inertia_


def least_budget(rows, job, k=6):
    with pytest.raises(ValueError, match="would do") as refusal:
        outcome(rows, job, k, memory="100kB")
    return int(re.search(r"(\d+)MB would do", str(refusal.value))[1]) * 10**6


@pytest.mark.parametrize("job", JOBS)
def test_threads_chunks_and_budgets(job, store):
    expected = outcome(ROWS, job)
    for threads in 1, 5:
        with dask.config.set(num_workers=threads):
            assert outcome(ROWS, job) == expected
    by_column = da.from_array(ROWS, chunks=(90_001, 5))
    sharing_work = by_column + 0 * by_column.max()
    for rows in ROWS, store, by_column, sharing_work:
        assert outcome(rows, job) == expected
        assert outcome(rows, job, memory=least_budget(rows, job)) == expected


@pytest.mark.parametrize("job", ["default", "weighted and scaled"])
def test_a_cluster(job, store, cluster_address):
    expected = outcome(ROWS, job)
    with Client(cluster_address) as client:
        before = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert outcome(store, job) == expected
        after = client.run(lambda dask_worker: dask_worker.state.executed_count)
        assert all(after[worker] > before[worker] + 5 for worker in before)
        assert outcome(store, job, memory=least_budget(store, job)) == expected
        assert outcome(ROWS, job) == expected
        assert outcome(da.from_array(ROWS, chunks=(100_000, 12)).persist(), job) == expected


def test_rows_that_weigh_nothing_stay_out_of_the_sample(store):
    weights = np.arange(len(ROWS)) % 200 == 0
    with Problem(dkmeans.open(store, weights=weights), Settings(), Context(), [6]) as data:
        assert 500 <= data.survey.sample.size <= data.survey.weighted_rows == 2000
        assert data.survey.sample.weights.all()


def test_odd_chunks():
    expected = outcome(UNIFORM, "default", 5)
    padded = da.from_array(np.concatenate([UNIFORM[:200], -np.ones((300, 2)), UNIFORM[200:]]), chunks=(100, 1))
    with_empty = da.from_array(UNIFORM, chunks=((0, 250, 0, 350, 0), 2))
    for rows in (
        padded[padded[:, 0] >= 0],
        with_empty,
        *(da.from_array(UNIFORM, chunks=size) for size in (600, 300, 200)),
    ):
        assert outcome(rows, "default", 5) == expected


def test_cached_assignments_spare_reads_and_change_nothing(store):
    def run(memory):
        with Problem(dkmeans.open(store), Settings(tol=1e-7), Context(threads=1, memory=memory), [12]) as data:
            solution = solve(data, [12])[12]
            measure(data, [Labeller.of(solution.centers, data.space)])
            return solution, data.reads, data.plan.keeps

    (roomy, few, keeps_all), (tight, more, keeps_some) = run(None), run(34_000_000)
    assert (few, keeps_all, keeps_some) == (1, "all the rows", "the rows nearest a boundary")
    assert np.array_equal(roomy.centers, tight.centers)
    assert len(tight.shifts) > 20
    assert more < 3 + len(tight.shifts) / 4


@pytest.mark.parametrize(("case", "k"), [("store", 6), ("large K", 2000)])
def test_memory_stays_within_the_least_budget_that_is_accepted(case, k, store):
    rows = store if case == "store" else ROWS[:5000]
    budget = least_budget(rows, "default", k)
    dkmeans.KMeans(k).fit(ROWS[: 2 * k + 100])  # Compiling is not counted.
    tracemalloc.start()
    dkmeans.KMeans(k, random_state=0, memory=budget).fit(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < budget <= 40_000_000
