import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from dkmeans import storage
from dkmeans.errors import DataError, OptionError, ResultError
from dkmeans.model import Model, Space
from dkmeans.results import building
from dkmeans.results.models import load_model, save_model

CENTERS = np.array([[1.0, 2.0], [3.5, -4.0], [0.0, 0.0]])
MODEL = Model(
    centers=CENTERS,
    space=Space(np.array([0.5, 2.0]), np.array([np.nan, 1.0])),
    options={"init": "auto", "n_init": 1, "max_iter": 300, "tol": 1e-4, "seed": 0}
    | {"metric": "euclidean", "scale": "standard", "missing": "auto"},
    sizes=np.array([4, 5, 6]),
    inertia=12.25,
    n_iter=1,
    converged=True,
    shifts=np.array([0.125]),
    trail=np.stack([CENTERS + 1, CENTERS]),
    tolerance=0.25,
    feature_names=("age", "größe"),
    reading={"id": ["customer"]},
    ids=np.array([0, 2, 5], np.int32),
    others={1: CENTERS[:1], 2: CENTERS[1:]},
)
BANDS = {
    "variables": {"v": {"dims": ["band"], "stored": "int16", "packing": [0.5, 0.0]}},
    "dims": {"band": {"size": 2, "kind": "number", "values": [490, 560]}},
}
CUBE_MODEL = dataclasses.replace(
    MODEL,
    feature_names=("v[band=0]", "v[band=1]"),
    reading={"array": "v", "feature_dims": ["band"], "cube": BANDS},
    options={**MODEL.options, "effort": "quick"},
)


def assert_same(found, expected):
    np.testing.assert_equal(dataclasses.asdict(found), dataclasses.asdict(expected))


def test_a_model_of_format_1_still_opens():
    assert_same(load_model(Path(__file__).parent / "model-format-1.zarr"), MODEL)


def test_a_model_of_format_2_still_opens():
    assert_same(load_model(Path(__file__).parent / "model-format-2.zarr"), CUBE_MODEL)


@pytest.mark.parametrize(
    ("reading", "version"),
    [
        ({"columns": ["a"], "decimal": ".", "delimiter": ","}, 1),
        ({"cube": {"variables": {"v": {"dims": ["band"], "stored": "uint8"}}, "dims": {"band": {"size": 2}}}}, 1),
        ({"decimal": ","}, 2),
        ({"cube": BANDS}, 2),
        ({"of a later release": True}, 2),
    ],
)
def test_a_model_is_of_format_1_unless_a_reader_of_that_would_misread_it(tmp_path, reading, version):
    model = dataclasses.replace(CUBE_MODEL, reading=reading)
    save_model(model, tmp_path / "model")
    stored = json.loads((tmp_path / "model/zarr.json").read_text())["attributes"]
    assert stored["format_version"] == version and stored["options"] == MODEL.options
    assert_same(load_model(tmp_path / "model"), model)


def test_a_model_whose_parts_do_not_match_is_not_saved(tmp_path):
    with pytest.raises(OptionError, match="sizes do not match"):
        save_model(dataclasses.replace(MODEL, centers=CENTERS[:2]), tmp_path / "model")


def test_a_model_replaces_a_model_and_leaves_nothing_else(tmp_path):
    bare = dataclasses.replace(MODEL, ids=None, others={}, feature_names=None, trail=np.empty((0, 3, 2)))
    save_model(MODEL, tmp_path / "model.zarr")
    save_model(bare, tmp_path / "model.zarr")
    assert_same(load_model(tmp_path), bare)
    assert [path.name for path in tmp_path.iterdir()] == ["model.zarr"]
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "model.zarr")["centers"], CENTERS)


def test_a_model_goes_to_s3_and_back(s3):
    for _ in range(2):
        save_model(MODEL, f"{s3}/model")
    assert_same(load_model(f"{s3}/model"), MODEL)
    assert all(file.location.startswith(f"{s3}/model/") for file in storage.files(s3))


@pytest.mark.parametrize("stranger", ["model", "model/notes.txt", "saved/notes.txt"])
def test_nothing_but_a_model_is_replaced(tmp_path, stranger):
    save_model(MODEL, tmp_path / "saved")
    (tmp_path / stranger).parent.mkdir(exist_ok=True)
    (tmp_path / stranger).write_text("mine")
    with pytest.raises(ResultError, match="something other"):
        save_model(MODEL, tmp_path / stranger.split("/")[0])
    assert (tmp_path / stranger).read_text() == "mine"


def test_a_failed_save_leaves_the_old_model(tmp_path, monkeypatch):
    save_model(MODEL, tmp_path / "model")
    monkeypatch.setattr(building, "consolidate", lambda location: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        save_model(dataclasses.replace(MODEL, inertia=1.0), tmp_path / "model")
    assert_same(load_model(tmp_path / "model"), MODEL)
    assert len(list(tmp_path.iterdir())) == 1


def test_an_unknown_format_version_is_refused(tmp_path):
    save_model(MODEL, tmp_path / "model")
    metadata = json.loads((tmp_path / "model/zarr.json").read_text())
    metadata["attributes"]["format_version"] = 99
    (tmp_path / "model/zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(DataError, match="format_version 99"):
        load_model(tmp_path / "model")


def test_a_damaged_or_absent_model_is_refused(tmp_path):
    save_model(MODEL, tmp_path / "model")
    shutil.rmtree(tmp_path / "model/centers/c")
    for name, message in [("model", "lost 1 of its 1 chunks"), ("other", "does not exist"), ("", "neither")]:
        with pytest.raises(DataError, match=message):
            load_model(tmp_path / name)


def test_a_result_in_the_middle_of_publication_is_refused(tmp_path):
    save_model(MODEL, tmp_path / "model.zarr")
    (tmp_path / "work").mkdir()
    with pytest.raises(DataError, match="being published"):
        load_model(tmp_path)
