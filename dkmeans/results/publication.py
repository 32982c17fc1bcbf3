"""The result folder: what in it is ours, and how a new result takes the place of an old one.

work/dkmeans.lock
work/job-KEY/checkpoint/     the journal
work/job-KEY/scratch/        a text table, parsed
work/job-KEY/result/         the result in the making
work/job-KEY/move.json       written once that is whole and synced; from then on, any command finishes the move
"""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import PurePosixPath
from typing import Any

from dkmeans import storage
from dkmeans.errors import ResultError
from dkmeans.jobs.locks import LOCK, Hold, lock
from dkmeans.storage.folders import Folder, LocalFolder, open_folder

FORMAT_VERSION = 1
SUMMARY = "summary.json"
MODEL = "model.zarr"
REPORT = "report.html"
PARTS = (MODEL, "labels.zarr", "labels.csv", "labels.parquet", REPORT)
WORK = "work"
_MOVE = "move.json"
_JOB = re.compile(r"job-[0-9a-f]{32}")
_FILES_A_STEP = 256  # Between confirmations of the lock.


class WorkFolder:
    """One job's own part of `work/`. A run of another job, even one that has lost its lock, never writes here."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.checkpoint, self.scratch, self.result = folder / "checkpoint", folder / "scratch", folder / "result"

    def destroy(self) -> None:
        # In this order, a death on the way leaves nothing that claims what is no longer there.
        self.checkpoint.destroy()
        self.folder.delete([_MOVE])
        self.folder.destroy()


class ResultFolder:
    def __init__(self, location: str) -> None:
        self.folder = open_folder(location)
        self.name = storage.display(location)
        self._work = self.folder / WORK
        self.hold: Hold

    def work_folder(self, key: str) -> WorkFolder:
        return WorkFolder(self._work / f"job-{key}")

    def summary(self) -> dict[str, Any] | None:
        """The summary of the result that stands here, if there is one of ours."""
        try:
            summary = json.loads(self.folder.read(SUMMARY) or b"")
        except ValueError:
            return None
        if not isinstance(summary, dict) or not {"format_version", "cluster_sizes"} <= summary.keys():
            return None
        if summary["format_version"] != FORMAT_VERSION:
            raise ResultError(
                f"{self.name} holds a result with format_version {summary['format_version']!r}; "
                f"this version of dkmeans knows only {FORMAT_VERSION}."
            )
        return summary

    def is_whole(self, summary: dict[str, Any]) -> bool:
        return _tally(_written(self._parts(), summary)) == summary.get("files")

    def has_work(self) -> bool:
        """Whether a run is, or was, at work here. One that died in its very last step leaves `work/` empty."""
        names = self._work.children()
        return any(name == LOCK or _JOB.fullmatch(name) for name in names) if names else WORK in self.folder.children()

    def is_moving(self) -> bool:
        return any(work_folder.folder.read(_MOVE) for work_folder in self._work_folders())

    @contextmanager
    def locked(self, lease: float, tell: Callable[[str], None]) -> Iterator[None]:
        """Be the only run here, after finishing any move that a dead one began."""
        if isinstance(self.folder, LocalFolder):
            for path in (self.folder.path / WORK, self.folder.path, *self.folder.path.parents):
                if path.is_file():
                    raise ResultError(f"The result cannot go in {self.name}, since {path} is a file.")
        with lock(self._work, self.name, lease, tell) as self.hold:
            for work_folder in self._work_folders():
                if move := work_folder.folder.read(_MOVE):
                    tell(f"Finishing the publication that an earlier run began in {self.name}.")
                    self._move(work_folder, **json.loads(move))
            yield

    def check_vacancy(self, overwrite: bool) -> None:
        """Raise unless a new result may go here."""
        summary = self.summary()
        if summary and not overwrite:
            raise ResultError(f"{self.name} holds another job's result; give --overwrite to replace it.")
        ours = {PurePosixPath(shape).parts[0] for shape in summary.get("files", ())} | {SUMMARY} if summary else set()
        others = {name for name in self.folder.children() if not name.startswith(".")} - ours - {WORK, "lost+found"}
        if summary:
            others &= set(PARTS)
        elif not self.has_work() and self._work.children():
            others.add(WORK)
        elif self._work_folders():
            others &= {SUMMARY, *PARTS}  # A scheduler's log, say, may have joined a run that is to be resumed.
        if others:
            raise self._foreign(min(others))

    def clear_work(self, but: WorkFolder | None = None) -> None:
        self.hold.confirm()
        for work_folder in self._work_folders():
            if not but or work_folder.folder.location != but.folder.location:
                work_folder.destroy()

    def publish(self, work_folder: WorkFolder, summary: dict[str, Any]) -> dict[str, Any]:
        """Make the parts in `work_folder.result` the result, and give their summary as written."""
        self.hold.confirm()
        new, present = self._parts(work_folder.result), self._parts()
        old = _written(present, standing := self.summary())
        if not standing and SUMMARY in self.folder.children():
            raise self._foreign(SUMMARY)
        if clashes := (set(present) - old) & {*new, *(str(up) for name in new for up in PurePosixPath(name).parents)}:
            raise self._foreign(min(clashes))

        text = json.dumps({"format_version": FORMAT_VERSION, **summary, "files": _tally(new)})
        summary = dict(json.loads(text, parse_constant=lambda name: None))  # JSON has no NaN or infinity.
        work_folder.result.write(SUMMARY, json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
        work_folder.result.sync()
        stale = sorted(old - set(new))
        self.hold.confirm()
        work_folder.folder.write(_MOVE, json.dumps({"new": new, "stale": stale}))
        try:
            self._move(work_folder, new, stale)
        except KeyboardInterrupt:  # Asked to stop, we still leave a summary standing.
            self._move(work_folder, new, stale)
            raise
        return summary

    def _move(self, work_folder: WorkFolder, new: list[str], stale: list[str]) -> None:
        """Each step can be repeated. Only names found by listing are touched, whatever `move.json` says."""
        staged, present = set(work_folder.result.files()), set(self._parts())
        if SUMMARY in staged and set(new) <= staged | present:
            self.hold.confirm()
            self.folder.delete([SUMMARY])
            for names in self._steps(present.intersection(stale)):
                self.folder.delete(names)
            for names in self._steps(set(self._parts(work_folder.result)).intersection(new)):
                self.folder.take(work_folder.result, names)
            self.hold.confirm()
            self.folder.take(work_folder.result, [SUMMARY])
        work_folder.destroy()

    def _steps(self, names: set[str]) -> Iterator[list[str]]:
        ordered = sorted(names)
        for start in range(0, len(ordered), _FILES_A_STEP):
            self.hold.confirm()
            yield ordered[start : start + _FILES_A_STEP]

    def _parts(self, folder: Folder | None = None) -> list[str]:
        folder = folder or self.folder
        return [name for part in folder.children() if part in PARTS for name in folder.files(part)]

    def _work_folders(self) -> list[WorkFolder]:
        return [WorkFolder(self._work / name) for name in self._work.children() if _JOB.fullmatch(name)]

    def _foreign(self, name: str) -> ResultError:
        return ResultError(f"{self.name} holds {name}, which dkmeans did not write; move it, or use another folder.")


def _shape(name: str) -> str:
    """A file's name with its chunk numbers masked, so that a summary can list a million files in a line."""
    return re.sub(r"(?<=/)\d+(?=/|$)", "#", name)


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(map(_shape, names)).items()))


def _written(names: Iterable[str], summary: dict[str, Any] | None) -> set[str]:
    """Those of the files that belong to the result with this summary."""
    shapes = summary.get("files", {}) if summary else {}
    return {name for name in names if _shape(name) in shapes}
