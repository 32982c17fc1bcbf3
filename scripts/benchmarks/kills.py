"""SIGKILL at 200 seeded moments of a job, each followed by a re-run; and what checkpoints cost."""

import inspect
import itertools
import statistics
import sys
import time
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import DKMEANS, Table, run_command

KILLS = {
    ("fit", "disk"): 55,
    ("table", "disk"): 45,
    ("sweep", "disk"): 30,
    ("predict", "disk"): 22,
    ("fit", "s3"): 12,
    ("table", "s3"): 12,
    ("sweep", "s3"): 12,
    ("predict", "s3"): 12,
}
STATES = ("old", "moving", "new")
LIMIT = 3600


@contextmanager
def place_for_results(storage, folder):
    """The folder, or a bucket on the S3 server that the tests use."""
    import pytest

    from tests import s3

    if storage == "disk":
        yield folder
        return
    server, bucket = (contextmanager(inspect.unwrap(fixture)) for fixture in (s3.s3_endpoint, s3.s3))
    with server() as endpoint, pytest.MonkeyPatch.context() as patch, bucket(endpoint, patch) as url:
        yield url


def kill_many(job, storage, count, folder):
    """Any difference from the undisturbed run raises. The stages take turns; publication has three a round."""
    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.jobs.killing import Trial

    states, stages = Counter(), Counter()
    with place_for_results(storage, folder) as results:
        trial = Trial(job, folder, results)
        for seed, stage in enumerate(itertools.cycle(["publish", *trial.steps, "publish"])):
            if state := trial.kill_and_rerun(stage, seed):
                states[state] += 1
                stages[stage] += 1
            if states.total() == count:
                return {**states, "stages": ", ".join(f"{name} {kills}" for name, kills in stages.items())}


def time_checkpoints(store):
    """A fit in this process, with the time inside its flushes added up."""
    from dkmeans.cli.progress import Silent
    from dkmeans.jobs.checkpoint import Checkpoint
    from dkmeans.jobs.running import run as run_job
    from dkmeans.options.job import Job
    from dkmeans.storage.folders import open_folder

    flush, flushes, result = Checkpoint.flush, [], str(store.with_name("result"))

    def timed_flush(self):
        began = time.perf_counter()
        flush(self)
        flushes.append(time.perf_counter() - began)

    def fit(every):
        open_folder(result).destroy()
        job = Job("fit", input=str(store), output=result, k=(256,), report=False, checkpoint_every=every)
        return run_job(job, Silent()).summary["seconds"]

    Checkpoint.flush = timed_flush
    never = 86400
    fit(never)
    with_them, without = zip(*((fit(None), fit(never)) for _ in range(3)), strict=True)
    shares = {"flushes": len(flushes) / 3, "share": sum(flushes) / sum(with_them)}
    return shares | {"seconds": statistics.median(with_them), "without": statistics.median(without)}


def run(bench):
    if bench.peers_only:
        return
    columns = ("old result stood", "move unfinished", "new result stood", "kills by stage")
    table = Table("Kills after which the re-run gave the undisturbed result", "job", "result on", *columns)
    for (job, storage), count in KILLS.items():
        if bench.wants(f"{job}-{storage}"):
            with bench.scratch() as folder:
                found = bench.ours(kill_many, job, storage, count, folder, limit=LIMIT)
            table.row(job, storage, *(found.get(state, 0) for state in STATES), found.get("stages", "failed"))
    if bench.wants("cost"):
        table = Table("A fit of 8M x 32, K=256", "with checkpoints", "without", "flushes", "time in flushes")
        with bench.scratch() as folder:
            shape = ["--rows", 8_000_000, "--features", 32, "--clusters", 100]
            bench.ours(run_command, [DKMEANS, "generate", "-o", folder / "rows.zarr", *shape])
            cost = bench.ours(time_checkpoints, folder / "rows.zarr")
        if "share" in cost:
            times = (f"{cost[name]:.2f} s" for name in ("seconds", "without"))
            table.row(*times, f"{cost['flushes']:.0f}", f"{cost['share']:.2%}")
