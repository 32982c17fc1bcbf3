"""A result folder while jobs are at work in it.

work/dkmeans.lock
work/job-KEY/checkpoint/     the journal
work/job-KEY/scratch/        a text table, parsed
work/job-KEY/result/         the draft of the result
work/job-KEY/move.json       written once that is whole and synced; from then on, any command finishes the move
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dkmeans.errors import ResultError
from dkmeans.jobs.locks import LOCK, DiskLock, Lease
from dkmeans.results.publication import PARTS, SUMMARY, WORK, ResultFolder
from dkmeans.storage.folders import Folder, RemoteFolder

_MOVE = "move.json"
_JOB = re.compile(r"job-[0-9a-f]{32}")


class WorkFolder:
    """One job's own part of `work/`. A run of another job, even one that has lost its lock, never writes here."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.checkpoint, self.scratch, self.draft = folder / "checkpoint", folder / "scratch", folder / "result"

    def destroy(self) -> None:
        # In this order, a death on the way leaves nothing that claims what is no longer there.
        self.checkpoint.destroy()
        self.folder.delete([_MOVE])
        self.folder.destroy()


class OutputFolder(ResultFolder):
    """A result folder with its lock and work folders. Whatever writes must run within `locked`."""

    lock: DiskLock | Lease

    def work_folder(self, key: str) -> WorkFolder:
        return WorkFolder(self.folder / WORK / f"job-{key}")

    def has_work(self) -> bool:
        """Whether a run is, or was, at work here. One that died in its very last step leaves `work/` empty."""
        names = (self.folder / WORK).children()
        return any(name == LOCK or _JOB.fullmatch(name) for name in names) if names else WORK in self.folder.children()

    def is_moving(self) -> bool:
        return any(work.folder.read(_MOVE) for work in self._work_folders())

    @contextmanager
    def locked(self, lease: float, tell: Callable[[str], None]) -> Iterator[None]:
        """Be the only run here, after finishing any move that a dead one began."""
        top = self.folder / WORK
        self.lock = Lease(top, self.name, lease, tell) if isinstance(top, RemoteFolder) else DiskLock(top, self.name)
        with self.lock.held():
            for work in self._work_folders():
                if files := work.folder.read(_MOVE):
                    tell(f"Finishing the publication that an earlier run began in {self.name}.")
                    self._finish_move(work, json.loads(files))
            yield

    def check_vacancy(self, overwrite: bool) -> None:
        """Raise unless a new result may go here."""
        summary = self.summary()
        if summary and not overwrite:
            raise ResultError(f"{self.name} holds another job's result; give --overwrite to replace it.")
        others = {name for name in self.folder.children() if not name.startswith(".")} - {WORK, "lost+found"}
        if summary:
            others = (others & set(PARTS)) - {pattern.partition("/")[0] for pattern in summary.get("files", ())}
        elif not self.has_work() and (self.folder / WORK).children():
            others.add(WORK)
        elif self._work_folders():
            others &= {SUMMARY, *PARTS}  # A scheduler's log, say, may have joined a run that is to be resumed.
        if others:
            raise self._foreign(min(others))

    def clear_work(self, but: WorkFolder | None = None) -> None:
        self.lock.confirm()
        for work in self._work_folders():
            if not but or work.folder.location != but.folder.location:
                work.destroy()

    def publish(self, work: WorkFolder, summary: dict[str, Any]) -> dict[str, Any]:
        """Make the draft the result, and give its summary as written."""
        self.lock.confirm()
        summary, files = self.prepare(work.draft, summary)
        self.lock.confirm()
        work.folder.write(_MOVE, json.dumps(files))
        try:
            self._finish_move(work, files)
        except KeyboardInterrupt:  # Asked to stop, we still leave a summary standing.
            self._finish_move(work, files)
            raise
        return summary

    def _finish_move(self, work: WorkFolder, files: dict[str, list[str]]) -> None:
        self.move(work.draft, self.lock.confirm, **files)
        work.destroy()

    def _work_folders(self) -> list[WorkFolder]:
        top = self.folder / WORK
        return [WorkFolder(top / name) for name in top.children() if _JOB.fullmatch(name)]
