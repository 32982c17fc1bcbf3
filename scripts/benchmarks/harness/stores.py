"""Zarr stores and clusters for the suites that leave memory."""

import json
from contextlib import contextmanager

CHUNK_ROWS = 250_000


def write_store(source, store):
    """A .npy file as a zstd store."""
    import numpy as np
    import zarr

    rows = np.load(source, mmap_mode="r")
    zarr.create_array(store, data=rows, chunks=(CHUNK_ROWS, rows.shape[1]), compressors=zarr.codecs.ZstdCodec())


def read_summary(result):
    return json.loads((result / "summary.json").read_text())


def read_centres(result):
    import zarr

    return zarr.open_array(result / "model.zarr" / "centers", mode="r")[:]


@contextmanager
def two_workers():
    """A client of two single-threaded worker processes on loopback."""
    from distributed import Client, LocalCluster

    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **places) as cluster, Client(cluster) as client:
        yield client
