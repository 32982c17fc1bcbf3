"""Absent chunks, and codecs."""

import numcodecs
import numpy as np
import pytest
import zarr
from zarr.codecs import ShardingCodec
from zarr.codecs.numcodecs import FixedScaleOffset

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.results.generate import generate
from tests.readers.helpers import whole

X = np.random.default_rng(0).normal(size=(38, 6)).astype("f4")


@pytest.mark.parametrize("place", ["disk", "s3"])
@pytest.mark.parametrize("index_location", ["start", "end"])
def test_absent_chunks_within_shards_are_counted(tmp_path, s3, place, index_location):
    location = f"{s3}/x" if place == "s3" else tmp_path
    layout = {"serializer": ShardingCodec(chunk_shape=(4, 3), index_location=index_location), "compressors": None}
    array = zarr.create_array(
        storage.store(location, writable=True), shape=X.shape, dtype="f4", chunks=(16, 6), **layout
    )
    array[4:28] = X[4:28]
    assert "8 of the 20 chunks" in dkmeans.open(location).warnings[0]
    array[:] = X
    assert not dkmeans.open(location).warnings


def test_lost_chunks_over_http_count_as_on_disk(tmp_path, site):
    generate(tmp_path / "ours", 20, 6, 2)
    dkmeans.KMeans(2).fit(X).save(tmp_path / "model")
    zarr.create_array(tmp_path / "theirs", data=X, chunks=(10, 6))
    assert not dkmeans.open(f"{site}/ours").warnings and not dkmeans.open(f"{site}/theirs").warnings
    assert dkmeans.load(f"{site}/model").n_clusters == 2
    for lost in ("ours/data/c/0/0", "model/centers/c/0/0", "theirs/c/1/0"):
        (tmp_path / lost).unlink()
    for opener, name in [(dkmeans.open, "ours"), (dkmeans.load, "model")]:
        with pytest.raises(DataError, match="lost 1 of its 1 chunks; the first is c/0/0"):
            opener(f"{site}/{name}")
    assert "1 of the 4 chunks" in dkmeans.open(f"{site}/theirs").warnings[0]


SCALED = {"offset": 0.3, "scale": 1000, "dtype": "<f4", "astype": "<i2"}


@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
@pytest.mark.parametrize(
    "layout",
    [
        lambda: {"zarr_format": 2, "filters": [numcodecs.FixedScaleOffset(**SCALED)]},
        lambda: {"zarr_format": 2, "filters": [numcodecs.Quantize(2, "<f4")]},
        lambda: {"zarr_format": 2, "filters": [numcodecs.BitRound(5)]},
        lambda: {"filters": [FixedScaleOffset(**SCALED)]},
        lambda: {"filters": [FixedScaleOffset(**SCALED)], "shards": (20, 6)},
    ],
)
def test_a_codec_that_computes_gives_zarr_pythons_values(tmp_path, layout):
    array = zarr.create_array(tmp_path, data=X, chunks=(10, 6), **layout())
    np.testing.assert_array_equal(whole(dkmeans.open(tmp_path).data), array[...])


@pytest.mark.parametrize("stray", ["c/9/0", "c.1.0", "1.0"])
def test_a_chunk_left_by_an_earlier_array_does_not_hide_a_lost_one(tmp_path, stray):
    zarr.create_array(tmp_path, data=np.ones((30, 2)), chunks=(10, 2))
    (tmp_path / stray).parent.mkdir(exist_ok=True)
    (tmp_path / "c/1/0").rename(tmp_path / stray)
    assert "1 of the 3 chunks" in dkmeans.open(tmp_path).warnings[0]


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_rows_appended_since_the_metadata_was_consolidated_are_read(tmp_path, site, zarr_format):
    array = zarr.open_group(path := tmp_path / "g.zarr", zarr_format=zarr_format).create_array("x", data=np.eye(3))
    zarr.consolidate_metadata(path)
    array.append(np.eye(3))
    for given in (path, f"{site}/g.zarr", zarr.open_group(path, mode="r")):
        assert np.array_equal(whole(dkmeans.open(given).data), array[...])


def test_a_web_server_that_ignores_ranges_is_named_as_a_cause(tmp_path, site):
    zarr.create_array(tmp_path / "x.zarr", data=np.ones((100, 2)), chunks=(2, 2), shards=(100, 2))
    with pytest.raises(DataError, match="range requests"):
        whole(dkmeans.open(f"{site}/x.zarr").data)
