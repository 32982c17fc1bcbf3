"""Tables: a CSV to labels beside pandas, large CSV and Parquet under 1 GB, import, and the decoding of Zarr."""

import shutil
import sys
from functools import partial

from benchmarks.harness import DKMEANS, Table, best_time, megabytes, ratio, run_command, seconds, show, times
from benchmarks.harness.stores import read_summary
from benchmarks.harness.workloads import mixture

LIMIT = 1800
SCRIPT = """
import sys, pandas, sklearn.cluster
table = pandas.read_csv(sys.argv[1])
model = sklearn.cluster.KMeans(32, random_state=0).fit(table)
pandas.DataFrame({"cluster": model.labels_}).to_csv(sys.argv[1] + ".labels", index=False)
"""


def write_csv(path, rows, has_id):
    import numpy as np
    import pyarrow as pa
    import pyarrow.csv

    columns = {f"x{index}": column for index, column in enumerate(mixture(rows, 16, 32).T.copy())}
    pyarrow.csv.write_csv(pa.table(({"id": np.arange(rows)} if has_id else {}) | columns), path)


def write_embeddings(folder, files, rows):
    """Each file is one row group, as pyarrow writes by default."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet as pq

    folder.mkdir()
    base, random = mixture(rows, 384, 256), np.random.default_rng(0)
    for index in range(files):
        vectors = (base + 0.1 * random.standard_normal(base.shape, np.float32)).astype(np.float16)
        lists = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), 384).cast(pa.list_(pa.float16()))
        table = pa.table({"id": np.arange(rows) + index * rows, "embedding": lists})
        pq.write_table(table, folder / f"part-{index}.parquet")


INPUTS = {
    "5M.csv": partial(write_csv, rows=5_000_000, has_id=False),
    "2GB.csv": partial(write_csv, rows=11_500_000, has_id=True),
    "4GB.parquet": partial(write_embeddings, files=22, rows=250_000),
}


def cached(bench, name):
    path = bench.cache / name
    if not path.exists():
        bench.prepare(INPUTS[name], draft := bench.cache / f"draft-{name}")
        draft.rename(path)
    return path


def size_of(path):
    return megabytes(sum(file.stat().st_size for file in ([path] if path.is_file() else path.iterdir())))


def time_fit(path, result, *options):
    ran = run_command([DKMEANS, "fit", path, "-o", result, "--no-report", *options])
    return ran | {"reads": read_summary(result)["reads"]}


def time_reader(path):
    """pyarrow on all cores. It holds a whole CSV, or a whole Parquet file for each core, in memory."""
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    def read():
        if path.is_file():
            return pyarrow.csv.read_csv(path).num_rows
        with ThreadPoolExecutor(pa.cpu_count()) as pool:
            return sum(pool.map(lambda file: pq.read_table(file).num_rows, path.iterdir()))

    return {"seconds": best_time(read, 2, 60)[0]}


def time_import(path, store):
    from dkmeans.results.importing import import_store

    taken = []
    for _ in range(2):
        taken.append(best_time(lambda: import_store(path, store), 1)[0])
        shutil.rmtree(store)
    return {"seconds": min(taken)}


def time_decoding(store, codec, chunk_rows):
    """Bytes a second of processor time, in reads of 32 MiB."""
    import time

    import zarr

    import dkmeans

    rows, step = mixture(1 << 21, 32, 32), 1 << 18
    packing = zarr.codecs.ZstdCodec() if codec == "zstd" else zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
    array = zarr.create_array(store, data=rows, chunks=(chunk_rows, 32), compressors=packing, overwrite=True)

    def rate(read):
        began = time.process_time()
        for start in range(0, len(rows), step):
            read(start, start + step)
        return rows.nbytes / (time.process_time() - began)

    readers = {"ours": dkmeans.open(store).data.read, "theirs": lambda start, stop: array[start:stop]}
    return {name: max(rate(read) for _ in range(3)) for name, read in readers.items()}


def run(bench):
    if bench.wants("labels"):
        path = cached(bench, "5M.csv")
        with bench.scratch() as folder:
            ours = bench.ours(time_fit, path, folder / "result", "-k", 32)
        script = bench.peer("tables/labels/script", run_command, [sys.executable, "-c", SCRIPT, path])
        path.with_name(path.name + ".labels").unlink(missing_ok=True)
        table = Table("From a CSV to labels, K=32", "input", "dkmeans", "pandas and scikit-learn", "ratio")
        table.row(f"5,000,000 x 16, {size_of(path)}", seconds(ours), seconds(script), ratio(script, ours))

    fits = Table("Fits under `--memory 1GB`", "input", "size", "options", "peak memory", "time", "reads")
    imports = Table("Import", "input", "import", "pyarrow alone", "import over pyarrow")
    large = {"csv": ("2GB.csv", "-k 32"), "parquet": ("4GB.parquet", "-k 256 --metric cosine --max-iter 10")}
    for kind, (name, options) in large.items():
        if bench.wants(f"fit-{kind}"):
            path = cached(bench, name)
            with bench.scratch() as folder:
                ours = bench.ours(time_fit, path, folder / "result", "--memory", "1GB", *options.split(), limit=LIMIT)
            costs = megabytes(ours["peak"]), seconds(ours), show(ours["reads"], "{:.2f}")
            fits.row(name, size_of(path), f"`{options}`", *costs)
    for kind, (name, _) in large.items():
        if bench.wants(f"import-{kind}"):
            path = cached(bench, name)
            reader = bench.peer(f"tables/import-{kind}/pyarrow", time_reader, path)
            with bench.scratch() as folder:
                ours = bench.ours(time_import, path, folder / "store.zarr")
            imports.row(name, seconds(ours), seconds(reader), ratio(ours, reader))

    decoding = Table("Decoding Zarr, for each core", "codec", "chunk", "dkmeans", "zarr-python", "ratio")
    for codec in ("zstd", "blosc-lz4") if bench.wants("decode") else ():
        for chunk_rows in (1 << 13, 1 << 18):
            with bench.scratch() as folder:
                rates = bench.ours(time_decoding, folder / "store.zarr", codec, chunk_rows)
            speeds = (show(rates[name] / 1e9, "{:.2f} GB/s") for name in ("ours", "theirs"))
            decoding.row(codec, f"{chunk_rows >> 13} MiB", *speeds, times(rates["ours"] / rates["theirs"]))
