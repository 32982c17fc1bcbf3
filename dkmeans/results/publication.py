"""Publication: putting a finished draft in the place of an old result, so that no reader sees a mixture.

On an object store a run can be frozen at any point, lose its lease, and wake after other results were published. So
each request of a move is one that does nothing by then. It either copies from the run's own draft, which the next run
has deleted, or deletes an object on condition that it holds bytes that no later result can hold: the old summary, or
this move's tombstone. A stale file might come again with the same bytes, so the tombstone is first copied over it.
"""

import json
import re
import uuid
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from dkmeans import storage
from dkmeans.errors import ResultError
from dkmeans.storage.folders import Folder, RemoteFolder, open_folder
from dkmeans.storage.result_names import LABEL_TABLE, PARTS, SUMMARY

FORMAT_VERSION = 1
_TOMBSTONE = "tombstone"
_GUARD = f"{LABEL_TABLE}/being-published.parquet"
"""Holds the tombstone while several files of that folder change. Readers try it first, and fail on it."""


class Move(NamedTuple):
    """What makes a draft the result."""

    new: list[str]
    stale: list[str]
    tombstone: str

    @classmethod
    def begin(cls, draft: Folder, new: list[str], stale: list[str]) -> "Move":
        tombstone = f"dkmeans is publishing here. If this stays, run its command again. ({uuid.uuid4().hex})\n"
        draft.write(_TOMBSTONE, tombstone)
        return cls(new, stale, tombstone)


class ResultFolder:
    """The folder of a job's result. Its summary lists the files that are ours; all others are the user's."""

    def __init__(self, location: str) -> None:
        self.folder = open_folder(location)
        self.name = storage.display(location)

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
        return _count_patterns(_listed_by(summary, _part_files(self.folder))) == summary.get("files")

    def prepare(self, draft: Folder, summary: dict[str, Any], kept: Collection[str]) -> tuple[dict[str, Any], Move]:
        """Complete a draft with its summary, and sync it. `kept` are the files of the old result that stay.

        Gives the summary as written. Its `seconds`, to the nanosecond, make its bytes unlike any other's.
        """
        new, present = _part_files(draft), _part_files(self.folder)
        old = _listed_by(standing := self.summary(), present)
        if not standing and SUMMARY in self.folder.children():
            raise self._foreign(SUMMARY)
        foreign = set(present) - old
        if clashes := (foreign & _with_folders(new)) | (_with_folders(foreign) & set(new)):
            raise self._foreign(min(clashes))

        text = json.dumps({"format_version": FORMAT_VERSION, **summary, "files": _count_patterns([*new, *kept])})
        summary = dict(json.loads(text, parse_constant=lambda name: None))  # JSON has no NaN or infinity.
        move = Move.begin(draft, new, sorted(old - {*new, *kept}))
        draft.write(SUMMARY, json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
        draft.sync()
        return summary, move

    def move(self, draft: Folder, move: Move, confirm: Callable[[], None]) -> None:
        """Make a prepared draft the result. Every step can be repeated. `confirm` raises if the lock has been lost.

        Readers know by the summary that the rest is whole, so the old one goes first and the new one comes last.
        The lists may come from a file, so only parts that exist are touched.
        """
        incoming, standing = draft.read(SUMMARY), self.folder.read(SUMMARY)
        drafted, present = set(_part_files(draft)), set(_part_files(self.folder))
        confirm()  # Last, so that nothing read above is a later run's.
        if incoming in (None, standing) or not set(move.new) <= drafted | present:
            return
        if standing:
            self.folder.delete_if([SUMMARY], standing)
        self._remove_stale(draft, move, present & set(move.stale))
        new = sorted(drafted & set(move.new))
        self.folder.take(draft, list(filter(_is_in_label_table, new)))
        self.folder.delete_if([_GUARD], move.tombstone.encode())
        self.folder.take(draft, [name for name in new if not _is_in_label_table(name)])
        self.folder.take(draft, [SUMMARY])

    def _remove_stale(self, draft: Folder, move: Move, stale: set[str]) -> None:
        changes = sum(map(_is_in_label_table, move.new + move.stale))
        guard = [_GUARD] if changes > 1 and _TOMBSTONE in draft.children() else []
        if isinstance(self.folder, RemoteFolder):
            with suppress(FileNotFoundError):  # The tombstone goes only once all its copies are made.
                self.folder.take(draft, guard, _TOMBSTONE)
                self.folder.take(draft, sorted(stale), _TOMBSTONE)
            draft.delete([_TOMBSTONE])
            self.folder.delete_if(stale, move.tombstone.encode())
        else:
            self.folder.delete(stale & {LABEL_TABLE})  # A file is in the way of the folder.
            self.folder.take(draft, guard, _TOMBSTONE)
            self.folder.delete(stale - {LABEL_TABLE})

    def _foreign(self, name: str) -> ResultError:
        return ResultError(f"{self.name} holds {name}, which dkmeans did not write; move it, or use another folder.")


def _part_files(folder: Folder) -> list[str]:
    return [name for part in folder.children() if part in PARTS for name in folder.files(part)]


def _is_in_label_table(name: str) -> bool:
    return name.startswith(f"{LABEL_TABLE}/")


def _with_folders(names: Collection[str]) -> set[str]:
    return {*names, *(str(folder) for name in names for folder in PurePosixPath(name).parents)}


def _pattern(name: str) -> str:
    """A file's name with its chunk or part number masked, so that a summary can list a million files in a line."""
    return re.sub(r"(?<=/)\d+(?=/|$)|(?<=/part-)\d+-[0-9a-f]{12}(?=\.parquet$)", "#", name)


def _count_patterns(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(map(_pattern, names)).items()))


def _listed_by(summary: dict[str, Any] | None, names: Iterable[str]) -> set[str]:
    """Those of the files that belong to the result with this summary."""
    patterns = summary.get("files", {}) if summary else {}
    return {name for name in names if _pattern(name) in patterns}
