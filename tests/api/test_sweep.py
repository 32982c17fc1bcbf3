import re

import dask
import dask.array as da
import matplotlib
import numpy as np
import pandas as pd
import pytest
import zarr
from distributed import Client

import dkmeans
from dkmeans.engine.context import Context
from dkmeans.errors import ClusteringWarning, OptionError
from dkmeans.fit.driver import solve
from dkmeans.fit.labelling import Labeller
from dkmeans.fit.measure import measure
from dkmeans.fit.problem import Problem
from dkmeans.options.fitting import Settings
from dkmeans.options.reading import parse_size
from dkmeans.scoring.sweep import run_sweep

pytestmark = pytest.mark.filterwarnings("ignore::dkmeans.errors.ClusteringWarning", "error::RuntimeWarning")


def groups(rows):
    return np.random.default_rng(0).normal(size=(rows, 3)) + 5 * (np.arange(rows) % 3)[:, None]


def test_the_table_and_the_models():
    frame = pd.DataFrame(groups(300), columns=list("abc"))
    found = dkmeans.sweep(frame, np.array([4, 1, 3, 2, 3]), random_state=0)
    assert list(found.table.index) == list(found.models) == [1, 2, 3, 4]
    scores = ["silhouette", "silhouette_error", "calinski_harabasz", "davies_bouldin"]
    assert list(found.table) == ["inertia", *scores]
    assert found.table.loc[1, scores].isna().all()
    assert found.table.loc[1, "inertia"] == pytest.approx(300 * frame.var(ddof=0).sum())
    for k, model in found.models.items():
        assert found.table.loc[k, "inertia"] == model.inertia_ == pytest.approx(-model.score(frame))
        assert np.bincount(model.labels_).tolist() == model.cluster_sizes_.tolist()


def test_the_curve_never_rises_and_no_figure_is_clamped():
    rows, ks, poor = groups(400), range(2, 30), {"init": "random", "max_iter": 2}
    alone = [dkmeans.KMeans(k, random_state=0, **poor).fit(rows).inertia_ for k in ks]
    assert (np.diff(alone) > 0).any()
    found = dkmeans.sweep(rows, ks, random_state=0, **poor)
    assert (np.diff(found.table["inertia"]) < 0).all()
    assert found.table["inertia"].tolist() == pytest.approx([-model.score(rows) for model in found.models.values()])


@pytest.mark.parametrize("weighted", [False, True])
def test_chunks_threads_and_workers_change_no_bit(weighted, cluster_address, tmp_path):
    rows = groups(90_000)
    weights = np.random.default_rng(1).lognormal(size=len(rows)) ** 2 if weighted else None

    def swept(data):
        found = dkmeans.sweep(data, range(2, 6), sample_weight=weights, random_state=3)
        return found.table.to_numpy().tolist(), found.best_k, found.runners_up, found.structure

    with dask.config.set(num_workers=1):
        expected = swept(rows)
    assert swept(da.from_array(rows, chunks=(7_001, 2))) == expected
    zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(11_000, 3))
    with Client(cluster_address):
        assert swept(tmp_path / "rows.zarr") == expected


def test_all_ks_share_their_reads(tmp_path):
    rows = np.tile(groups(600_000), 8).astype("f4")
    zarr.create_array(tmp_path / "rows.zarr", data=rows, chunks=(10_000, 24), compressors=None)
    source, ks = dkmeans.open(tmp_path / "rows.zarr"), range(2, 9)
    with pytest.raises(OptionError) as refusal:
        Problem(source, Settings(), Context(memory=1), ks)
    tight = Context(memory=parse_size(re.search(r"(\S+) would do", str(refusal.value))[1]))

    def reads(ks, job):
        with Problem(source, Settings(), tight, ks) as data:
            job(data, ks)
            return data.reads

    def fit(data, ks):
        measure(data, [Labeller.of(solution.centers, data.space) for solution in solve(data, ks).values()])

    assert 2 < reads(ks, lambda data, ks: run_sweep(data)) <= 2 * max(reads([k], fit) for k in ks)


def test_few_distinct_rows_are_their_own_clusters():
    with pytest.warns(ClusteringWarning, match="Only 3 of 4") as caught:
        found = dkmeans.sweep(np.repeat(np.eye(3), 5000, axis=0), range(1, 8), random_state=0)
    assert len(caught) == 1
    assert (found.best_k, found.elbow_k, found.runners_up) == (3, 3, [2])


@pytest.mark.parametrize(("rows", "ks"), [(np.ones((50, 2)), [2, 3]), (groups(50), [1]), (groups(1), "auto")])
def test_a_best_k_is_given_even_where_nothing_can_be_scored(rows, ks):
    found = dkmeans.sweep(rows, ks)
    assert (found.best_k, found.elbow_k, found.structure) == (min(found.models), None, "none")


@pytest.mark.parametrize(
    ("ks", "options", "error", "words"),
    [
        (5, {}, TypeError, "several whole numbers"),
        ([], {}, ValueError, "empty"),
        ([0, 2], {}, ValueError, "at least 1"),
        ([2, 31], {}, ValueError, "fewer usable rows"),
        (range(2, 10**12), {}, ValueError, "limit"),
        ([2], {"n_clusters": 2}, TypeError, "takes ks"),
        ([2, 3], {"init": np.eye(2, 3)}, ValueError, "one K only"),
    ],
)
def test_bad_options_are_refused(ks, options, error, words):
    with pytest.raises(error, match=words):
        dkmeans.sweep(groups(30), ks, **options)


def test_the_plot_shows_the_table(tmp_path):
    matplotlib.use("agg")
    found = dkmeans.sweep(groups(300), range(1, 7), random_state=0)
    figure = found.plot()
    for axes, name in zip(figure.axes, found.table.drop(columns="silhouette_error"), strict=True):
        curve, chosen, *_ = axes.lines
        np.testing.assert_array_equal(curve.get_ydata(), found.table[name])
        assert chosen.get_xdata()[0] == 3
    figure.savefig(tmp_path / "curves.png")


def test_labels_of_a_memory_map_that_was_rewritten_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("dkmeans.api.choosing_k._MOST_KEPT_LABELS", 0)
    np.save(path := tmp_path / "rows.npy", np.arange(40.0).reshape(20, 2))
    model = dkmeans.sweep(np.load(path, mmap_mode="r"), [2, 3]).models[3]
    np.save(path, np.zeros((21, 2)))
    with pytest.raises(ValueError, match="has changed"):
        _ = model.labels_
