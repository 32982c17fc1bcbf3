"""`--nearest`, in real processes."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from scipy.spatial.distance import cdist

from dkmeans import load
from dkmeans.engine import budget, passes
from tests.jobs.processes import At, Run, array_of, die, dkmeans, names_in, summary_of
from tests.memory import assert_within_cap

ROWS = np.random.default_rng(0).normal(size=(600, 2)) + 10 * (np.arange(600) % 3)[:, None]


def assert_nearest(result, rows, n):
    table, ids = cdist(rows, array_of(result, "centers")), np.array(summary_of(result)["cluster_ids"])
    labels = np.where(np.isnan(table), -1, ids[np.argsort(table)])[:, :n]
    np.testing.assert_array_equal(array_of(result, "nearest").reshape(-1, n), labels)
    np.testing.assert_allclose(array_of(result, "nearest_distances").reshape(-1, n), np.sort(table)[:, :n], 1e-12)
    return labels


def test_a_table_gets_lists_with_lasting_numbers(tmp_path):
    rows = np.where(np.arange(600)[:, None] == 5, np.nan, ROWS)
    pd.DataFrame(rows, columns=["x", "y"]).assign(nearest=range(600)).to_csv(path := tmp_path / "t.csv", index=False)
    options = "--missing", "skip", "--id", "nearest", "--nearest", 3
    dkmeans("fit", path, "-k", 9, "-o", tmp_path / "a", *options, "--no-report")
    dkmeans("fit", path, "-k", 4, "-o", result := tmp_path / "b", *options, "--previous", tmp_path / "a")
    assert summary_of(result)["cluster_ids"] != [0, 1, 2, 3]
    labels, table = assert_nearest(result, rows, 3), pd.read_parquet(result / "labels.parquet")
    assert list(table) == ["input_nearest", "cluster", "distance", "nearest", "nearest_distances"]
    np.testing.assert_array_equal(np.stack(table["nearest"]), labels)
    np.testing.assert_array_equal(np.stack(table["nearest_distances"]), array_of(result, "nearest_distances"))
    np.testing.assert_array_equal(pd.read_csv(result / "labels.csv")["cluster"], labels[:, 0])
    np.testing.assert_array_equal(load(result).nearest(rows, 3)[1], labels)
    assert "--nearest 3" in (result / "report.html").read_text()


def test_a_cube_keeps_its_grid(tmp_path, place):
    cube = xr.Dataset({"v": (("y", "x", "band"), ROWS.reshape(20, 30, 2))}, {"y": np.arange(20.0)})
    cube.to_zarr(tmp_path / "cube.zarr", consolidated=False)
    dkmeans("fit", tmp_path / "cube.zarr", "--feature-dims", "band", "-k", 5, "--nearest", 2, "-o", place)
    assert xr.open_zarr(f"{place}/labels.zarr")["nearest"].sizes == {"y": 20, "x": 30, "nearest_rank": 2}
    assert_nearest(place, ROWS, 2)


def _small_steps():
    budget._BLOCK_ROWS, passes._BLOCKS_A_CHECKPOINT = 60_000, 1


def _is_near_the_end(progress):
    return progress.done > 0.9 * progress.total


@pytest.mark.parametrize("running", [("--threads", 1), ("--workers", 2)])
def test_a_killed_prediction_resumes(job, tmp_path, running):
    arguments = "predict", job.result, job.store, "--nearest", 7, "-o", tmp_path / "r", "--checkpoint-every", 0
    Run(*arguments, "--threads", 1, hooks=[_small_steps, At("label", die, _is_near_the_end)]).expect(-9)
    dkmeans(*arguments, *running, hooks=[_small_steps])
    assert 0 < summary_of(tmp_path / "r")["reads"] < 1
    assert_nearest(tmp_path / "r", zarr.open_array(job.store)[...], 7)
    assert names_in(tmp_path / "r") == {"summary.json", "clusters.csv", "model.zarr", "labels.zarr", "report.html"}


def test_a_count_beyond_k(tmp_path):
    np.save(rows := tmp_path / "rows.npy", ROWS)
    (config := tmp_path / "job.toml").write_text('command="sweep"\ninput="rows.npy"\noutput="s"\nk="2:5"\nnearest=4')
    assert "below --nearest" in dkmeans("run", config).err
    assert ((array_of(tmp_path / "s", "nearest") < 0) == [False, False, False, True]).all()
    Run("run", config, "--nearest", 3).expect(4, "another job")
    for command in ("fit", "-k", 3), ("sweep", "-k", "2:3"), ("predict", tmp_path / "s"):
        Run(*command, rows, "--nearest", 4, "-o", tmp_path / "r").expect(2, "--nearest 4", "which is 3")
    assert not (tmp_path / "r").exists()


def test_many_ranks_stay_within_the_cap(tmp_path):
    np.save(rows := tmp_path / "rows.npy", np.random.default_rng(0).random((400_000, 2), "f4"))
    options = "--init", "random", "--max-iter", 1, "--no-report", "-o", "result"
    assert_within_cap(tmp_path, 380, "fit", rows, "-k", 50, "--nearest", 50, *options)
