"""SIGKILL at seeded moments of a job, and the checks that nothing was lost. The `kills` benchmark runs this too."""

import sys
import threading
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import zarr

from dkmeans import storage
from dkmeans.jobs.locks import LOCK
from dkmeans.jobs.work import OutputFolder
from tests.jobs.processes import Run, contents_of, die, dkmeans, label_table_of, names_in, on_progress

JOBS = ("fit", "table", "sweep", "predict", "update")


def make_rows(rows, seed=0, features=4, groups=6):
    """Groups that overlap, so that a fit takes several iterations."""
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(0).uniform(-4, 4, (groups, features))
    return (centres[random.integers(groups, size=rows)] + random.normal(size=(rows, features))).astype("f4")


def write_store(path, rows, chunk=20_000):
    zarr.create_array(storage.store(path, writable=True), data=rows, chunks=(chunk, rows.shape[1]), overwrite=True)
    return path


def write_table(path, rows):
    header = ",".join(["id", *(f"x{column}" for column in range(rows.shape[1]))])
    formats = ["c%05d", *["%.5f"] * rows.shape[1]]
    np.savetxt(path, np.column_stack([np.arange(len(rows)), rows]), formats, ",", header=header, comments="")
    return path


def _on_steps(action):
    """Call `action(stage)` before each change to a file or object, and at each event of progress."""
    import s3fs

    stage = "start"

    def observe(progress):
        nonlocal stage
        if progress.stage != "compile":
            action(stage := progress.stage)

    def audit(event, details):
        if event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir") or (event == "open" and details[1] == "w"):
            action(stage)

    call = s3fs.S3FileSystem._call_s3

    def call_s3(self, method, *args, **kwargs):
        if method.startswith(("put", "copy", "delete")) and threading.current_thread().name != "lease":
            action(stage)
        return call(self, method, *args, **kwargs)

    on_progress(observe)
    sys.addaudithook(audit)
    s3fs.S3FileSystem._call_s3 = call_s3


def _count_steps(path):
    log = path.open("a", buffering=1)
    _on_steps(lambda stage: log.write(stage + "\n"))


def _kill_at(stage, step, delay):
    seen = Counter()

    def count(current):
        seen[current] += 1
        if current == stage and seen[current] == step + 1:
            threading.Timer(delay, die).start() if delay else die()

    _on_steps(count)


def _copy(origin, target):
    filesystem, source = storage.filesystem(origin)
    storage.remove(target)
    for name in filesystem.find(source):
        if not name.endswith(LOCK):
            filesystem.pipe_file(storage.filesystem(target)[1] + name.removeprefix(source), filesystem.cat_file(name))


class Trial:
    """One job that replaces an older result in `results`, a folder or a bucket. Its inputs go in `folder`."""

    def __init__(self, job, folder, results):
        folder, self._updates = Path(folder), job == "update"
        self.result, self._old, self._spare = (f"{results}/{name}" for name in ("result", "old", "spare"))
        command = self._prepare_update(folder) if self._updates else [*self._prepare(job, folder), "--overwrite"]
        self.arguments = [*command, "-o", self.result, "--lease", 1]
        _copy(self._old, self.result)
        self.before = contents_of(self.result)
        dkmeans(*self.arguments, "--checkpoint-every", 0, hooks=[partial(_count_steps, folder / "steps")])
        self.after = contents_of(self.result)
        assert self.before["labels"] != self.after["labels"]
        self.steps = Counter((folder / "steps").read_text().split())

    def _prepare_update(self, folder):
        """A night on which one file stays, one changes, one goes and two come."""
        (days := folder / "days").mkdir()
        for number in (1, 2, 3):
            write_table(days / f"{number}.csv", make_rows(3000, number))
        dkmeans("fit", days, "-k", 6, "-o", folder / "model", "--no-report")
        command = ["predict", folder / "model", days, "--update", "--no-report"]
        dkmeans(*command, "-o", self._old)
        (days / "1.csv").unlink()
        for number in (3, 4, 5):
            write_table(days / f"{number}.csv", make_rows(2000, 10 + number))
        return command

    def _prepare(self, job, folder):
        table = job == "table"
        write, suffix, rows = (write_table, "csv", 20_000) if table else (write_store, "zarr", 300_000)
        then = write(folder / f"then.{suffix}", make_rows(rows // 3, seed=1))
        now = write(folder / f"now.{suffix}", make_rows(rows // 10 if job == "sweep" else rows, seed=2))
        dkmeans("fit", then, "-k", 6, "-o", self._old, *([] if job == "sweep" else ["--no-report"]))
        return {
            "fit": ["fit", now, "-k", 8, "--no-report"],
            "table": ["fit", now, "-k", 5, "--scale", "standard", "--previous", self.result, "--no-report"],
            "sweep": ["sweep", now, "-k", "4:7"],
            "predict": ["predict", self._old, now],
        }[job]

    def kill_and_rerun(self, stage, seed):
        """What stood after the kill: "old", "new" or "moving"; None if the run ended before its moment came."""
        random = np.random.default_rng(seed)
        moment = int(random.integers(self.steps[stage])), float(random.choice([0, random.uniform(0, 0.003)]))
        _copy(self._old, self.result)
        run = Run(*self.arguments, "--checkpoint-every", 0, hooks=[partial(_kill_at, stage, *moment)])
        if run.wait() == 0:
            return None
        run.expect(-9)
        if self._updates:
            with suppress(pa.ArrowInvalid):  # A reader that ignores the summary may fail, but sees no half night.
                assert label_table_of(self.result) in (self.before["labels"], self.after["labels"]), (stage, seed)
        if "summary.json" in names_in(self.result):
            standing = contents_of(self.result)
            assert standing in (self.before, self.after), (stage, seed)
            state = "old" if standing == self.before else "new"
        else:
            # On a copy, so that the re-run meets the move unfinished too.
            _copy(self.result, self._spare)
            with OutputFolder(self._spare).locked(1, lambda note: None):
                assert contents_of(self._spare) == self.after, (stage, seed)
            state = "moving"
        dkmeans(*self.arguments, "--threads", int(random.integers(1, 3)))
        assert contents_of(self.result) == self.after, (stage, seed)
        assert "work" not in names_in(self.result), (stage, seed)
        return state
