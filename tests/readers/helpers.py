import pickle
from itertools import pairwise

import numpy as np

from dkmeans import storage
from dkmeans.readers.rows import is_reader, read_rows
from dkmeans.results.labels import LabelWriter


def whole(rows):
    """All the rows. A reader must give the same between its edges, between any others, and after a journey."""
    count = rows.shape[0]
    everything = read_rows(rows, 0, count)
    assert everything.shape == rows.shape and everything.dtype == rows.dtype
    if is_reader(rows):
        travelled = pickle.loads(pickle.dumps(rows))
        for edges in (rows.edges, [0, count // 7, count // 7, count // 2 + 1, count]):
            np.testing.assert_array_equal(
                np.concatenate([travelled.read(*span) for span in pairwise(edges)]), everything
            )
    return everything


def ids_of(source):
    return [value for table in source.records.batches() for value in table.column(0).to_pylist()]


def write_labels(source, folder):
    writer = LabelWriter(source, folder, [0, source.rows])
    writer.write(0, np.arange(source.rows, dtype=np.int32) % 3, np.arange(source.rows) / 2)
    writer.close()
    return [name for name in ("labels.zarr", "labels.csv", "labels.parquet") if storage.exists(f"{folder}/{name}")]
