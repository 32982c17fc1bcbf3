import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from threading import Event

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.cluster import MiniBatchKMeans

import dkmeans
from dkmeans.fit.streaming.stream import Stream
from tests.fit.test_sparse_rows import topics
from tests.reference import overlapping

ROWS = overlapping(3000, 5, 6) * [1, 10, 1, 1, 0.1]
OPTIONS = [{}, {"scale": "standard"}, {"metric": "cosine"}, {"missing": "mean"}, {"missing": "skip"}]


def rows_for(options):
    rows = ROWS.copy()
    rows[10::17, 1] *= np.nan if "missing" in options else 1
    return rows


def streamed(model, rows, length):
    for first in range(0, rows.shape[0], length):
        model.partial_fit(rows[first : first + length])
    return model


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("k", [4, 150])
def test_each_centre_is_the_mean_of_all_the_rows_that_it_was_given(options, is_weighted, k):
    rows, weights = rows_for(options), np.random.default_rng(0).exponential(size=3000) ** is_weighted
    model, given = dkmeans.KMeans(k, init=ROWS[:k], **options), []
    for part in np.split(np.arange(3000), 3):
        batch, own = rows[part], weights[part] if is_weighted else None
        before = model
        if not given:
            before = dkmeans.KMeans(k, init=ROWS[:k], **options).fit(batch, sample_weight=own)
            before.cluster_centers_ = ROWS[:k] / np.linalg.norm(ROWS[:k], axis=1)[:, None] ** ("metric" in options)
        given += before.predict(batch).tolist()
        model.partial_fit(batch, sample_weight=own)
        assert np.array_equal(model.labels_, model.predict(batch))

    space, given = model._model.space, np.array(given)
    points = np.where(np.isnan(rows), space.fill, rows)
    points /= np.linalg.norm(points, axis=1)[:, None] if space.cosine else 1
    means = np.array([np.average(points[given == j], 0, weights[given == j]) for j in range(k)])
    means /= np.linalg.norm(means, axis=1)[:, None] if space.cosine else 1
    np.testing.assert_allclose(model.cluster_centers_, means, atol=1e-12)
    assert np.array_equal(model.cluster_sizes_, np.bincount(given[given >= 0]))
    errors = weights * (((points - means[given]) * space.factors) ** 2).sum(axis=1)
    assert model.inertia_ == pytest.approx(errors[given >= 0].sum())


def test_it_goes_on_from_a_weighted_fit_and_never_renumbers_that():
    model = dkmeans.KMeans(2, init=[[0], [10]]).fit([[0], [2], [10]], sample_weight=[3, 1, 2])
    model.partial_fit([[3], [1000]])
    assert model.cluster_centers_.tolist() == [[1], [340]] and model.cluster_sizes_.tolist() == [3, 2]


def test_it_goes_on_from_a_model_of_format_1():
    model = dkmeans.load(Path(__file__).parents[1] / "results/model-format-1.zarr")
    model.partial_fit(pd.DataFrame({"größe": [2.0], "age": [2.0]}))
    assert model.cluster_centers_[0].tolist() == [1.2, 2] and model.cluster_sizes_.tolist() == [5, 5, 6]
    assert model.cluster_ids_.tolist() == [0, 2, 5]


@pytest.mark.parametrize("options", OPTIONS)
def test_saving_and_loading_on_the_way_change_no_bit(tmp_path, options):
    rows = rows_for(options)[np.argsort(ROWS[:, 0])]
    model = streamed(dkmeans.KMeans(6, random_state=0, **options), rows[:600], 300)
    model.save(tmp_path / "model")
    straight, resumed = (streamed(each, rows[600:], 300) for each in (model, dkmeans.load(tmp_path / "model")))
    assert np.array_equal(straight.cluster_centers_, resumed.cluster_centers_)
    assert straight.inertia_ == resumed.inertia_


def test_every_kind_of_input_gives_the_same_bits(tmp_path):
    rows = ROWS[np.argsort(ROWS[:, 0])]
    np.save(tmp_path / "rows.npy", rest := rows[500:])
    kinds = (rest, None), (rest, "300MB"), (da.from_array(rest, chunks=(701, -1)), None), (tmp_path / "rows.npy", None)
    first, *others = (
        dkmeans.KMeans(6, random_state=0, memory=memory).partial_fit(rows[:500]).partial_fit(X) for X, memory in kinds
    )
    for other in others:
        assert np.array_equal(other.cluster_centers_, first.cluster_centers_)
        assert np.array_equal(np.asarray(other.labels_), first.labels_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("length", [1, 3, 50])
def test_sorted_batches_of_any_size_find_every_group(metric, length):
    random, groups = np.random.default_rng(0), np.repeat(np.arange(8), 50)
    rows = 100 * np.eye(8)[groups] + random.normal(size=(400, 8))
    model = streamed(dkmeans.KMeans(8, random_state=0, metric=metric), rows, length)
    assert model.cluster_sizes_.tolist() == [50] * 8
    assert len(set(zip(groups, model.predict(rows), strict=True))) == 8
    assert model.inertia_ == pytest.approx(-model.score(rows))


def test_the_inertia_is_no_higher_than_mini_batch_k_means_gets():
    rows = np.random.default_rng(0).permutation(overlapping(20_000, 8, 30))
    ours, theirs = (streamed(kind(20, random_state=0), rows, 1000) for kind in (dkmeans.KMeans, MiniBatchKMeans))
    assert ours.score(rows) > theirs.score(rows)


def test_a_bad_batch_is_refused_and_loses_nothing():
    model = dkmeans.KMeans(3, random_state=0).partial_fit(ROWS)
    centres = model.cluster_centers_.copy()
    for batch, weights, message in [
        (rows_for({"missing": 1}), None, "NaN .* at row 10, column 1"),
        (ROWS[:, :2], None, "2 features"),
        (ROWS, -np.ones(3000), "weight of row 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(batch, sample_weight=weights)
    assert np.array_equal(model.partial_fit(ROWS, sample_weight=np.zeros(3000)).cluster_centers_, centres)
    with pytest.raises(ValueError, match="decides the scaling"):
        dkmeans.KMeans(3, scale="standard").partial_fit(ROWS[:1])


def test_labels_are_of_the_batch_though_its_buffer_is_reused():
    model = dkmeans.KMeans(3, random_state=0).partial_fit(buffer := ROWS.copy())
    buffer[:] = 0
    assert np.array_equal(model.labels_, model.predict(ROWS))


@pytest.mark.parametrize("options", [{}, {"scale": "standard"}, {"metric": "cosine"}, {"memory": "300MB"}])
def test_sparse_batches_give_what_their_dense_form_gives(options):
    rows = topics(900, 300)[0]
    rows.data *= (random := np.random.default_rng(0)).random(rows.nnz)
    weights, models = random.random(300), [dkmeans.KMeans(6, init=rows[:6], **options) for _ in range(2)]
    for first in 0, 300, 600:
        models[0].partial_fit(batch := rows[first : first + 300], sample_weight=weights)
        models[1].partial_fit(batch.toarray(), sample_weight=weights)
    assert np.array_equal(models[0].labels_, models[1].labels_)
    assert np.array_equal(models[0].cluster_centers_, models[1].cluster_centers_)
    np.testing.assert_allclose(models[0].linkage(), models[1].linkage())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_ties_fall_the_same_way_in_sparse_and_dense_batches(metric):
    rows = np.random.default_rng(0).random((400, 300)) < 0.01
    rows = rows[rows.any(axis=1)]
    as_dense, as_sparse = (
        streamed(dkmeans.KMeans(12, init=rows[:12], metric=metric), form(rows), 40)
        for form in (np.array, sparse.csr_array)
    )
    assert np.array_equal(as_sparse.cluster_sizes_, as_dense.cluster_sizes_)
    assert np.array_equal(as_sparse.cluster_centers_, as_dense.cluster_centers_)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sorted_sparse_batches_find_every_group(metric):
    groups = np.repeat(np.arange(5), 40)
    rows = sparse.csr_array((100 + np.random.default_rng(0).normal(size=200), (np.arange(200), groups)), (200, 3000))
    model = dkmeans.KMeans(5, random_state=0, metric=metric)
    for first in range(0, 200, 4):
        model.partial_fit(rows[first : first + 4])
    assert model.cluster_sizes_.tolist() == [40] * 5


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_sparse_stream_has_the_same_bits_whatever_is_done_between_batches(tmp_path, metric):
    rows, classes = topics(1200, 300)
    rows = rows[np.argsort(classes, kind="stable")]

    def reloaded(model):
        model.save(tmp_path / str(model.n_iter_))
        return dkmeans.load(tmp_path / str(model.n_iter_))

    def used(model):
        model.predict(rows)
        return model

    outcomes = set()
    for between in lambda model: model, used, reloaded, deepcopy, lambda model: model.set_params(memory="300MB"):
        model = dkmeans.KMeans(6, random_state=0, metric=metric)
        for first in range(0, 1200, 300):
            model = between(model.partial_fit(rows[first : first + 300]))
        outcomes.add((model.cluster_centers_.tobytes(), model.inertia_, model.n_iter_))
    assert len(outcomes) == 1


def test_a_sparse_batch_takes_no_memory_for_dense_centres():
    rows = topics(600, 2**16)[0]
    model = dkmeans.KMeans(64, init=rows[:64]).partial_fit(rows[:300])
    tracemalloc.start()
    model.partial_fit(rows[300:])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.cluster_centers_.nbytes / 8


def test_batches_may_change_form_and_centres_may_be_edited_between_them():
    model = dkmeans.KMeans(2, init=[[0, 0], [9, 0]]).partial_fit(sparse.csr_array([[0, 2], [8, 0]]))
    model.partial_fit(np.array([[0, 4]])).partial_fit(sparse.csr_array([[10, 0]]))
    assert model.cluster_centers_.tolist() == [[0, 3], [9, 0]]
    model.cluster_centers_ = model.cluster_centers_[::-1]
    assert model.partial_fit(sparse.csr_array([[0, 6]])).cluster_centers_.tolist() == [[9, 0], [0, 4]]
    assert model.fit([[1, 0], [7, 0]]).partial_fit([[3, 0]]).cluster_centers_.tolist() == [[2, 0], [7, 0]]


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_opposite_rows_leave_a_centre_its_direction(form):
    model = dkmeans.KMeans(1, init=[[0, 1]], metric="cosine").partial_fit(form([[1, 0]])).partial_fit(form([[-1, 0]]))
    assert model.cluster_centers_.tolist() == [[1, 0]]
    assert model.partial_fit(form([[0, 5]])).cluster_centers_.tolist() == [[0, 1]]


@pytest.mark.parametrize("seed", range(5))
def test_the_first_batch_gives_each_of_its_groups_a_centre(seed):
    random = np.random.default_rng(seed)
    groups = random.choice(12, 4096, p=np.arange(1, 13) / 78)
    rows = 30 * np.eye(12)[groups] + random.normal(size=(4096, 12))
    labels = dkmeans.KMeans(12, random_state=seed).partial_fit(rows).labels_
    assert len(set(zip(groups, labels, strict=True))) == len(set(labels)) == 12


def test_a_pickle_keeps_labels_that_were_not_read_yet():
    model = dkmeans.KMeans(3, random_state=0).partial_fit(ROWS)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).labels_, model.predict(ROWS))


def test_the_inertia_is_right_though_the_start_lay_far_from_the_rows():
    model = dkmeans.KMeans(1, init=np.zeros((1, 5))).partial_fit(rows := ROWS + 1e9)
    assert model.inertia_ == pytest.approx(rows.var(axis=0).sum() * len(rows))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", ">f8", "u1", "i8", "?"])
def test_batches_of_every_type_are_summed_exactly(dtype):
    rows = np.abs(ROWS[:1001] * np.logspace(-3, 0, 1001)[:, None]).astype(dtype)
    rows.flags.writeable = False
    held, read = (dkmeans.KMeans(3, init=rows[-3:], memory=memory) for memory in (None, "300MB"))
    assert np.array_equal(streamed(held, rows, 500).cluster_centers_, streamed(read, rows, 500).cluster_centers_)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("place", [(0, 0), (100, 4)])
@pytest.mark.parametrize("value, message", [(np.nan, "NaN"), (-np.inf, "infinity"), (1e131, "too large")])
def test_one_bad_value_is_found_wherever_it_is(form, place, value, message):
    model, rows = dkmeans.KMeans(3, init=ROWS[:3]).partial_fit(ROWS[:101]), ROWS[:101].copy()
    rows[place] = value
    with pytest.raises(ValueError, match=f"(?=.*{message}).*row {place[0]}, column {place[1]}"):
        model.partial_fit(form(rows))


def test_a_row_too_short_to_normalise_is_refused():
    model = dkmeans.KMeans(3, init=ROWS[:3], metric="cosine").partial_fit(ROWS)
    with pytest.raises(ValueError, match="too short"):
        model.partial_fit(np.vstack([ROWS, ROWS[0] * 1e-200]))


def test_streams_that_take_turns_or_run_at_once_do_not_disturb_each_other():
    def models():
        return [dkmeans.KMeans(6, init=ROWS[first : first + 6], **OPTIONS[first % 3]) for first in range(6)]

    alone, in_turn = [streamed(model, ROWS, 300) for model in models()], models()
    for batch in np.split(ROWS, 10):
        for model in in_turn:
            model.partial_fit(batch)
    with ThreadPoolExecutor(3) as pool:
        at_once = list(pool.map(lambda model: streamed(model, ROWS, 300), models()))
    for model, other in zip(alone * 2, in_turn + at_once, strict=True):
        assert np.array_equal(model.cluster_centers_, other.cluster_centers_)


def test_a_thread_that_reads_the_centres_during_a_batch_leaves_no_stale_ones(monkeypatch):
    model, to_model = dkmeans.KMeans(1, init=[[0]]).partial_fit([[2]]), Stream.to_model
    is_reading, is_added = Event(), Event()

    def slowly(stream):
        is_reading.set()
        is_added.wait(60)
        return to_model(stream)

    monkeypatch.setattr(Stream, "to_model", slowly)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(getattr, model, "cluster_centers_")
        is_reading.wait(60)
        model.partial_fit([[4]])
        is_added.set()
    assert model.cluster_centers_.tolist() == [[3]]
    assert model.partial_fit([[9]]).cluster_centers_.tolist() == [[5]]


@pytest.mark.parametrize("options", [{}, {"effort": "thorough"}, {"init": [[0, 0], [1, 1], [9, 9]]}])
def test_a_first_batch_may_have_fewer_complete_rows_than_clusters(options):
    rows, model = [[0, 0], [1, np.nan], [9, 9], [2, np.nan]], dkmeans.KMeans(3, missing="skip", **options)
    assert model.partial_fit(rows).cluster_centers_[model.labels_[::2]].tolist() == [[0, 0], [9, 9]]
    with pytest.raises(ValueError, match=r"2 usable rows, too few for K=3\. Column 1"):
        model.fit(rows)
