"""The life of a job: lock the folder, resume, cluster, publish."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple

from dkmeans import storage
from dkmeans.engine import cluster
from dkmeans.engine.context import Context, Listener, Progress
from dkmeans.errors import DataError, DriftError, OptionError, ResultError, RetryableError
from dkmeans.jobs.checkpoint import Checkpoint
from dkmeans.jobs.inputs import InputChangedError, Inputs
from dkmeans.jobs.locks import LOCK
from dkmeans.jobs.outcome import check_drift, with_nothing_labelled
from dkmeans.jobs.work import OutputFolder, WorkFolder
from dkmeans.options.job import Job
from dkmeans.storage.folders import LocalFolder
from dkmeans.storage.result_names import WORK

if TYPE_CHECKING:
    from dkmeans.jobs.updating import Update


class JobResult(NamedTuple):
    summary: dict[str, Any]  # Or, from a dry run, the plan.
    location: str  # The result folder, as messages name it.


def run(job: Job, listener: Listener) -> JobResult:
    attempt = _Attempt(job, listener)
    return JobResult(attempt.plan() if job.dry_run else attempt.run(), attempt.output.name)


class _Attempt:
    def __init__(self, job: Job, listener: Listener) -> None:
        self._began, self._job, self._listener = time.perf_counter(), job, listener
        self._inputs, self.output = Inputs(job, listener), OutputFolder(job.output)
        self._context = Context(job.threads, job.memory, "additions" if job.scheduler else "processes")

    def run(self) -> dict[str, Any]:
        """Bring the result about, from wherever an earlier run of the job got to, and give its summary."""
        # Where nobody is at work, a finished job or a refusal needs no lock, and so writes nothing.
        if not self.output.has_work() and (summary := self._finished_summary()):
            return summary
        with self.output.locked(self._job.lease, self._listener.note) as has_just_published:
            if summary := self._finished_summary(has_just_published):
                self.output.clear_work()
                return summary
            self._inputs.follow(self.output)
            update = self._update()
            work = self.output.begin_work(self._work_key(update))
            with self._discarding_useless_work(work):
                summary = self._write_draft(work, update)
                self._inputs.check_unchanged()
            self._listener.observe(Progress("publish"))
            summary |= {"seconds": round(time.perf_counter() - self._began, 9), "job": self._inputs.key}
            return self.output.publish(work, summary, update.kept_parts if update else ())

    def plan(self) -> dict[str, Any]:
        """What `run` would do. Nothing is written to the result folder."""
        from dkmeans.jobs.clustering import Clustering

        update = self._update()
        state = "resume" if self.output.earlier_work(self._work_key(update)) else "start"
        if self.output.is_moving():
            state = "finish an earlier publication first"
        elif self._finished_summary():
            state = "do nothing"
        else:
            self._inputs.follow(self.output)
        with TemporaryDirectory(prefix="dkmeans-") as scratch, self._connected():
            plan = {"command": self._job.command, "input": storage.display(self._job.input), "rows": 0}
            if source := (update or self._inputs).open(scratch):
                plan = Clustering(self._job, self._inputs, source, self._context).plan()
        files = {"files": len(update.to_label)} if update else {}
        return plan | files | {"output": self.output.name, "would": state}

    def _update(self) -> Update | None:
        if not self._job.update:
            return None
        from dkmeans.jobs.updating import Update

        return Update(self._job, self._inputs, self.output)

    def _work_key(self, update: Update | None) -> str:
        return json.dumps([self._inputs.work_key, update and update.to_label])

    def _finished_summary(self, has_just_published: bool = False) -> dict[str, Any] | None:
        """The summary, if this very job's whole result stands. Otherwise the folder must be free for a new one.

        The key cannot see every change to the input, so `--overwrite` trusts only a result that this run published,
        or one that cannot be made again because it has replaced what it followed on from.
        """
        summary = self.output.summary()
        is_same_job = self._inputs.is_job_of(summary)
        may_stand = is_same_job and (has_just_published or not self._job.overwrite or self._inputs.follows_itself)
        is_unjudged = summary and self._job.max_drift and "fit_ratio" not in summary  # As version 0.1 left it.
        if summary and may_stand and not is_unjudged and self.output.is_whole(summary):
            self._listener.note(f"{self.output.name} already holds this job's result.")
            if self._job.update and not has_just_published:
                return with_nothing_labelled(summary)
            check_drift(self._job, summary.get("fit_ratio"), summary["warnings"])
            return summary
        if self._job.update and summary and "files_kept" not in summary and not self._job.overwrite:
            raise ResultError(f"{self.output.name} was not made by --update; give --overwrite once, to replace it.")
        self.output.check_vacancy(self._job.overwrite or self._job.update or is_same_job)
        return None

    def _write_draft(self, work: WorkFolder, update: Update | None) -> dict[str, Any]:
        def observe(progress: Progress) -> None:
            self.output.lock.check()
            self._listener.observe(progress)

        def before_flush() -> None:
            self.output.lock.check()
            work.draft.sync()  # The journal says which labels are written.

        job, folder = self._job, self.output.folder
        is_local = isinstance(folder, LocalFolder)
        with ExitStack() as stack:
            stack.enter_context(self._connected(*([f"{folder.location}/{WORK}/{LOCK}"] if is_local else [])))
            work.scratch.destroy()
            scratch = work.scratch.location
            if not is_local and not job.scheduler:
                scratch = stack.enter_context(TemporaryDirectory(prefix="dkmeans-"))
            source = (update or self._inputs).open(scratch)
            from dkmeans.jobs.clustering import Clustering, write_model  # Slow, so bad input is refused first.

            if not source:
                assert update and self._inputs.model
                self.output.clear_work(but=work)
                write_model(self._inputs.model, work.draft)
                return update.finish(work.draft, None)
            context = replace(self._context, observe=observe, scratch=work.folder.location if is_local else None)
            warnings: Sequence[str] = ()
            if update and (arrivals := update.open_arrivals(scratch)):
                warnings = Clustering(job, self._inputs, arrivals, context).drift_warnings()
            journal = stack.enter_context(Checkpoint(work.checkpoint, before_flush, job.checkpoint_every))
            if journal.resumed:
                self._listener.note("Resuming from the checkpoint of an earlier run.")
            clustering = Clustering(job, self._inputs, source, replace(context, journal=journal), update)
            summary = clustering.write(work.draft, lambda: self.output.clear_work(but=work))
        summary["warnings"] += (f"Of the new files alone: {warning}" for warning in warnings)
        return update.finish(work.draft, summary) if update else summary

    @contextmanager
    def _discarding_useless_work(self, work: WorkFolder) -> Iterator[None]:
        """After a failure, keep the work only if running again can use it."""
        try:
            try:
                yield
            except (ValueError, LookupError, FileNotFoundError):
                self._inputs.check_unchanged()  # The likelier cause, where it holds.
                raise
        except (DataError, OptionError, RetryableError, DriftError) as error:
            is_stale = isinstance(error, InputChangedError | DriftError)
            # A store that has just failed is not asked again.
            can_look = not isinstance(error, RetryableError) or isinstance(work.folder, LocalFolder)
            if is_stale or (can_look and not work.checkpoint.children()):
                with suppress(OSError):
                    self.output.lock.confirm()
                    work.destroy()
            raise

    @contextmanager
    def _connected(self, *shared: str) -> Iterator[None]:
        """Within the job's cluster, if it has one. Its workers must see the input and the paths `shared`."""
        job = self._job
        if job.workers:
            import_module("dkmeans.jobs.clustering")  # Now, while the fork server is busy with its own imports.
        with cluster.connect(job.workers, job.scheduler, job.threads, job.cluster_timeout) as client:
            if client and job.scheduler:
                local = [path for path in map(storage.resolve, self._inputs.data) if Path(path).exists()]
                cluster.check_workers(client, [*local, *shared])
            yield
            if client and job.scheduler:
                cluster.check_workers(client)  # One may have joined since the last look.
