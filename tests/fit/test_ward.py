import tracemalloc

import numpy as np
import pytest
from scipy.cluster import hierarchy

import dkmeans
from dkmeans.fit.starts.ward import linkage_matrix, ward_merges
from tests.reference import overlapping


@pytest.mark.parametrize("seed", range(10))
def test_the_tree_is_scipys_for_each_centre_repeated_by_its_weight(seed):
    random = np.random.default_rng(seed)
    k, features = random.integers(2, 400), random.integers(1, 20)
    centres, factors = random.normal(size=(k, features)) + 1e4, random.random(features)
    masses = random.integers(1, 6, k)
    tree = linkage_matrix(centres, masses * 1.0, factors)
    expected = hierarchy.ward(np.repeat(centres * factors, masses, axis=0))
    assert hierarchy.is_valid_linkage(tree) and hierarchy.is_monotonic(tree)
    np.testing.assert_allclose(tree[:, 2], expected[-k + 1 :, 2], rtol=1e-6)
    ours, theirs = (hierarchy.fcluster(each, groups := k // 3 + 1, "maxclust") for each in (tree, expected))
    assert len(set(zip(np.repeat(ours, masses), theirs, strict=True))) == groups
    for count in 1, k // 2:
        np.testing.assert_allclose(ward_merges(centres, masses * 1.0, factors, count).costs, tree[:count, 2] ** 2 / 2)


def test_the_heights_add_up_to_the_inertia_between_the_clusters():
    rows, weights = overlapping(2000, 3, 6) * [1, 100, 1], np.random.default_rng(0).exponential(size=2000)
    many, one = (dkmeans.KMeans(k, tol=0, scale="standard").fit(rows, sample_weight=weights) for k in (20, 1))
    assert (many.linkage()[:, 2] ** 2).sum() / 2 == pytest.approx(one.inertia_ - many.inertia_)
    assert sorted(hierarchy.dendrogram(many.linkage(), no_plot=True)["leaves"]) == list(range(20))
    assert one.linkage().shape == (0, 4)


def test_an_empty_cluster_joins_its_nearest():
    tree = linkage_matrix(np.array([[0.0], [10], [9]]), np.array([5.0, 5, 0]), np.ones(1))
    assert tree[0, :2].tolist() == [1, 2]


@pytest.mark.parametrize("spread", [0, 1])
def test_thousands_of_centres_need_no_table_of_all_pairs(spread):
    centres = spread * np.random.default_rng(0).normal(size=(4000, 4))
    linkage_matrix(centres[:9], np.ones(9), np.ones(4))  # Imports and compiles.
    tracemalloc.start()
    tree = linkage_matrix(centres, np.ones(4000), np.ones(4))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert hierarchy.is_valid_linkage(tree) and peak < 2 * 4000**2
