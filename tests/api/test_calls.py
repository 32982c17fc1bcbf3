"""What a Python caller is told, what it can save, and what becomes of the threads when it interrupts."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import CancelledError

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dkmeans
from dkmeans.errors import ClusteringWarning
from dkmeans.fit.starts.search import SampleLloyd
from dkmeans.threads import pool

X = np.random.default_rng(0).normal(size=(600, 3)) + 20 * (np.arange(600) % 3)[:, None]
FRAME = pd.DataFrame(X, columns=["a", "b", "speed"])
SPARSE = FRAME.assign(a=FRAME.a.mask(FRAME.index == 0), speed=FRAME.speed.mask(FRAME.index < 577))


def command(*words):
    return subprocess.run([sys.executable, "-m", "dkmeans", *map(str, words)], capture_output=True, text=True)


def test_errors_name_keywords():
    cube = xr.DataArray(np.zeros((4, 5, 6)), dims=("time", "y", "x"))
    with pytest.raises(ValueError, match=r"feature_dims=.time.*dkmeans.open takes feature_dims=") as caught:
        dkmeans.KMeans(2).fit(cube)
    assert "--" not in str(caught.value)
    with pytest.raises(ValueError, match='missing="skip"'):
        dkmeans.KMeans(2).fit(X).predict(da.from_array(SPARSE.to_numpy())).compute()
    with pytest.warns(ClusteringWarning, match="raise max_iter="):
        dkmeans.sweep(X, [7, 9], init="random", max_iter=1, tol=0, random_state=0)


def test_a_path_that_looks_like_an_option_is_left_alone(tmp_path):
    np.save(path := tmp_path / "run --missing skip 2.npy", SPARSE.to_numpy())
    with pytest.raises(ValueError, match=r'run --missing skip 2\.npy has a NaN.* missing="skip"'):
        dkmeans.KMeans(2).fit(path)


def test_open_takes_memory_as_the_estimator_does(tmp_path):
    FRAME.to_csv(path := tmp_path / "t.csv", index=False)
    assert dkmeans.open(path, memory="2GB").rows == 600


def test_the_roles_are_on_the_model_and_warnings_come_from_the_callers_line(tmp_path):
    FRAME.assign(customer_id=np.arange(600)).to_csv(path := tmp_path / "t.csv", index=False)
    for model in dkmeans.KMeans(3).fit(path), dkmeans.sweep(path, [2, 3]).models[2]:
        assert "customer_id" in " ".join(model.notes_)
    source = dkmeans.open(path)
    source = type(source)(**vars(source) | {"warnings": ("See --columns.",)})
    labels = np.arange(600) % 3
    for call in model.fit, model.predict, model.transform, model.score, lambda X: dkmeans.silhouette_score(X, labels):
        with pytest.warns(ClusteringWarning, match="See columns=") as caught:
            call(source)
        assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("rows", "column"),
    [(SPARSE, "'speed'"), (SPARSE.to_numpy(), 2), (da.from_array(SPARSE.to_numpy(), chunks=100), 2)],
    ids=["frame", "array", "dask"],
)
def test_a_nearly_empty_column_is_named_with_its_count(rows, column):
    facts = f"Column {column} has no value in 577 of 600 rows, and only 23 "
    with pytest.raises(ValueError, match=facts):
        dkmeans.KMeans(3).fit(rows)
    with pytest.warns(ClusteringWarning, match=facts):
        dkmeans.KMeans(3, missing="skip", metric="cosine").fit(rows)
    with pytest.warns(ClusteringWarning, match=facts):
        dkmeans.sweep(rows, [2, 3], missing="skip")


def test_a_column_that_leaves_too_few_rows_is_named():
    with pytest.raises(ValueError, match=r"0 usable rows.* 'speed' has no value in 600 of 600 rows"):
        dkmeans.KMeans(3, missing="skip").fit(FRAME.assign(speed=np.nan))
    with pytest.raises(ValueError, match=r"23 usable rows.* 'speed' has no value in 577 of 600 rows"):
        dkmeans.KMeans(30, missing="skip").fit(SPARSE)


@pytest.mark.filterwarnings("error")
def test_rows_with_no_value_at_all_blame_no_column():
    dkmeans.KMeans(3, missing="skip").fit(np.vstack([X, X * np.nan, [[1, 2, np.nan]]]))


def test_the_command_line_names_its_own_options_and_the_nearly_empty_column(tmp_path):
    SPARSE.to_parquet(path := tmp_path / "t.parquet")
    words = "fit", path, "-k", 3, "-o", tmp_path / "result", "--no-report"
    refused, skipped = command(*words), command(*words, "--missing", "skip")
    assert (refused.returncode, skipped.returncode) == (3, 0)
    assert "--missing skip" in refused.stderr and "missing=" not in refused.stderr
    assert all("'speed' has no value in 577 of 600 rows" in run.stderr for run in (refused, skipped))


@pytest.mark.parametrize("edit", [lambda c: c[:2], lambda c: c[[0, 1, 2, 2]], lambda c: c[::-1], lambda c: c + 1])
def test_edited_centres_are_saved_as_a_whole_model(tmp_path, edit):
    model = dkmeans.KMeans(3, random_state=0).fit(X[:500])
    model.cluster_centers_ = edit(model.cluster_centers_)
    model.save(tmp_path / "model.zarr")
    loaded = dkmeans.load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.cluster_centers_, model.cluster_centers_)
    np.testing.assert_array_equal(labels := loaded.predict(X[:500]), model.predict(X[:500]))
    assert not loaded.cluster_sizes_.any() or (loaded.cluster_sizes_ == np.bincount(labels)).all()


@pytest.mark.parametrize("call", [lambda: dkmeans.KMeans(9, n_init=2).fit(X), lambda: dkmeans.sweep(X, range(5, 12))])
def test_ctrl_c_stops_the_searches(monkeypatch, request, call):
    """Both searches are held until the caller has been interrupted. Neither may then finish a single run."""
    run, outcomes = SampleLloyd.iterate, []
    both_begun, interrupted = threading.Barrier(2, timeout=60), threading.Event()

    def held_run(*args):
        if not interrupted.is_set() and both_begun.wait() == 0:
            # Python overlooks a signal that comes just as its thread begins to wait, so it is repeated.
            while not interrupted.wait(0.05):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        interrupted.wait(60)
        try:
            outcomes.append(run(*args))
        except CancelledError:
            outcomes.append("cancelled")
            raise
        return outcomes[-1]

    def interrupt_once(*_):
        signal.signal(signal.SIGINT, lambda *_: None)
        raise KeyboardInterrupt

    usual = signal.signal(signal.SIGINT, interrupt_once)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, usual))
    monkeypatch.setattr(SampleLloyd, "iterate", held_run)
    with dask.config.set(num_workers=2), pytest.raises(KeyboardInterrupt):
        call()
    interrupted.set()
    assert sorted(pool(2).map(lambda _: both_begun.wait(), range(2))) == [0, 1]  # Both threads are free again.
    assert outcomes == ["cancelled"] * 2
