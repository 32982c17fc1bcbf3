"""The life of a job: lock the folder, resume, cluster, publish."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dkmeans import storage
from dkmeans.engine import cluster
from dkmeans.engine.context import Context, Progress
from dkmeans.errors import DataError, OptionError
from dkmeans.jobs.checkpoint import Checkpoint
from dkmeans.jobs.inputs import InputChangedError, Inputs
from dkmeans.jobs.job import Job
from dkmeans.jobs.listener import Listener
from dkmeans.jobs.locks import LOCK
from dkmeans.readers.source import Source
from dkmeans.results.publication import WORK, ResultFolder, WorkFolder
from dkmeans.storage.folders import LocalFolder


@dataclass(frozen=True)
class Outcome:
    summary: dict[str, Any]
    location: str
    """The result folder, as messages name it."""


def run(job: Job, listener: Listener) -> Outcome:
    """Bring the job's result about, from wherever an earlier run of it got to."""
    began = time.monotonic()
    inputs, result = Inputs(job, listener), ResultFolder(job.output)
    # Where nobody is at work, a finished job or a refusal needs no lock, and so writes nothing.
    if not result.has_work() and (summary := _finished(inputs, result, job, listener)):
        return Outcome(summary, result.name)
    with result.locked(job.lease, listener.note):
        if summary := _finished(inputs, result, job, listener):
            result.clear_work()
            return Outcome(summary, result.name)
        inputs.follow(result)
        work_folder = result.work_folder(inputs.key)
        with _tidied(work_folder, inputs, result):
            summary = _build(job, inputs, result, work_folder, listener)
            inputs.check_unchanged()
        listener.observe(Progress("publish"))
        summary |= {"seconds": round(time.monotonic() - began, 3), "job": inputs.key}
        return Outcome(result.publish(work_folder, summary), result.name)


def plan(job: Job, listener: Listener) -> dict[str, Any]:
    """What `run` would do. Nothing is written to the result folder."""
    from dkmeans.jobs.clustering import Clustering

    inputs, result = Inputs(job, listener), ResultFolder(job.output)
    state = "resume" if result.work_folder(inputs.key).checkpoint.children() else "start"
    if result.is_moving():
        state = "finish an earlier publication first"
    elif _finished(inputs, result, job, listener):
        state = "do nothing"
    else:
        inputs.follow(result)
    with TemporaryDirectory(prefix="dkmeans-") as scratch, _connected(job, inputs):
        source = _open(inputs, scratch, listener)
        return Clustering(job, inputs, source, _context(job)).plan() | {"output": result.name, "would": state}


def _finished(inputs: Inputs, result: ResultFolder, job: Job, listener: Listener) -> dict[str, Any] | None:
    """The summary, if this very job's whole result stands. Otherwise the folder must be free for a new one."""
    summary = result.summary()
    is_same_job = bool(summary and summary.get("job") == inputs.key)
    if summary and is_same_job and result.is_whole(summary):
        listener.note(f"{result.name} already holds this job's result.")
        return summary
    result.check_vacancy(job.overwrite or is_same_job)
    return None


def _build(
    job: Job, inputs: Inputs, result: ResultFolder, work_folder: WorkFolder, listener: Listener
) -> dict[str, Any]:
    def observe(progress: Progress) -> None:
        result.hold.check()
        listener.observe(progress)

    def before_flush() -> None:
        result.hold.check()
        work_folder.result.sync()  # The journal says which labels are written.

    is_local = isinstance(result.folder, LocalFolder)
    with ExitStack() as stack:
        stack.enter_context(_connected(job, inputs, *([f"{result.folder.location}/{WORK}/{LOCK}"] if is_local else [])))
        work_folder.scratch.destroy()
        scratch = work_folder.scratch.location
        if not is_local and not job.scheduler:
            scratch = stack.enter_context(TemporaryDirectory(prefix="dkmeans-"))
        source = _open(inputs, scratch, listener)
        from dkmeans.jobs.clustering import Clustering

        journal = stack.enter_context(Checkpoint(work_folder.checkpoint, before_flush, job.checkpoint_every))
        if journal.resumed:
            listener.note("Resuming from the checkpoint of an earlier run.")
        context = replace(_context(job), observe=observe, journal=journal)
        return Clustering(job, inputs, source, context).write(
            work_folder.result, lambda: result.clear_work(but=work_folder)
        )


@contextmanager
def _tidied(work_folder: WorkFolder, inputs: Inputs, result: ResultFolder) -> Iterator[None]:
    """After a failure, keep the work only if running again can use it."""
    try:
        try:
            yield
        except (ValueError, LookupError, FileNotFoundError):
            inputs.check_unchanged()  # The likelier cause, where it holds.
            raise
    except (DataError, OptionError, InputChangedError) as error:
        if isinstance(error, InputChangedError) or not work_folder.checkpoint.children():
            with suppress(OSError):
                result.hold.confirm()
                work_folder.destroy()
        raise


@contextmanager
def _connected(job: Job, inputs: Inputs, *shared: str) -> Iterator[None]:
    with cluster.connect(job.workers, job.scheduler, job.threads, job.cluster_timeout) as client:
        if client and job.scheduler:
            local = [path for path in map(storage.resolve, inputs.data) if Path(path).exists()]
            cluster.check_workers(client, [*local, *shared])
        yield
        if client and job.scheduler:
            cluster.check_workers(client)  # One may have joined since the last look.


def _open(inputs: Inputs, scratch: str, listener: Listener) -> Source:
    listener.observe(Progress("open"))
    source = inputs.open(scratch)
    listener.note(f"{source.name}: {source.rows:,} rows, {source.features:,} feature{'s' * (source.features != 1)}.")
    for note in source.notes:
        listener.note(note)
    return source


def _context(job: Job) -> Context:
    return Context(job.threads, job.memory, "additions" if job.scheduler else "processes")
