"""SIGKILL at 260 seeded moments of a job, each followed by a re-run; and what checkpoints and an update cost."""

import inspect
import itertools
import statistics
import subprocess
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
    ("update", "disk"): 40,
    ("fit", "s3"): 12,
    ("table", "s3"): 12,
    ("sweep", "s3"): 12,
    ("predict", "s3"): 12,
    ("update", "s3"): 20,
}
STATES = ("old", "moving", "new")
LIMIT = 3600
DAYS, DAILY_ROWS = 365, 10_000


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
        # A default fit would end before its first checkpoint.
        slow = {"k": (1024,), "init": "random", "tol": 0, "max_iter": 80}
        job = Job("fit", input=str(store), output=result, report=False, checkpoint_every=every, **slow)
        return run_job(job, Silent()).summary["seconds"]

    Checkpoint.flush = timed_flush
    never = 86400
    fit(never)
    with_them, without = zip(*((fit(None), fit(never)) for _ in range(3)), strict=True)
    shares = {"flushes": len(flushes) / 3, "share": sum(flushes) / sum(with_them)}
    return shares | {"seconds": statistics.median(with_them), "without": statistics.median(without)}


def time_update(storage, folder):
    """The command's time for one daily file alone, and for that file after a year's; the medians of three."""
    import numpy as np
    import pandas as pd

    from dkmeans.storage import filesystem

    def write_day(top, day):
        random = np.random.default_rng(day)
        rows = random.normal(size=(DAILY_ROWS, 8)) + 6 * random.integers(8, size=(DAILY_ROWS, 1))
        frame = pd.DataFrame(rows.astype("f4"), columns=list("abcdefgh")).assign(id=np.arange(DAILY_ROWS))
        place, path = filesystem(location := f"{top}/days/day={day}/0.parquet")
        place.pipe_file(path, frame.to_parquet())
        return location

    def seconds(*arguments):
        began = time.perf_counter()
        subprocess.run([DKMEANS, *map(str, arguments), "--quiet"], check=True)
        return time.perf_counter() - began

    with place_for_results(storage, folder) as top:
        *_, last = (write_day(top, day) for day in range(DAYS))
        seconds("fit", last, "-k", 8, "-o", model := folder / "model", "--no-report")
        update = ["predict", model, f"{top}/days", "-o", f"{top}/labels", "--update"]
        first, pairs = seconds(*update), []
        for day in range(DAYS, DAYS + 3):
            pairs.append((seconds("predict", model, write_day(top, day), "-o", f"{top}/{day}"), seconds(*update)))
        alone, one_more = map(statistics.median, zip(*pairs, strict=True))
        return {"first": first, "alone": alone, "one more": one_more, "none": seconds(*update)}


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
    columns = (f"{DAYS} files", "the next file alone", "that file as an update", "no new file")
    table = Table(f"predict --update on daily files of {DAILY_ROWS:,} x 8", "files on", *columns)
    for storage in ("disk", "s3"):
        if bench.wants(f"year-{storage}"):
            with bench.scratch() as folder:
                times = bench.ours(time_update, storage, folder, limit=LIMIT)
            if "first" in times:
                table.row(storage, *(f"{times[name]:.2f} s" for name in ("first", "alone", "one more", "none")))
    if bench.wants("cost"):
        table = Table("80 iterations on 8M x 32, K=1,024", "with checkpoints", "without", "flushes", "time in flushes")
        with bench.scratch() as folder:
            shape = ["--rows", 8_000_000, "--features", 32, "--clusters", 100]
            bench.ours(run_command, [DKMEANS, "generate", "-o", folder / "rows.zarr", *shape])
            cost = bench.ours(time_checkpoints, folder / "rows.zarr", limit=LIMIT)
        if "share" in cost:
            times = (f"{cost[name]:.2f} s" for name in ("seconds", "without"))
            table.row(*times, f"{cost['flushes']:.0f}", f"{cost['share']:.2%}")
