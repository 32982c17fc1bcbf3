"""A result folder while jobs are at work in it.

work/dkmeans.lock
work/job-ID/key             the key of the job, while the rest is fit to resume from
work/job-ID/checkpoint/     the journal
work/job-ID/scratch/        a text table, parsed
work/job-ID/result/         the draft of the result
work/job-ID/move.json       written once that is whole and synced; from then on, any command finishes the move

A run that has lost its lease may go on for a while without knowing. It can harm nothing, since no ID is used twice,
and since it touches others' folders only if it listed them before it last confirmed its lease.
"""

import json
import re
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dkmeans.errors import ResultError
from dkmeans.jobs.locks import LOCK, DiskLock, Lease
from dkmeans.results.publication import Move, ResultFolder
from dkmeans.storage.folders import Folder, RemoteFolder
from dkmeans.storage.result_names import PARTS, SUMMARY, WORK

_KEY, _MOVE = "key", "move.json"
_JOB = re.compile(r"job-[0-9a-f]{32}")


class WorkFolder:
    """One run's own part of `work/`."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.checkpoint, self.scratch, self.draft = folder / "checkpoint", folder / "scratch", folder / "result"

    def copy_from(self, earlier: "WorkFolder") -> None:
        """Take over its checkpoint and draft; or nothing, if its own run is still changing them."""
        entries = earlier.checkpoint.files()  # First, so that they claim nothing that the draft's listing lacks.
        with suppress(FileNotFoundError):
            self.draft.take(earlier.draft, earlier.draft.files())
            self.checkpoint.take(earlier.checkpoint, entries)
            if earlier.folder.read(_KEY):
                return
        self.destroy()

    def destroy(self) -> None:
        # In this order, a death on the way leaves nothing that claims what is no longer there.
        self.folder.delete([_KEY])
        self.draft.delete([SUMMARY])
        self.folder.destroy()


class OutputFolder(ResultFolder):
    """A result folder with its lock and work folders. Whatever writes must run within `locked`."""

    lock: DiskLock | Lease

    def earlier_work(self, key: str) -> WorkFolder | None:
        """What a run of this job has left to resume from."""
        ours = (work for work in self._work_folders() if work.folder.read(_KEY) == key.encode())
        return next((work for work in ours if work.checkpoint.children()), None)

    def begin_work(self, key: str) -> WorkFolder:
        """A folder for this run, with what an earlier run of the job has left."""
        earlier = self.earlier_work(key)
        if earlier and isinstance(self.lock, DiskLock):  # Then that run is surely dead.
            return earlier
        work = WorkFolder(self.folder / WORK / f"job-{uuid.uuid4().hex}")
        if earlier:
            work.copy_from(earlier)
        work.folder.write(_KEY, key)
        return work

    def has_work(self) -> bool:
        """Whether a run is, or was, at work here. One that died in its very last step leaves `work/` empty."""
        names = (self.folder / WORK).children()
        return any(name == LOCK or _JOB.fullmatch(name) for name in names) if names else WORK in self.folder.children()

    def is_moving(self) -> bool:
        return any(work.folder.read(_MOVE) for work in self._work_folders())

    @contextmanager
    def locked(self, lease: float, tell: Callable[[str], None]) -> Iterator[bool]:
        """Be the only run here, after finishing any move that a dead one began. Gives whether there was one."""
        top = self.folder / WORK
        self.lock = Lease(top, self.name, lease, tell) if isinstance(top, RemoteFolder) else DiskLock(top, self.name)
        with self.lock.held():
            moves = [(work, json.loads(text)) for work in self._work_folders() if (text := work.folder.read(_MOVE))]
            for work, fields in moves:
                tell(f"Finishing the publication that an earlier run began in {self.name}.")
                # Version 0.1 had no tombstones.
                self._finish_move(work, Move(**fields) if "tombstone" in fields else Move.begin(work.draft, **fields))
            yield bool(moves)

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
        listed = self._work_folders()
        self.lock.confirm()
        for work in listed:
            if not but or work.folder.location != but.folder.location:
                work.destroy()

    def publish(self, work: WorkFolder, summary: dict[str, Any], kept: Collection[str] = ()) -> dict[str, Any]:
        """Make the draft the result, along with the files `kept` from the old one. Gives its summary as written."""
        self.lock.confirm()
        if isinstance(self.folder, RemoteFolder):  # A large file's copy needs its source for all but its last request.
            self.folder.abort_uploads(PARTS, self.lock.confirm)
        summary, move = self.prepare(work.draft, summary, kept)
        self.lock.confirm()
        work.folder.write(_MOVE, json.dumps(move._asdict()))
        try:
            self._finish_move(work, move)
        except KeyboardInterrupt:  # Asked to stop, we still leave a summary standing.
            self._finish_move(work, move)
            raise
        return summary

    def _finish_move(self, work: WorkFolder, move: Move) -> None:
        try:
            self.move(work.draft, move, self.lock.confirm)
        except FileNotFoundError:
            self.lock.confirm()  # The likely cause: a later run has finished the move, and deleted the draft.
            raise
        work.destroy()

    def _work_folders(self) -> list[WorkFolder]:
        top = self.folder / WORK
        return [WorkFolder(top / name) for name in top.children() if _JOB.fullmatch(name)]
