"""Bounds on the sizes, from the command line."""

import numpy as np
import pytest
import zarr

from tests.jobs.processes import At, Run, contents_of, die, dkmeans, summary_of
from tests.reference import overlapping


@pytest.fixture
def store(tmp_path):
    zarr.create_array(path := tmp_path / "rows.zarr", data=overlapping(45_000, 3, 9).round(), chunks=(4000, 3))
    return path


def in_second_iteration(progress):
    return (progress.iteration or 0) >= 2


@pytest.mark.parametrize(("k", "init"), [(9, "random"), (25, "auto")], ids=["table", "drawn"])
def test_a_killed_job_resumes_to_the_same_result(k, init, store, tmp_path):
    arguments = ["fit", store, "-k", k, "--init", init, "--equal-sizes", "--no-report", "--checkpoint-every", 0, "-o"]
    dkmeans(*arguments, tmp_path / "whole")
    assert summary_of(tmp_path / "whole")["cluster_sizes"] == [45_000 // k] * k
    for hook in At("iterate", die, in_second_iteration), At("label", die), At("write", die):
        Run(*arguments, tmp_path / "killed", hooks=[hook]).expect(-9)
    dkmeans(*arguments, tmp_path / "killed")
    assert contents_of(tmp_path / "killed") == contents_of(tmp_path / "whole")


def test_bounds_hold_under_earlier_numbers_and_predict_uses_the_prices(store, tmp_path):
    dkmeans("fit", store, "-k", 9, "--seed", 1, "-o", tmp_path / "free", "--no-report")
    options = "--size-min", 4800, "--size-max", 5100, "--previous", tmp_path / "free"
    dkmeans("fit", store, "-k", 9, *options, "-o", tmp_path / "bounded")
    sizes = np.unique(zarr.open_array(tmp_path / "bounded/labels.zarr/labels")[:], return_counts=True)[1]
    assert sizes.tolist() == summary_of(tmp_path / "bounded")["cluster_sizes"]
    assert 4800 <= sizes.min() <= sizes.max() <= 5100
    dkmeans("predict", tmp_path / "bounded", store, "-o", tmp_path / "again")
    assert summary_of(tmp_path / "again")["cluster_sizes"] == pytest.approx(sizes, rel=0.25)


def test_bounds_that_cannot_be_met(store, tmp_path):
    Run("fit", store, "-k", 9, "--size-max", 4999, "-o", tmp_path / "r").expect(2, "from --size-max 5000 on")
