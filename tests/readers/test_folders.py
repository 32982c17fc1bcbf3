"""Every file of a folder is read or named, and every label says which row it is for."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers import finding
from dkmeans.results.importing import import_store
from tests.readers.helpers import whole, write_labels

FRAME = pd.DataFrame({"a": [0.5, 2.5, 1.5], "b": [4.5, 1.5, 7.5]})
PARQUET, CSV = FRAME.to_parquet(), FRAME.to_csv(index=False).encode()
_array = io.BytesIO()
np.save(_array, FRAME.to_numpy())
NPY = _array.getvalue()
FORMS = {"parquet": PARQUET, "csv": CSV, "npy": NPY}


def save(folder, files):
    for name, content in files.items():
        with storage.open_file(storage.join(folder, name), "wb") as file:
            file.write(content)
    return folder


@pytest.mark.parametrize(
    ("read", "noted", "warned"),
    [
        ({"0.parquet": PARQUET, "000001_0": PARQUET, "2.parquet.gzip": PARQUET}, {"_SUCCESS": b"{}"}, {}),
        ({"000000_0": PARQUET, "000001_0": PARQUET}, {"README": b"Hello", "000002_0": b""}, {"notes": b"Hello"}),
        ({"1.parquet": PARQUET}, {"0.parquet": b"", ".1.parquet.crc": b"x"}, {"_2.parquet": PARQUET}),
        ({"1.parquet": PARQUET}, {}, {"1.parquet.bak": PARQUET, "1.csv": CSV, "fields.csv": b"field,unit\na,m\n"}),
        ({"_day=1/0.parquet": PARQUET}, {}, {"_temporary/0.parquet": PARQUET, "more.json": b"{}"}),
        ({"1.csv": CSV, "2": CSV, "3.txt": CSV, "4.csv.gz": gzip.compress(CSV)}, {"0.csv": b""}, {"log.txt": b"ok"}),
        ({"part-0": CSV, "part-1": CSV}, {"~$part-0": b"x"}, {"about.txt": b"Hello"}),
        ({"0.npy": NPY, "1": NPY}, {"README.txt": b"Hello"}, {"ids.txt": b"1\n2\n3\n"}),
    ],
)
def test_each_file_is_read_or_named(tmp_path, read, noted, warned):
    source = dkmeans.open(save(tmp_path, read | noted | warned))
    np.testing.assert_array_equal(whole(source.data), np.tile(FRAME, (len(read), 1)))
    assert all(repr(name) in " ".join(source.notes) for name in noted)
    assert all(repr(name) in " ".join(source.warnings) for name in warned) and len(source.warnings) == bool(warned)
    assert source.fingerprint() == finding.fingerprint(tmp_path)
    for name, content in (warned | noted | read).items():
        before = finding.fingerprint(tmp_path)
        (tmp_path / name).write_bytes(content)
        storage.filesystem(tmp_path)[0].touch(str(tmp_path / name), truncate=False)
        assert (finding.fingerprint(tmp_path) != before) == (name in read)


@pytest.mark.parametrize(
    "files",
    [
        {"1.parquet": PARQUET, "2.csv": CSV},
        {"1.parquet": PARQUET, "2.csv.gz": gzip.compress(b"1,2\n")},
        {"1.csv": CSV, "2": PARQUET},
        {"1": PARQUET, "2": NPY},
        {"1.npy": NPY, "2.txt": b"1 2\n"},
    ],
)
def test_parts_of_two_formats_are_refused_by_name(tmp_path, files):
    with pytest.raises(DataError, match="mixes .* '{}' and '{}'".format(*files)):
        dkmeans.open(save(tmp_path, files))


LOGS = {
    "Delta": "_delta_log/00000000000000000000.json",
    "Iceberg": "metadata/00002-6f1c2d3e-aaaa.metadata.json",
    "Hudi": ".hoodie/hoodie.properties",
}
PARTS = {"lake/t/data/day=1/0.parquet": PARQUET, "lake/t/data/day=1/1.parquet": PARQUET}


@pytest.mark.parametrize("kind", LOGS)
def test_a_lake_table_is_refused_however_it_is_reached(tmp_path, kind):
    save(tmp_path, {**PARTS, f"lake/t/{LOGS[kind]}": b"{}"})
    files = [tmp_path / name for name in PARTS]
    ways = ("lake", "lake/t", "lake/t/data/day=1", "lake/t/data/*/*.parquet", "lake/*/data", "**/0.parquet")
    for given in (*(tmp_path / way for way in ways), files):
        with pytest.raises(DataError, match=f"lake/t is an? {kind} table"):
            dkmeans.open(given)
    assert dkmeans.open(files[0]).rows == 3


def test_a_lake_table_on_s3_is_refused_and_its_neighbour_is_not(s3):
    save(s3, {**PARTS, f"lake/t/{LOGS['Iceberg']}": b"{}", "lake/u/0.parquet": PARQUET})
    save(s3, {"lake/metadata/train.metadata.json": b"{}"})
    with pytest.raises(DataError, match="Iceberg"):
        dkmeans.open(f"{s3}/lake/t/data/day=1")
    assert dkmeans.open(f"{s3}/lake/u").rows == 3


def test_a_document_is_refused_for_what_it_is(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "photo", "pdf")
    for given in (tmp_path / "photo", tmp_path):
        with pytest.raises(DataError, match="photo is a document"):
            dkmeans.open(given)


def test_unknown_bytes_are_not_taken_for_text(tmp_path):
    np.random.default_rng(0).random(500).tofile(tmp_path / "vectors.bin")
    with pytest.raises(DataError, match="is a binary file"):
        dkmeans.open(tmp_path / "vectors.bin")


@pytest.mark.parametrize("first", ["BMI", "ORCID", "RIFF", "ID3", "GIF8"])
def test_text_that_begins_like_a_binary_file_is_text(tmp_path, first):
    assert dkmeans.open(save(tmp_path, {"t.csv": f"{first},b\n0.5,1.5\n".encode()})).rows == 1


def labels_of(source, folder):
    name = write_labels(source, folder)[1]
    return (pd.read_csv if name.endswith("csv") else pd.read_parquet)(folder / name)


@pytest.mark.parametrize("is_imported", [False, True])
@pytest.mark.parametrize(("kind", "content"), FORMS.items(), ids=FORMS)
def test_labels_with_no_id_say_which_file_and_row(tmp_path, kind, content, is_imported):
    names = [f"day=9/city=S%C3%A3o/0.{kind}", f"day=10/city=__HIVE_DEFAULT_PARTITION__/0.{kind}"]
    folder = save(tmp_path / "run=1", dict.fromkeys(names, content))
    for number, given in enumerate([folder, folder / f"*/*/*.{kind}", [folder / name for name in names]]):
        source = import_store(given, tmp_path / f"{number}.zarr") if is_imported else dkmeans.open(given)
        labels = labels_of(source, tmp_path / str(number))
        assert list(labels) == ["cluster", "distance", "day", "city", "file", "row"] and source.features == 2
        assert labels["file"].tolist() == np.repeat(names, 3).tolist() and labels["row"].tolist() == [0, 1, 2] * 2
        assert labels["day"].tolist() == [9] * 3 + [10] * 3
        assert labels["city"].fillna("").tolist() == ["São"] * 3 + [""] * 3


@pytest.mark.parametrize(("kind", "content"), [("parquet", PARQUET), ("csv", CSV)], ids=["parquet", "csv"])
def test_labels_of_one_file_have_just_the_row(tmp_path, kind, content):
    labels = labels_of(dkmeans.open(save(tmp_path, {f"t.{kind}": content}) / f"t.{kind}"), tmp_path)
    assert list(labels) == ["cluster", "distance", "row"] and labels["row"].tolist() == [0, 1, 2]


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_a_partition_key_is_a_feature_only_when_named(tmp_path, is_stored, kind):
    frames = {f"row={row}/0.{kind}": FRAME.assign(row=row) if is_stored else FRAME for row in (1, 20)}
    as_bytes = pd.DataFrame.to_parquet if kind == "parquet" else lambda frame: frame.to_csv(index=False).encode()
    folder = save(tmp_path / "in", {name: as_bytes(frame) for name, frame in frames.items()})
    source = dkmeans.open(folder)
    labels = labels_of(source, tmp_path)
    assert source.feature_names == ("a", "b")
    assert labels["input_row"].tolist() == [1] * 3 + [20] * 3 and labels["row"].tolist() == [0, 1, 2] * 2
    source = dkmeans.open(folder, columns="row,a")
    np.testing.assert_array_equal(whole(source.data), np.c_[[1] * 3 + [20] * 3, np.tile(FRAME["a"], 2)])
    model = dkmeans.KMeans(2, random_state=0).fit(source)
    np.testing.assert_array_equal(model.predict(folder / "row=20"), np.asarray(model.labels_)[3:])
    assert dkmeans.open(folder, truth="row").truth_names == ["1", "20"]
    assert whole(dkmeans.open(folder, columns="row").data).ravel().tolist() == [1] * 3 + [20] * 3
