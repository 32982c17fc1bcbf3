import dask.array as da
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics, preprocessing

import dkmeans
from dkmeans.blocks.dense import DenseBlock
from dkmeans.blocks.pairs import DensePairs
from dkmeans.engine.context import Context
from dkmeans.errors import DataError
from dkmeans.fit.labelling import Labelled
from dkmeans.fit.problem import Problem
from dkmeans.options.fitting import Settings
from dkmeans.scoring.agreement import ContingencyCollector, agreement
from dkmeans.scoring.labelled import labelled_silhouette
from dkmeans.scoring.silhouette import row_silhouettes

pytestmark = pytest.mark.filterwarnings("ignore::dkmeans.errors.ClusteringWarning", "error::RuntimeWarning")

REFERENCES = {
    "silhouette": metrics.silhouette_score,
    "calinski_harabasz": metrics.calinski_harabasz_score,
    "davies_bouldin": metrics.davies_bouldin_score,
}


def groups(rows=600, features=2, apart=10):
    classes = np.arange(rows) % 3
    return np.random.default_rng(0).normal(size=(rows, features)) + apart * classes[:, None], classes


def all_pairs(points, labels, weights=None):
    weights = np.ones(len(points)) if weights is None else weights
    values = row_silhouettes(DensePairs(points), weights, np.int32(labels)[None], np.arange(len(points)))
    return np.average(values[0], weights=weights)


@pytest.mark.parametrize(
    ("options", "transform"),
    [
        ({}, np.asarray),
        ({"init": "random", "max_iter": 1}, np.asarray),
        ({"scale": "standard"}, preprocessing.scale),
        ({"metric": "cosine"}, preprocessing.normalize),
    ],
)
def test_exact_scores_are_scikit_learns(options, transform):
    rows = groups(features=11, apart=1)[0] * np.arange(1, 12)
    found = dkmeans.sweep(rows, [2, 3, 7], random_state=0, **options)
    for k, model in found.models.items():
        for name, reference in REFERENCES.items():
            assert found.table.loc[k, name] == pytest.approx(reference(transform(rows), model.labels_), rel=1e-8)
    assert not found.table["silhouette_error"].any()


def test_whole_weights_score_as_repeated_rows():
    rows, weights = groups(300, apart=2)[0], np.random.default_rng(1).integers(0, 4, 300)
    found = dkmeans.sweep(rows, [4], sample_weight=weights, random_state=0)
    repeated = np.repeat(rows, weights, axis=0), np.repeat(found.models[4].labels_, weights)
    for name, reference in REFERENCES.items():
        assert found.table.loc[4, name] == pytest.approx(reference(*repeated), rel=1e-8)


def test_small_equal_weights_change_no_score():
    rows, _ = groups()
    plain, weighted = (dkmeans.sweep(rows, [3], sample_weight=w, random_state=0) for w in (None, np.full(600, 1e-9)))
    pd.testing.assert_frame_equal(plain.table.drop(columns="inertia"), weighted.table.drop(columns="inertia"))


@given(st.integers(0, 10**6), st.integers(4, 90), st.integers(1, 19))
def test_silhouette_of_any_labels_is_scikit_learns(seed, rows, features):
    random = np.random.default_rng(seed)
    points = random.integers(0, 4, (rows, features))
    labels = np.append([0, 0, 7], 7 * random.integers(0, 9, rows - 3))
    assert dkmeans.silhouette_score(points, labels) == pytest.approx(metrics.silhouette_score(points, labels), abs=1e-9)


def test_an_offset_does_not_move_the_silhouette():
    rows, classes = groups()
    for moved in rows + 1.7e12, (rows + 1e5).astype("f4"), rows * 1e-4:
        assert dkmeans.silhouette_score(moved, classes) == pytest.approx(0.875, abs=1e-3)


def test_labels_may_be_names_or_lazy_and_minus_one_is_left_out():
    rows, classes = groups()
    expected = pytest.approx(metrics.silhouette_score(rows, classes))
    assert dkmeans.silhouette_score(pd.DataFrame(rows), pd.Series(list("abc") * 200)) == expected
    assert dkmeans.silhouette_score(da.from_array(rows, chunks=(70, 1)), da.from_array(classes, chunks=250)) == expected
    assert dkmeans.silhouette_score(np.vstack([rows, [np.nan, 0], [99, -99]]), [*classes, -1, -1]) == expected


def test_a_silhouette_refuses_what_it_cannot_score():
    rows, classes = groups()
    with pytest.raises(DataError, match="labels have 1"):
        dkmeans.silhouette_score(rows, 0 * classes)
    with pytest.raises(DataError, match="each of the 600 rows"):
        dkmeans.silhouette_score(rows, classes[:5])
    rows[5, 1] = np.nan
    with pytest.raises(DataError, match="Row 5, column 1"):
        dkmeans.silhouette_score(rows, classes)


def _fitted(points, k, weights=None):
    return points, dkmeans.KMeans(k, random_state=0).fit(points, sample_weight=weights).labels_, weights


LARGE = {
    "overlapping": lambda random: _fitted(groups(50_000, 4, 1.5)[0], 5),
    "many clusters": lambda random: _fitted(random.random((12_000, 2)), 100),
    "long tails": lambda random: _fitted(random.lognormal(size=(12_000, 3)), 4),
    "heavy rows": lambda random: _fitted(random.normal(size=(50_000, 2)), 4, random.pareto(1, 50_000)),
    "meaningless labels": lambda random: (random.normal(size=(12_000, 3)), random.integers(0, 3, 12_000), None),
}


@pytest.mark.parametrize("name", LARGE)
def test_the_estimate_is_close_and_its_error_bar_honest(name):
    points, labels, weights = LARGE[name](np.random.default_rng(0))
    source, k, found = dkmeans.open(points, truth=labels, weights=weights), labels.max() + 1, []
    for seed in range(10):
        with Problem(source, Settings(seed=seed), Context(), [k]) as data:
            found.append(labelled_silhouette(data, np.arange(k), True)[:2])
    scores, errors = np.transpose(found)
    misses = np.abs(scores - all_pairs(points, labels, weights))
    assert misses.max() < 0.005
    assert 0 < errors.min() <= errors.max() < 0.01
    assert (misses <= errors).mean() >= 0.9


def test_the_scores_of_thousands_of_clusters():
    points = np.random.default_rng(0).normal(size=(30_000, 6)) ** 3
    found = dkmeans.sweep(points, [4200], effort="quick", random_state=0)
    [(score, error)], labels = found.table[["silhouette", "silhouette_error"]].to_numpy(), found.models[4200].labels_
    exact = row_silhouettes(DensePairs(points), np.ones(30_000), labels[None], np.arange(30_000)).mean()
    assert abs(score - exact) <= error < 0.01
    assert found.table["davies_bouldin"][4200] == pytest.approx(metrics.davies_bouldin_score(points, labels))


def test_few_labelled_rows_among_many_are_sampled_well():
    rows, classes = groups(1_200_000, apart=2)
    kept = np.arange(len(rows)) % 100 == 0
    expected = all_pairs(rows[kept], classes[kept])
    assert dkmeans.silhouette_score(rows, np.where(kept, classes, -1)) == pytest.approx(expected, abs=0.002)


def test_a_rare_group_is_in_the_sample():
    """Without the four far rows there would be one cluster, and no silhouette."""
    rows = np.random.default_rng(0).normal(size=(1_000_000, 2)).astype("f4")
    rows[-4:] += 10_000
    found = dkmeans.sweep(rows, [2], random_state=0)
    assert sorted(found.models[2].cluster_sizes_) == [4, 999_996]
    assert found.table.loc[2, "silhouette"] == pytest.approx(1 - np.sqrt(np.pi / 2) / 10_000, abs=1e-5)


def _table(labels, truth, pieces):
    collector, spans = ContingencyCollector(), np.array_split(np.arange(len(labels)), pieces)
    return collector.merge(
        [
            collector.collect(Labelled(DenseBlock(None, truth=truth[span]), labels[span], None, None, 0))
            for span in spans
        ]
    )


@given(st.lists(st.tuples(st.integers(-1, 4), st.sampled_from([np.nan, -1, 0, 2.5, 1e9]))), st.integers(1, 5))
def test_agreement_is_scikit_learns_however_it_is_streamed(pairs, pieces):
    labels, truth = np.transpose([(0, 0.0), *pairs])
    known = (labels >= 0) & (truth >= 0)
    both = labels[known].astype(str), truth[known].astype(str)
    expected = {"adjusted_rand": metrics.adjusted_rand_score(*both), "nmi": metrics.normalized_mutual_info_score(*both)}
    assert agreement(_table(np.int32(labels), truth, pieces)) == pytest.approx(expected, abs=1e-12)


def test_agreement_survives_billions_of_rows_and_none():
    table = _table(np.int32([0, 0, 1, 1]), np.array([0, 1, 0, 1]), 1)
    assert agreement(table._replace(counts=np.array([9, 1, 1, 9]) * 10**10))["adjusted_rand"] == pytest.approx(0.64)
    assert agreement(_table(np.int32([0]), np.array([-1]), 1)) == {"adjusted_rand": None, "nmi": None}


@pytest.mark.parametrize(("k", "classes"), [(3, 150_000), (700, 400), (300, 3)])
def test_agreement_is_the_same_when_counted_in_slabs(k, classes):
    random = np.random.default_rng(0)
    labels = random.integers(k, size=300_000, dtype=np.int32)
    truth = np.where(random.random(len(labels)) < 0.3, labels % classes, random.integers(classes, size=len(labels)))
    expected = metrics.adjusted_rand_score(truth, labels), metrics.normalized_mutual_info_score(truth, labels)
    assert tuple(agreement(_table(labels, truth, 3)).values()) == pytest.approx(expected, rel=1e-9)
