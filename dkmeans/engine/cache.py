"""What is kept beside a run of blocks between passes."""

import threading
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from dkmeans.blocks.block import Assignment, Block
from dkmeans.model import Labels

_caches: WeakSet["BlockCache"] = WeakSet()
_counting = threading.Lock()


@dataclass
class CacheEntry:
    block: Block | None = None
    assignments: dict[Any, Assignment] = field(default_factory=dict)
    """For each model."""
    labels: dict[Any, tuple[bytes, Labels]] = field(default_factory=dict)
    """Or, where sums are shared, only its labels, after the digest of the centres that gave them."""


class BlockCache:
    """A cache that no result depends on, held as a Dask value so that it lives and dies with its run.

    It is changed in place, under its lock, and whatever it holds is consistent in itself, so a task may run twice.
    It is never copied: pickled, it arrives empty, and a lost or moved cache costs one read.
    """

    def __init__(self, run: str, size: int, most_per_process: int) -> None:
        self.run, self.size, self.most_per_process = run, size, most_per_process
        self.lock = threading.Lock()
        self.entries: dict[int, CacheEntry] = {}
        # A worker that inherits a dead one's caches has no more memory than before.
        with _counting:
            self.is_usable: bool = sum(other.run == run and other.is_usable for other in _caches) < most_per_process
            _caches.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return BlockCache, (self.run, self.size, self.most_per_process)

    def __sizeof__(self) -> int:
        """Dask then counts the memory, and sends tasks to the cache."""
        return self.size if self.is_usable else 0
