"""The command line in real processes, forked from a server that has done the imports, and ways to disturb them."""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import zarr

from dkmeans import storage

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    [
        *("pytest", "filelock", "s3fs", "pyarrow.csv", "scipy.optimize", "distributed", "dkmeans.cli"),
        *("dkmeans.jobs.running", "dkmeans.jobs.clustering", "dkmeans.scoring.sweep", "dkmeans.reports.page"),
    ]
)
PATIENCE = 180


def _main(arguments, environment, folder, logs, hooks):
    from dkmeans.cli import main

    multiprocessing.set_start_method(None, force=True)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    for descriptor, log in enumerate(logs, 1):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv = ["dkmeans", *arguments]
    for hook in hooks:
        hook()
    main()


class Run:
    """`dkmeans ARGUMENTS`, started. Each of `hooks` is called in its process first."""

    def __init__(self, *arguments, hooks=(), cwd=None, env=None, terminal=None):
        self._logs = tempfile.TemporaryDirectory()
        self._out, self._err = Path(self._logs.name, "out"), Path(self._logs.name, "err")
        self._out.touch()
        self._err.touch()
        environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
        logs = self._out, terminal or self._err
        details = [str(argument) for argument in arguments], environment, cwd or Path.cwd(), logs, hooks
        self.process = FORKS.Process(target=_main, args=details)
        self.process.start()

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def send(self, number):
        os.kill(self.process.pid, number)

    def wait(self):
        self.process.join(PATIENCE)
        self.process.kill()
        return self.process.exitcode

    def expect(self, code, *words):
        """Wait for the exit code. A failure must end in one line that has all the `words`."""
        assert self.wait() == code, f"exit {self.process.exitcode}\n{self.err}"
        assert "Traceback" not in self.err, self.err
        said = self.err.splitlines()[-1] if code > 0 else self.err
        assert all(word in said for word in words), self.err
        return self


def dkmeans(*arguments, **details):
    return Run(*arguments, **details).expect(0)


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def on_progress(action):
    """Call `action` with each event that the display is given."""
    from dkmeans.cli.progress import Log

    shown = Log.observe

    def observe(self, progress):
        shown(self, progress)
        action(progress)

    Log.observe = observe


class At:
    """A hook that acts once, on the first event of a stage that `is_time` accepts."""

    def __init__(self, stage, action, is_time=None):
        self.stage, self.action, self.is_time = stage, action, is_time

    def __call__(self):
        on_progress(self._observe)

    def _observe(self, progress):
        if progress.stage == self.stage and (not self.is_time or self.is_time(progress)):
            self.stage = None
            self.action()


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class Gate:
    """Holds a run at a stage while the test does something to it."""

    def __init__(self, folder, stage, is_time=None):
        self._reached, self._opened = Path(folder, f"{stage}.reached"), Path(folder, f"{stage}.opened")
        self.hook = At(stage, self._hold, is_time)

    def _hold(self):
        self._reached.touch()
        wait_until(self._opened.exists)

    def await_run(self, run):
        wait_until(lambda: self._reached.exists() or not run.process.is_alive())
        assert self._reached.exists(), run.err

    def open(self):
        self._opened.touch()


def summary_of(result):
    filesystem, path = storage.filesystem(result)
    return json.loads(filesystem.cat_file(f"{path}/summary.json"))


def array_of(result, name):
    store = "model.zarr" if name == "centers" else "labels.zarr"
    return np.asarray(zarr.open_array(storage.store(f"{result}/{store}"), path=name, mode="r")[...])


def label_table_of(result):
    filesystem, path = storage.filesystem(result)
    return pq.read_table(f"{path}/labels.parquet", filesystem=filesystem)


def names_in(result):
    filesystem, path = storage.filesystem(result)
    return {name.rpartition("/")[2] for name in filesystem.ls(path, detail=False)} if filesystem.exists(path) else set()


def contents_of(result):
    """All of a result that must not depend on how its run went."""
    filesystem, path = storage.filesystem(result)
    names = names_in(result) - {"work"}
    # Sums of errors, unlike centres, differ in their last bits between one cut into blocks and another.
    summary = json.loads(json.dumps(summary_of(result)), parse_float=lambda text: f"{float(text):.8g}")
    return {
        "names": names,
        "summary": {key: value for key, value in summary.items() if key not in ("seconds", "reads", "files")},
        "table": "labels.csv" in names and filesystem.cat_file(f"{path}/labels.csv"),
        "report": "report.html" in names and filesystem.cat_file(f"{path}/report.html").strip().endswith(b"</html>"),
        "centers": array_of(result, "centers").tobytes(),
        "labels": array_of(result, "labels").tobytes() if "labels.zarr" in names else label_table_of(result),
        "distances": "labels.zarr" in names and array_of(result, "distances").tobytes(),
    }
