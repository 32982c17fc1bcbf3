"""Scratch space on disk, for rows that are parsed or rearranged once and then read many times."""

import os
import shutil
import tempfile
import uuid
import weakref
from pathlib import Path

from dkmeans import storage


class ScratchFolder:
    """A folder under `parent`, made on first use. A local one goes when nothing refers to this any more."""

    def __init__(self, parent: "storage.PathLike | None" = None) -> None:
        self._mode = 0o700 if parent is None else 0o777  # Other users share the temporary folder.
        parent = tempfile.gettempdir() if parent is None else parent
        self.folder = storage.join(storage.resolve(parent), f"dkmeans-{uuid.uuid4().hex}")
        if not storage.is_url(self.folder):
            weakref.finalize(self, _discard, self.folder, os.getpid())

    def create(self) -> None:
        if not storage.is_url(self.folder):
            storage.retry(lambda: Path(self.folder).mkdir(self._mode, parents=True, exist_ok=True), self.folder)

    def new(self, suffix: str) -> str:
        self.create()
        return storage.join(self.folder, uuid.uuid4().hex[:12] + suffix)

    def has_room(self, size: int) -> bool:
        """Whether so many bytes fit on a local disk, with half as much again to spare for the results."""
        if storage.is_url(self.folder):
            return False
        return shutil.disk_usage(next(p for p in Path(self.folder).parents if p.exists())).free > 1.5 * size


def _discard(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
