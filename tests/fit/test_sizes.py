"""Bounds on the clusters' sizes hold, at the least cost, and keep every promise that a fit makes."""

import pickle
import re
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import zarr
from distributed import Client
from scipy.optimize import linear_sum_assignment, linprog

import dkmeans
from dkmeans import KMeans
from dkmeans.blocks.prices import Pricing
from dkmeans.fit import driver
from dkmeans.fit.sizes import balancing, solving
from dkmeans.fit.sizes.bounds import Bounds
from dkmeans.kernels.sizes.transport import Tactics
from tests.fit.test_many_centres import least_budget
from tests.reference import overlapping

ROWS = overlapping(12_000, 5, 9).astype("f4")


def least_cost(costs, least, most):
    rows, k = costs.shape
    each, sizes = (
        scipy.sparse.kron(scipy.sparse.eye(rows), np.ones(k)),
        scipy.sparse.hstack([scipy.sparse.eye(k)] * rows),
    )
    within = scipy.sparse.vstack([sizes, -sizes]), [most] * k + [-least] * k
    return linprog(costs.ravel(), *within, each, np.ones(rows)).fun


def squared_distances(rows, centres):
    return np.square(np.float64(rows)[:, None] - centres).sum(axis=2)


@pytest.mark.parametrize("seed", range(60))
def test_the_labels_cost_what_a_linear_program_finds(seed, monkeypatch):
    random = np.random.default_rng(seed)
    count, k, width = int(random.integers(40, 400)), int(random.integers(1, 16)), int(random.choice([1, 2, 7, 40]))
    rows = overlapping(count, width, 4) + 100 * (seed % 5 == 0) * random.integers(3, size=(count, 1))
    rows = rows.round() if seed % 3 == 0 else rows  # Repeated rows and exact ties.
    weights = random.exponential(size=count).round(1) if seed % 4 == 1 else None
    least, most = int(random.integers(count // k + 1)), int(-(-count // k) + random.integers(10))
    least, most = (count // k, -(-count // k)) if seed % 2 else (least, most)
    options = {"equal_sizes": True} if seed % 2 else {"size_min": least, "size_max": most}
    options |= {"init": rows[:k], "max_iter": 1} if seed % 7 < 2 else {}
    if seed >= 20:  # List a few choices, as among many centres.
        monkeypatch.setattr(balancing, "fits_table", lambda rows, k: False)
    if seed >= 40:  # Draw candidates, as from many rows.
        monkeypatch.setattr(balancing, "wanted_candidates", lambda rows, k, listed=5: 8 * k)
    model = KMeans(k, random_state=seed, **options).fit(rows, sample_weight=weights)
    costs = squared_distances(rows, model.cluster_centers_) * (1 if weights is None else weights[:, None])
    assert np.array_equal(np.bincount(model.labels_, minlength=k), model.cluster_sizes_)
    assert least <= model.cluster_sizes_.min() <= model.cluster_sizes_.max() <= most
    assert model.inertia_ == pytest.approx(costs[np.arange(count), model.labels_].sum(), rel=1e-12)
    assert model.inertia_ == pytest.approx(least_cost(costs, least, most), rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"metric": "cosine"}, {"scale": "standard"}])
def test_in_the_space_of_the_fit_and_for_sparse_rows(options, form):
    rows = np.maximum(overlapping(600, 12, 4), 0) * np.arange(1, 13) + np.eye(600, 12, dtype=int) + np.arange(12) // 11
    model = KMeans(6, equal_sizes=True, random_state=0, **options).fit(form(rows))
    costs = np.repeat(np.square(model.transform(form(rows))), 100, axis=1)
    assert (model.cluster_sizes_ == 100).all()
    assert model.inertia_ == pytest.approx(costs[linear_sum_assignment(costs)].sum(), rel=1e-9)


HARD = {
    "one row, repeated": lambda random, count: np.ones((count, 2)),
    "few distinct rows": lambda random, count: random.integers(3, size=(count, 2)),
    "far groups": lambda random, count: (
        random.normal(size=(count, 2)) + 1e4 * np.repeat([0, 1, 3], [count - 3000, 2997, 3])[:, None]
    ),
    "one very far row": lambda random, count: np.r_[random.normal(size=(count - 1, 2)), [[1e30, 0]]],
    "all but repeated": lambda random, count: random.normal(random.integers(3, size=(count, 2)), 1e-9),
    "tiny units": lambda random, count: 1e-100 * random.exponential(size=(count, 1)),
}


@pytest.mark.filterwarnings("ignore::dkmeans.errors.ClusteringWarning")
@pytest.mark.parametrize("count", [20_000, 60_000], ids=["table", "drawn"])
@pytest.mark.parametrize("name", HARD)
def test_the_bounds_are_hard(name, count):
    model = KMeans(20, equal_sizes=True, random_state=0).fit(HARD[name](np.random.default_rng(0), count))
    assert (np.bincount(model.labels_) == count // 20).all()


@pytest.mark.filterwarnings("ignore::dkmeans.errors.ClusteringWarning")
@pytest.mark.parametrize("count", [2007, 100_007])
@pytest.mark.parametrize("bounds", ["equal", "most", "both"])
def test_a_very_far_row_leaves_the_others_where_they_are_cheapest(count, bounds):
    least, most = {"equal": count // 20, "most": 0, "both": count // 25}[bounds], count // 20 + 1
    rows = HARD["one very far row"](np.random.default_rng(0), count)
    model = KMeans(20, size_min=least, size_max=most, random_state=0).fit(rows)
    assert least <= model.cluster_sizes_.min() <= model.cluster_sizes_.max() <= most
    assert model.n_iter_ < 20
    is_near = np.arange(20) != model.labels_[-1]
    priced = (squared_distances(rows, model.cluster_centers_) + model.prices_)[is_near[model.labels_]]
    paid = priced[np.arange(len(priced)), model.labels_[is_near[model.labels_]]]
    assert np.abs(model.prices_[is_near]).max() < 100
    np.testing.assert_allclose(paid, priced[:, is_near].min(axis=1), atol=1e-6)


def test_restarts_are_compared_under_the_bounds(monkeypatch):
    compared = []

    def measure(*arguments, **options):
        compared.append(measured := plain(*arguments, **options))
        return measured

    plain = driver.measure
    monkeypatch.setattr(driver, "measure", measure)
    model = KMeans(20, equal_sizes=True, n_init=3, random_state=0).fit(overlapping(60_000, 2, 9))
    assert all((restart.sizes == 3000).all() for restart in compared[0])
    assert model.inertia_ == pytest.approx(min(restart.inertia for restart in compared[0]), rel=1e-12)


@pytest.mark.parametrize("max_iter", [1, 300])
def test_tie_breaks_stay_tiny_after_a_start_far_from_most_rows(max_iter):
    rows = np.random.default_rng(0).normal(size=(300, 2)) + 1e6 * (np.arange(300) % 2)[:, None]
    model = KMeans(6, equal_sizes=True, init=rows[:12:2], max_iter=max_iter).fit(rows)
    costs = np.repeat(squared_distances(rows, model.cluster_centers_), 50, axis=1)
    assert model.inertia_ == pytest.approx(costs[linear_sum_assignment(costs)].sum(), rel=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_small_clusters_in_far_groups_settle_on_the_cheapest_labels(seed):
    random = np.random.default_rng(seed)
    rows = random.normal(size=(148, 2)) + 1e3 * random.geometric(0.6, size=(148, 1))
    model = KMeans(64, size_max=3, init="k-means++", max_iter=1, random_state=seed).fit(rows)
    costs = np.repeat(squared_distances(rows, model.cluster_centers_), 3, axis=1)
    assert model.cluster_sizes_.max() <= 3
    assert model.inertia_ == pytest.approx(costs[linear_sum_assignment(costs)].sum(), rel=1e-9)


@pytest.mark.filterwarnings("ignore::dkmeans.errors.ClusteringWarning")
@pytest.mark.parametrize(("is_repeated", "least", "most"), [(True, 2, 201), (False, 1, 2)])
def test_rows_that_are_tied_among_more_centres_than_a_list_holds(is_repeated, least, most):
    random = np.random.default_rng(0)
    rows = random.normal(size=(200 + is_repeated, 3))
    rows[: 150 * is_repeated] = 1
    weights = np.ones(len(rows)) if is_repeated else random.integers(3, size=len(rows))
    model = KMeans(100, size_min=least, size_max=most, random_state=0).fit(rows, sample_weight=weights)
    costs = squared_distances(rows, model.cluster_centers_) * weights[:, None]
    assert least <= model.cluster_sizes_.min() <= model.cluster_sizes_.max() <= most
    assert model.inertia_ == pytest.approx(least_cost(costs, least, most), rel=1e-7)


@pytest.mark.parametrize("bounds", [Bounds(4, 4), Bounds(3, 200), Bounds(0, 5)])
def test_a_price_that_draws_in_every_row_is_raised_before_any_search(bounds, monkeypatch):
    def settle(choices, balance, tactics):
        excesses.append(balance.excess[:-1].max())
        return plain(choices, balance, tactics)

    excesses, plain = [], solving.settle
    monkeypatch.setattr(solving, "settle", settle)
    rows = np.random.default_rng(0).normal(size=(200, 2))
    costs, labels = squared_distances(rows, rows[:50]), np.tile(np.arange(50, dtype="i4"), (200, 1))
    problem = solving.Transport(np.arange(200), labels, costs, np.full(200, -1, "i4"), np.ones(200, "i8"))
    solved = solving.solve(problem, Pricing(np.r_[-100.0, np.zeros(49)]), bounds, Tactics())
    assert max(excesses) <= 8
    assert costs[np.arange(200), solved.choices.assigned].sum() == pytest.approx(least_cost(costs, *bounds), rel=1e-9)


def test_rows_that_weigh_nothing_fill_the_clusters_and_leave_the_centres_free():
    rows = np.random.default_rng(0).normal(size=(900, 2)) + 1e3 * np.repeat([0, 1, 2, 0], [250, 40, 10, 600])[:, None]
    weights = np.arange(900) < 300
    free, bounded = (KMeans(3, equal_sizes=e, random_state=0).fit(rows, sample_weight=weights) for e in (False, True))
    assert (bounded.cluster_sizes_ == 300).all()
    assert bounded.inertia_ == pytest.approx(free.inertia_)


def test_a_cluster_for_each_row_and_many_centres():
    assert sorted(KMeans(300, equal_sizes=True, random_state=0).fit(ROWS[:300]).labels_) == list(range(300))
    assert KMeans(2100, size_max=7, random_state=0).fit(ROWS).cluster_sizes_.max() == 7


@pytest.mark.filterwarnings("ignore:Column 0 has no value")
def test_skipped_rows_do_not_count():
    rows = ROWS.copy()
    rows[::4, 0] = np.nan
    model = KMeans(9, size_max=1000, missing="skip", random_state=0).fit(rows)
    assert (model.labels_[::4] == -1).all()
    assert (model.cluster_sizes_ == 1000).all()
    with pytest.raises(ValueError, match=r"9,000 rows .* size_min=1000 would do"):
        KMeans(9, size_min=1001, missing="skip").fit(rows)


def test_bounds_that_do_not_bind_cost_nothing():
    plain, bounded = (KMeans(9, random_state=0, size_max=most).fit(ROWS) for most in (None, 6000))
    assert plain.prices_ is None
    assert not bounded.prices_.any()
    assert bounded.inertia_ == pytest.approx(plain.inertia_, rel=1e-4)


@pytest.mark.parametrize(
    ("count", "k", "is_weighted"),
    [(12_000, 7, False), (12_000, 7, True), (6000, 70, False), (54_000, 20, True)],
    ids=["table", "weighted table", "listed", "drawn"],
)
def test_one_model_for_any_threads_chunks_budget_and_cluster(count, k, is_weighted, tmp_path, cluster_address):
    rows = overlapping(count, 5, 9).astype("f4").round()
    weights = np.random.default_rng(0).integers(4, size=count) if is_weighted else None

    def outcome(data, **more):
        model = KMeans(k, equal_sizes=True, random_state=1, **more).fit(data, sample_weight=weights)
        return [np.asarray(each).tobytes() for each in (model.cluster_centers_, model.prices_, model.labels_)]

    expected, store = outcome(rows), zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(count // 17, 5))
    for threads in 1, 3:
        with dask.config.set(num_workers=threads):
            assert outcome(da.from_array(rows, chunks=(5000 // threads, 2))) == expected
    assert outcome(store, memory=least_budget(lambda memory: outcome(store, memory=memory))) == expected
    with Client(cluster_address):
        assert outcome(store) == expected


@pytest.mark.parametrize("count", [130_000, 400_000], ids=["table", "drawn"])
def test_memory_stays_within_the_least_budget_that_is_accepted(count, tmp_path):
    store = zarr.create_array(tmp_path / "rows.zarr", data=overlapping(count, 2, 9).astype("f4"), chunks=(50_000, 2))

    def fit(memory):
        return KMeans(8, equal_sizes=True, effort="quick", random_state=0, memory=memory).fit(store)

    budget = least_budget(fit)
    KMeans(8, equal_sizes=True).fit(ROWS)
    tracemalloc.start()
    fit(budget)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < budget


def test_predict_adds_the_prices_which_are_saved(tmp_path):
    rows, new = np.split(np.random.default_rng(0).permutation(ROWS), 2)
    model = KMeans(6, equal_sizes=True, random_state=0).fit(rows)
    assert np.array_equal(model.predict(rows), model.labels_)
    expected = (squared_distances(new, model.cluster_centers_) + model.prices_).argmin(axis=1)
    assert np.bincount(expected) == pytest.approx([1000] * 6, rel=0.15)
    model.save(tmp_path / "model.zarr")
    assert zarr.open_group(tmp_path / "model.zarr").attrs["format_version"] == 2
    for each in model, dkmeans.load(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(model)):
        assert np.array_equal(each.predict(new), expected)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.full((1, 5), np.nan))
    model.cluster_centers_ = model.cluster_centers_[::-1]
    assert np.array_equal(model.predict(new), 5 - expected)


def test_prices_suit_new_rows_whatever_the_unit_of_the_weights():
    light, heavy = (KMeans(6, equal_sizes=True, random_state=0).fit(ROWS, sample_weight=w) for w in (None, 1024))
    np.testing.assert_allclose(heavy.prices_, light.prices_, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size_min": 1715}, "Up to size_min=1714 would do, and from size_max=1715 on"),
        ({"size_max": 1714}, "Up to size_min=1714 would do, and from size_max=1715 on"),
        ({"size_min": 5, "size_max": 4}, "at most 4 rows"),
        ({"size_max": 0}, "at least 1"),
        ({"size_max": 2000, "equal_sizes": True}, "sets both bounds"),
    ],
)
def test_bounds_that_cannot_be_met_are_refused_before_any_read(options, message):
    def unread(rows):
        raise AssertionError

    with pytest.raises(ValueError, match=re.escape(message)):
        KMeans(7, **options).fit(da.from_array(ROWS).map_blocks(unread, meta=ROWS[:0]))


@pytest.mark.parametrize("options", [{"equal_sizes": True}, {"size_min": 2}, {"size_max": 5}])
def test_tight_bounds_on_very_many_clusters_are_refused(options):
    with pytest.raises(ValueError, match=r"limit of 2,048 clusters .* size_max=6 or more would do"):
        KMeans(2400, **options).fit(ROWS)


def test_what_cannot_keep_bounds_says_so():
    with pytest.raises(ValueError, match="choose K first"):
        dkmeans.sweep(ROWS, [2, 3], equal_sizes=True)
    with pytest.raises(ValueError, match="use fit"):
        KMeans(3, equal_sizes=True).partial_fit(ROWS)
    with pytest.raises(ValueError, match="past the limit"):
        KMeans(20_000, equal_sizes=True).fit(np.zeros((20_000, 1)))
