"""Scores, known classes and the report stay within the memory cap, in real processes."""

import json
import sys

import numpy as np
import pytest
import xarray as xr
from sklearn import metrics

from tests.memory import MB, assert_within_cap, run_python

RANDOM = np.random.default_rng(0)
QUICKLY = "--init", "random", "--max-iter", 1, "-o", "result"


def test_many_known_classes(tmp_path):
    np.save(rows := tmp_path / "rows.npy", RANDOM.random((2_000_000, 2), "f4"))
    np.save(truth := tmp_path / "truth.npy", RANDOM.integers(99_000, size=2_000_000))
    run = assert_within_cap(tmp_path, 600, "fit", rows, "-k", 800, "--truth", truth, *QUICKLY, "--json")
    labels = xr.open_zarr(run.folder / "result/labels.zarr").labels.values
    assert json.loads(run.out)["adjusted_rand"] == pytest.approx(metrics.adjusted_rand_score(np.load(truth), labels))


def test_the_report_of_a_cube(tmp_path):
    cube = xr.Dataset({"v": (("band", "y", "x"), RANDOM.integers(255, size=(3, 1500, 4000), dtype="u1"))})
    cube.to_zarr(tmp_path / "cube.zarr", encoding={"v": {"chunks": (3, 500, 500)}}, consolidated=False)
    run = assert_within_cap(tmp_path, 480, "fit", tmp_path / "cube.zarr", "--feature-dims", "band", "-k", 4, *QUICKLY)
    assert (run.folder / "result/report.html").exists()


def test_a_sweep_that_fits_some_ks_again(tmp_path):
    np.save(rows := tmp_path / "rows.npy", np.random.default_rng(0).normal(size=(1_000_000, 4)).astype("f4"))
    assert_within_cap(tmp_path, 380, "sweep", rows, "-k", "20:40", *QUICKLY)


_ADDED_BY_A_CALL = """
import re, numpy as np, dkmeans

def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

def call(X, memory):
    labels = np.arange(len(X)) % 3
    return {call}

X = np.random.default_rng(0).integers(200, size=(40_000, 256), dtype="u1")
call(X[:11_000, :4].copy(), None)  # Loads the libraries and kernels, which the cap leaves out.
before, megabytes = status("VmRSS"), 60
try:
    call(X, megabytes * 10**6)
except ValueError as refusal:
    megabytes = int(re.search(r"(\\d+)MB would do", str(refusal))[1])
    call(X, megabytes * 10**6)
print(status("VmHWM") - before, megabytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "call",
    [
        "dkmeans.silhouette_score(X, labels, memory=memory)",
        "dkmeans.sweep(X, [2, 3], init='random', max_iter=1, random_state=0, memory=memory)",
    ],
)
def test_scores_in_python(tmp_path, call):
    run = run_python(tmp_path, _ADDED_BY_A_CALL.format(call=call))
    assert run.code == 0, run.err
    added, megabytes = map(int, run.out.split())
    assert added <= megabytes * MB
