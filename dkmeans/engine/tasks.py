"""One task of a pass: visit a run of blocks, and merge the results."""

import contextlib
import ctypes
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from dkmeans.blocks.block import Block
from dkmeans.blocks.dense import as_block
from dkmeans.engine.cache import BlockCache, CacheEntry
from dkmeans.engine.loading import Loader, constant

T = TypeVar("T")
Merge = Callable[[Sequence[T]], T]

# glibc keeps freed memory that lies between living allocations, and over many reads that adds up to more than a budget.
_trim_heap = ctypes.CDLL(None).malloc_trim if platform.libc_ver()[0] == "glibc" else lambda _: None
_BLOCKS_A_TRIM = 8
"""A task has more blocks on a larger store, so one trim at its end is too late. One a block costs page faults."""


class PassResult(NamedTuple):
    value: Any
    unread: tuple[int, ...] = ()
    """The blocks that were needed, but that the pass was not allowed to read."""
    rows_read: int = 0


class Span(NamedTuple):
    """Where a block lies, and how to read it."""

    number: int
    start: int
    size: int
    loaders: Sequence[Loader] | None
    """For the rows, weights and truth; None when this pass may not read the block."""


@dataclass
class BlockHandle:
    """A block that is read only if the pass's function asks for it, and what is cached beside it."""

    start: int
    size: int
    loaders: Sequence[Loader] | None
    cached: CacheEntry
    can_keep: bool
    """Whether `cached` outlasts the pass."""
    keeps_rows: bool
    of_task: dict[Any, Any]
    """Shared by the blocks of one task."""
    was_read: bool = False
    was_refused: bool = False

    def load(self) -> Block | None:
        """None when it would take a read that this pass may not make; the caller of the pass then learns of that."""
        block = self.cached.block
        if block is None and self.loaders is not None:
            values, weights, truth = (load() if load else None for load in self.loaders)
            block, self.was_read = as_block(values, weights, truth, self.start), True
            self.cached.block = block if self.keeps_rows else None
        self.was_refused = block is None
        return block


class PassTask(NamedTuple):
    """What every task of a pass does."""

    visit: Callable[[BlockHandle], Any]
    merge: Merge[Any]
    keeps_rows: bool = False
    trims_heap: bool = False
    turns: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
    """Held while the task runs, where fewer may run at once than there are threads."""

    def run(self, spans: Sequence[Span], cache: BlockCache | None, *computed: Any) -> PassResult:
        """Visit consecutive blocks. Arrays that the graph has `computed` stand in for a single block's loaders."""
        result, can_keep = None, cache is not None and cache.is_usable
        entries = cache.entries if cache and can_keep else {}
        of_task: dict[Any, Any] = {}
        with self.turns, cache.lock if cache else contextlib.nullcontext():
            for done, (number, start, size, loaders) in enumerate(spans, 1):
                if computed and loaders:
                    pairs = zip(loaders, computed, strict=True)
                    loaders = [own if array is None else constant(array) for own, array in pairs]
                # Out of the cache while in use: whatever a failure leaves half done is dropped.
                cached = entries.pop(number, None) or CacheEntry()
                handle = BlockHandle(start, size, loaders, cached, can_keep, can_keep and self.keeps_rows, of_task)
                value = self.visit(handle)
                visited = PassResult(value, (number,) * handle.was_refused, size * (handle.was_read or bool(computed)))
                if can_keep:
                    entries[number] = cached
                result = merge_results(self.merge, result, visited) if result else visited
                if self.trims_heap and result.rows_read and (done % _BLOCKS_A_TRIM == 0 or done == len(spans)):
                    _trim_heap(0)
        assert result
        return result


def merge_results(merge: Merge[Any], *results: PassResult) -> PassResult:
    if len(results) == 1:
        return results[0]
    values, unread, rows_read = zip(*results, strict=True)
    return PassResult(merge(values), sum(unread, ()), sum(rows_read))
