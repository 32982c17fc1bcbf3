"""`import` and the labels' table keep within `--memory`, however long the ids and the chunks are."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import zarr

import dkmeans
from tests.memory import assert_within_cap
from tests.readers.helpers import ids_of

ROWS = 70_000


@pytest.fixture(scope="module", params=["csv", "parquet"])
def long_ids(request, tmp_path_factory):
    """The first ids are short, so that they are no guide to the rest."""
    numbers = pa.array(np.arange(ROWS)).cast(pa.string())
    ids = pa.concat_arrays([pc.utf8_lpad(numbers[:20_000], 6, "/"), pc.utf8_lpad(numbers[20_000:], 3000, "/")])
    path = tmp_path_factory.mktemp("ids") / f"t.{request.param}"
    write = pyarrow.csv.write_csv if request.param == "csv" else pq.write_table
    write(pa.table({"id": ids, "x": np.arange(ROWS) % 3 + 0.5}), path)
    return path, ids


def test_long_ids_come_back_within_the_cap(tmp_path, long_ids):
    path, ids = long_ids
    run = assert_within_cap(tmp_path, 500, "fit", path, "-k", 3, "-o", "r", "--no-report", may_refuse=False)
    read = pyarrow.csv.read_csv if path.suffix == ".csv" else pq.read_table
    assert read(run.folder / f"r/labels{path.suffix}")["id"].equals(pa.chunked_array([ids]))


def test_long_ids_are_imported_within_the_cap(tmp_path, long_ids):
    path, ids = long_ids
    store = assert_within_cap(tmp_path, 400, "import", path, "-o", "t.zarr", may_refuse=False).folder / "t.zarr"
    assert ids_of(dkmeans.open(store)) == ids.to_pylist()
    assert_within_cap(tmp_path, 450, "fit", store, "-k", 3, "-o", "r", "--no-report", may_refuse=False)


def test_huge_chunks_are_imported_one_at_a_time_or_refused(tmp_path):
    array = zarr.create_array(tmp_path / "in.zarr", shape=(3 << 20, 32), chunks=(1 << 20, 32), dtype="f4")
    for chunk in range(3):  # 134 MB each.
        array.blocks[chunk] = chunk + 1
    run = assert_within_cap(tmp_path, 350, "import", tmp_path / "in.zarr", "-o", "t.zarr")
    assert zarr.open_array(run.folder / "t.zarr/data")[:: 1 << 20, 31].tolist() == [1, 2, 3]
