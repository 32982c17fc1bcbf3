"""Publication: putting a finished draft in the place of an old result or store, so that no reader sees a mixture."""

import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain
from pathlib import PurePosixPath
from typing import Any

from dkmeans import storage
from dkmeans.errors import ResultError
from dkmeans.storage.folders import Folder, open_folder

FORMAT_VERSION = 1
SUMMARY = "summary.json"
MODEL = "model.zarr"
REPORT = "report.html"
PARTS = (MODEL, "labels.zarr", "labels.csv", "labels.parquet", REPORT)
WORK = "work"
_FILES_A_BATCH = 256  # The most that a run can touch after losing its lock; each confirmation costs a request.


def put_in_place(
    draft: Folder,
    target: Folder,
    marker: str,
    new: Collection[str],
    stale: Collection[str] = (),
    *,
    stale_folders: Iterable[str] = (),
    placeholder: str | None = None,
    confirm: Callable[[], None] | None = None,
) -> None:
    """Delete what is stale in `target`, and move the files `new` there from `draft`. Every step can be repeated.

    `marker` is the file by which readers know that the rest is whole, so the old one goes first and the new one comes
    last. A `placeholder` stands in for it meanwhile. `confirm` raises if the right to write here has been lost.
    """

    def batches(names: Collection[str]) -> Iterator[list[str]]:
        ordered, size = sorted(names), _FILES_A_BATCH if confirm else len(names) + 1
        for start in range(0, len(ordered), size):
            if confirm:
                confirm()
            yield ordered[start : start + size]

    if placeholder:
        target.write(marker, placeholder)
    for names in chain(batches([] if placeholder else [marker]), batches(stale)):
        target.delete(names)
    for name in stale_folders:
        storage.remove((target / name).location)
    for names in chain(batches(new), batches([marker])):
        target.take(draft, names)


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

    def prepare(self, draft: Folder, summary: dict[str, Any]) -> tuple[dict[str, Any], dict[str, list[str]]]:
        """Complete a draft with its summary, and sync it. Gives the summary as written, and the arguments of `move`."""
        new, present = _part_files(draft), _part_files(self.folder)
        old = _listed_by(standing := self.summary(), present)
        if not standing and SUMMARY in self.folder.children():
            raise self._foreign(SUMMARY)
        if clashes := (set(present) - old) & {*new, *(str(up) for name in new for up in PurePosixPath(name).parents)}:
            raise self._foreign(min(clashes))

        text = json.dumps({"format_version": FORMAT_VERSION, **summary, "files": _count_patterns(new)})
        summary = dict(json.loads(text, parse_constant=lambda name: None))  # JSON has no NaN or infinity.
        draft.write(SUMMARY, json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
        draft.sync()
        return summary, {"new": new, "stale": sorted(old - set(new))}

    def move(self, draft: Folder, confirm: Callable[[], None], new: list[str], stale: list[str]) -> None:
        """Make a prepared draft the result. The lists may come from a file, so only parts that exist are touched."""
        drafted, present = set(_part_files(draft)), set(_part_files(self.folder))
        if SUMMARY in draft.children() and set(new) <= drafted | present:
            put_in_place(draft, self.folder, SUMMARY, drafted & set(new), present & set(stale), confirm=confirm)

    def _foreign(self, name: str) -> ResultError:
        return ResultError(f"{self.name} holds {name}, which dkmeans did not write; move it, or use another folder.")


def _part_files(folder: Folder) -> list[str]:
    return [name for part in folder.children() if part in PARTS for name in folder.files(part)]


def _pattern(name: str) -> str:
    """A file's name with its chunk numbers masked, so that a summary can list a million files in a line."""
    return re.sub(r"(?<=/)\d+(?=/|$)", "#", name)


def _count_patterns(names: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(map(_pattern, names)).items()))


def _listed_by(summary: dict[str, Any] | None, names: Iterable[str]) -> set[str]:
    """Those of the files that belong to the result with this summary."""
    patterns = summary.get("files", {}) if summary else {}
    return {name for name in names if _pattern(name) in patterns}
