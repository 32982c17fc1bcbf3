"""The default fit finds the true clusters."""

import numpy as np
import pytest
import sklearn.cluster

import dkmeans
from dkmeans import KMeans
from dkmeans.blocks.dense import as_block
from dkmeans.engine.context import Context
from dkmeans.fit.iteration import iterate
from dkmeans.fit.lloyd import LloydState, lloyd
from dkmeans.fit.planning.sampling import thinned_by_error
from dkmeans.fit.problem import Problem
from dkmeans.fit.starts import search as swap_search
from dkmeans.model import Space
from dkmeans.options.fitting import Settings
from tests.reference import nearest, overlapping


def finds(centres, means):
    """Centroid index 0: mapping either set to the other leaves none out."""
    return len(set(nearest(centres, means))) == len(means) and len(set(nearest(means, centres))) == len(centres)


def lattice(side, sizes, seed):
    random = np.random.default_rng(seed)
    means = 6 * np.indices((side, side)).reshape(2, -1).T + random.normal(size=(side**2, 2)) / 2
    groups = np.repeat(np.arange(len(means)), np.resize(sizes, len(means)))
    return means[groups] + random.normal(size=(len(groups), 2)), means


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("side", "sizes"), [(7, [100]), (3, [1000, 200]), (10, [700])])
def test_true_clusters_of_sorted_rows(side, sizes, seed):
    rows, means = lattice(side, sizes, seed)
    assert finds(KMeans(len(means), random_state=seed).fit(rows).cluster_centers_, means)


@pytest.mark.parametrize(("features", "k"), [(2, 60), (8, 40)])
def test_better_than_ten_restarts_where_there_is_no_true_k(features, k):
    rows = overlapping(4000, features, 12)
    assert (
        KMeans(k, random_state=0).fit(rows).inertia_
        < sklearn.cluster.KMeans(k, n_init=10, random_state=0).fit(rows).inertia_
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("size", "far_rows", "distance"), [(20_000, 1, -9999), (1_000_000, 3, 2000)])
def test_a_few_far_rows_get_a_centre_and_cost_the_others_nothing(size, far_rows, distance, seed):
    rows = overlapping(size, 4, 8).astype("f4")
    alone = KMeans(8, random_state=seed).fit(rows)
    beside = KMeans(9, random_state=seed).fit(np.concatenate([rows, np.full((far_rows, 4), distance, "f4")]))
    assert beside.cluster_sizes_[beside.labels_[-1]] == far_rows
    assert beside.inertia_ < alone.inertia_ * 1.002


def test_a_few_heavy_rows_are_not_missed():
    rows, weights = overlapping(500_000, 2, 1), np.ones(500_000)
    rows[1234], weights[1234] = 30, 1e6
    model = KMeans(3, random_state=0).fit(rows, sample_weight=weights)
    assert model.cluster_sizes_[model.labels_[1234]] == 1


def test_converged_speaks_of_all_rows():
    rows = overlapping(300_000, 6, 30)
    assert not KMeans(10, max_iter=1, tol=1e-9, random_state=0).fit(rows).converged_
    model = KMeans(10, tol=0, random_state=0).fit(rows)
    assert model.converged_
    np.testing.assert_allclose(model.cluster_centers_[0], rows[model.labels_ == 0].mean(axis=0), atol=1e-12)


def test_two_level_seeding_gives_distinct_rows():
    rows = overlapping(12_000, 40, 50).astype("f4")
    assert KMeans(1500, init="k-means++", max_iter=1, random_state=0).fit(rows).cluster_sizes_.min() > 0


def test_restarts_keep_the_best():
    rows, _ = lattice(5, [40], 0)
    inertias = [KMeans(25, init="random", n_init=count, random_state=0).fit(rows).inertia_ for count in (1, 4, 16)]
    assert inertias == sorted(inertias, reverse=True)
    assert inertias[-1] < inertias[0]


def test_few_centres_escape_the_layouts_that_splitting_them_all_keeps():
    for seed in range(12):
        rows = overlapping(500, 2, 4, seed) * [1, 0.5]
        best = sklearn.cluster.KMeans(3, n_init=10, random_state=0).fit(rows).inertia_
        assert KMeans(3, random_state=0).fit(rows).inertia_ < 1.003 * best


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_swaps_that_are_tried_at_once_end_as_they_would_in_turn(metric, monkeypatch):
    sample, space = as_block(overlapping(12_000, 10, 30)), Space.plain(10, metric == "cosine")
    tried, try_swaps = [], swap_search._try_swaps
    monkeypatch.setattr(swap_search, "_try_swaps", lambda *call: tried.append(len(call[2])) or try_swaps(*call))
    one, two = (swap_search.search(sample, space, 20, 1e8, np.random.default_rng(0), threads) for threads in (1, 2))
    assert set(tried) == {1, 2}
    assert np.array_equal(one.centres, two.centres)


@pytest.mark.parametrize("cosine", [False, True])
def test_momentum_settles_in_fewer_iterations_at_the_means(cosine):
    rows, space = np.random.default_rng(0).random((40_000, 3)), Space.plain(3, cosine)
    sample, states = as_block(rows), []
    for has_momentum in False, True:
        runs = swap_search.SampleLloyd(sample, space, 30)
        states.append(LloydState(sample.held_points(space, slice(30)), 1e-25, 1000, has_momentum=has_momentum))
        lloyd(states[-1:], runs._assign, space)
    plain, quick = states
    assert quick.converged
    assert len(quick.shifts) < 0.75 * len(plain.shifts)
    points = sample.points(space)
    mean = points[nearest(points, quick.centres[:, :3]) == 0].mean(axis=0)
    np.testing.assert_allclose(quick.centres[0, :3], mean / np.linalg.norm(mean) if cosine else mean, atol=1e-12)


class EveryIteration:
    """A journal that keeps the entry of each iteration, and resumes from the one that it is given."""

    def __init__(self, saved=None):
        self.saved, self.entries = saved, []

    def recall(self, name):
        return None

    def take(self, name):
        return self.saved

    def record(self, name, entry):
        if name.startswith("lloyd"):
            self.entries.append(entry)


def iterated(rows, centres, journal=None, **options):
    """As after a search that found these `centres`."""
    with Problem(dkmeans.open(rows), Settings(seed=0, **options), Context(journal=journal), [len(centres)]) as problem:
        return iterate(problem, [swap_search.Start(centres.copy(), spread=1)], "lloyd", False)[0]


def means_under(rows, centres):
    labels = nearest(rows, centres)
    return np.array([rows[labels == cluster].mean(axis=0) for cluster in range(len(centres))])


def test_momentum_resumes_from_any_iteration_with_the_same_bits():
    rows = np.random.default_rng(0).random((3000, 3))
    whole = iterated(rows, rows[:10], journal := EveryIteration(), tol=0)
    assert not np.allclose(whole.trail[3], means_under(rows, whole.trail[2]))
    for entry in journal.entries:
        assert np.array_equal(iterated(rows, rows[:10], EveryIteration(entry), tol=0).trail, whole.trail)


@pytest.mark.parametrize("max_iter", [2, 3, 5])
def test_the_last_step_has_no_momentum_when_the_iterations_run_out(max_iter):
    rows = np.random.default_rng(0).random((3000, 3))
    found = iterated(rows, rows[:10], max_iter=max_iter, tol=0)
    assert not found.converged
    np.testing.assert_allclose(found.centers, means_under(rows, found.trail[-2]), atol=1e-12)


def test_a_centre_that_restarts_at_a_far_row_is_not_carried_past_it():
    rows = np.array([-1.2, -1.1, -1, 1, 1.1, 1.2, 50, 53])[:, None]
    # The middle centre takes -1 and 1, then loses both, and restarts at 50.
    found = iterated(rows, np.array([[-2.1], [0], [2.1], [51]]), tol=0)
    assert found.trail[2, 1, 0] == 50
    np.testing.assert_allclose(found.centers[:, 0], [-1.1, 50, 1.1, 53])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_opposite_rows_merge_into_a_unit_centre(method):
    model = getattr(KMeans(1, metric="cosine", random_state=0), method)(np.array([[1.0, 0], [-1, 0]] * 5))
    assert np.abs(model.cluster_centers_).tolist() == [[1, 0]]
    assert model.inertia_ == KMeans(1, metric="cosine", init=[[1, 0]]).fit([[1, 0], [-1, 0]] * 5).inertia_


def test_thinning_by_error_keeps_the_sums_and_the_rows_that_matter():
    random = np.random.default_rng(0)
    squared, labels, weights = random.exponential(size=50_000) ** 2, random.integers(5, size=50_000), np.ones(50_000)
    far, heavy, small = 0, 1, range(2, 12)
    squared[far], squared[heavy], weights[heavy], squared[small], labels[small] = 1e4, 0, 1000, 0, 5
    kept = thinned_by_error(as_block(squared[:, None], weights), labels, squared, 5000, 0.5)
    assert 5000 < kept.size < 15_000
    assert np.array_equal(kept.index[:12], range(12))
    assert np.array_equal(kept.weights[:12], weights[:12])
    assert kept.total_weight == pytest.approx(weights.sum(), rel=0.02)
    assert kept.weights @ kept.values[:, 0] == pytest.approx(weights @ squared, rel=0.02)
