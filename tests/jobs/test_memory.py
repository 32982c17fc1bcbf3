"""What a job sets aside from its memory cap."""

import sys

import numpy as np
import xarray as xr

import dkmeans
from dkmeans.cli.progress import Silent
from dkmeans.engine.context import Context
from dkmeans.jobs import clustering
from dkmeans.jobs.inputs import Inputs
from dkmeans.options.job import Job


def test_the_caches_do_not_borrow_the_room_of_xarray_which_is_loaded_before_the_fit(tmp_path, monkeypatch):
    cube = xr.DataArray(np.zeros((4, 5, 3)), dims=("y", "x", "band"))
    source = dkmeans.open(cube, feature_dims="band")
    job = Job("fit", input=str(tmp_path / "cube.zarr"), output=str(tmp_path / "r"), k=[2], report=False)
    run = clustering.Clustering(job, Inputs(job, Silent()), source, Context(memory=10**9))
    loaded = run._context_for([2])
    monkeypatch.delitem(sys.modules, "xarray")
    unloaded = run._context_for([2])
    assert unloaded.set_aside == loaded.set_aside + clustering._XARRAY
    assert unloaded.set_aside_for_result == loaded.set_aside_for_result > 0
