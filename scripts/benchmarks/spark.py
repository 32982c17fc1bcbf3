"""A default fit of 4M x 32 in Parquet as a whole process, beside Spark MLlib on the same cores."""

import sys
from functools import partial

import numpy as np

from benchmarks.harness import DKMEANS, Table, change, ratio, run_command, seconds, show
from benchmarks.harness.judging import inertia
from benchmarks.harness.stores import read_centres
from benchmarks.harness.workloads import Workload, cached, mixture

PARQUET = Workload("parquet", 32, partial(mixture, 4_000_000, 32, 32))
FILES = 8
"""Spark gives a file's row group to one task, so there are several for each core."""
SPARK = """
import os, sys, time, numpy
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
from pyspark.ml.clustering import KMeans
from pyspark.ml.functions import array_to_vector
from pyspark.sql import SparkSession

table, k, output, scratch = sys.argv[1:]
settings = {
    "spark.master": "local[*]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.memory": "8g",  # Enough to cache the rows.
    "spark.ui.enabled": "false",
    "spark.local.dir": scratch,
}
with SparkSession.builder.config(map=settings).getOrCreate() as spark:
    began = time.perf_counter()
    rows = spark.read.parquet(table).select(array_to_vector("embedding").alias("features"))
    numpy.save(output, KMeans(k=int(k), seed=0).fit(rows).clusterCenters())
    print(time.perf_counter() - began)
"""


def write_table(path, table):
    """The rows as one list column."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    table.mkdir()
    for number, rows in enumerate(np.array_split(np.load(path, mmap_mode="r"), FILES)):
        column = pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])
        pq.write_table(pa.table({"embedding": column}), table / f"part-{number}.parquet")


def time_spark(path, table, k):
    output = table.with_name("centres.npy")
    ran = run_command([sys.executable, "-c", SPARK, table, k, output, table.with_name("spark")])
    found = inertia(np.load(path, mmap_mode="r"), np.load(output))
    return {"seconds": ran["seconds"], "fit": float(ran["out"].split()[-1]), "inertia": found}


def time_dkmeans(path, table, k):
    folders = [table.with_name(f"result-{attempt}") for attempt in range(3)]  # The first run may compile.
    runs = [run_command([DKMEANS, "fit", table, "-k", k, "-o", folder, "--no-report"]) for folder in folders]
    found = inertia(np.load(path, mmap_mode="r"), read_centres(folders[-1]))
    return {"seconds": min(one["seconds"] for one in runs), "inertia": found}


def run(bench):
    if not bench.wants(PARQUET.name):
        return
    path, k = cached(bench, PARQUET), PARQUET.k
    with bench.scratch() as folder:
        table = folder / "rows"
        bench.prepare(write_table, path, table)
        ours = bench.ours(time_dkmeans, path, table, k)
        peer = bench.peer("spark/parquet", time_spark, path, table, k)
    columns = ("input", "dkmeans", "Spark MLlib", "of which reading and fitting", "ratio", "inertia against it")
    figures = (seconds(ours), seconds(peer), show(peer["fit"], "{:.3g} s"), ratio(peer, ours), change(ours, peer))
    Table(f"A whole default fit, K={k}", *columns).row(PARQUET.name, *figures)
