"""A place for rows that are parsed or rearranged once, and then read many times."""

import os
import shutil
import tempfile
import uuid
import weakref
from dataclasses import dataclass
from pathlib import Path

from dkmeans.io import storage


@dataclass
class Scratch:
    """A folder under `parent`, made on first use. A local one goes when nothing refers to this any more."""

    parent: "storage.PathLike | None" = None

    def __post_init__(self) -> None:
        parent = tempfile.gettempdir() if self.parent is None else self.parent
        self.folder = storage.join(storage.resolve(parent), f"dkmeans-{uuid.uuid4().hex}")
        if not storage.is_url(self.folder):
            weakref.finalize(self, _discard, self.folder, os.getpid())

    def new(self, suffix: str) -> str:
        if not storage.is_url(self.folder):
            storage.retry(
                lambda: Path(self.folder).mkdir(
                    mode=0o700 if self.parent is None else 0o777, parents=True, exist_ok=True
                ),
                self.folder,
            )
        return storage.join(self.folder, uuid.uuid4().hex[:12] + suffix)


def _discard(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
