import pickle
from itertools import pairwise

import numpy as np
import pytest
import xarray as xr

import dkmeans
from dkmeans.errors import DataError
from dkmeans.results import labels as labels_module
from dkmeans.results.labels import LabelWriter, label_map
from dkmeans.threads import for_each


def write_all(source, folder, edges):
    labels = np.arange(source.rows, dtype=np.int32) % 7 - 1
    writer = LabelWriter(source, folder, edges)
    remote = pickle.loads(pickle.dumps(writer))
    blocks = list(pairwise(edges))[::-1]
    for_each(
        lambda block: remote.write(block[0], labels[slice(*block)], labels[slice(*block)] / 2), blocks + blocks[:1]
    )
    return labels


@pytest.mark.parametrize("edges", [[0, 210], [0, 70, 140, 210], [0, 1, 1, 13, 14, 100, 209, 210]])
@pytest.mark.parametrize("shape", [(210,), (2, 15, 7)])
def test_blocks_of_any_size_land_in_place(tmp_path, monkeypatch, edges, shape):
    monkeypatch.setattr(labels_module, "_LARGEST_CHUNK", 32)
    source = dkmeans.open(xr.DataArray(np.zeros(shape), name="v"), variables="v")
    labels = write_all(source, tmp_path, edges)
    for _ in range(2):
        LabelWriter(source, tmp_path, edges).close()
        assert [path.name for path in tmp_path.iterdir()] == ["labels.zarr"]
    assert [path.name for path in tmp_path.iterdir()] == ["labels.zarr"]
    result = xr.open_zarr(tmp_path / "labels.zarr")
    assert result["labels"].dtype == np.int32
    np.testing.assert_array_equal(result["labels"], labels.reshape(shape))
    np.testing.assert_array_equal(result["distances"], labels.reshape(shape) / 2)


def test_labels_go_to_s3(s3):
    source = dkmeans.open(np.zeros((100, 2)))
    labels = write_all(source, f"{s3}/out", [0, 7, 100])
    LabelWriter(source, f"{s3}/out", [0, 7, 100]).close()
    np.testing.assert_array_equal(xr.open_zarr(f"{s3}/out/labels.zarr")["labels"], labels)


def test_a_writer_travels_without_the_data(tmp_path):
    assert len(pickle.dumps(LabelWriter(dkmeans.open(np.zeros((100_000, 2))), tmp_path, [0, 100_000]))) < 2000


def test_blocks_that_never_came_are_an_error(tmp_path):
    with pytest.raises(DataError, match="Only 0 of the 1 chunks"):
        LabelWriter(dkmeans.open(np.zeros((10, 2))), tmp_path, [0, 10]).close()


def test_the_map_is_thinned_and_has_north_up(tmp_path):
    cube = xr.DataArray(np.zeros((30, 20)), dims=("lat", "lon"), coords={"lat": np.arange(30.0)}, name="v")
    source = dkmeans.open(cube, variables="v")
    labels = write_all(source, tmp_path, [0, 600])
    LabelWriter(source, tmp_path, [0, 600]).close()
    np.testing.assert_array_equal(label_map(source, tmp_path, 10), labels.reshape(30, 20)[::3, ::3][::-1])
    assert label_map(dkmeans.open(np.zeros((5, 2))), tmp_path) is None
