"""One task of a pass: visit a run of blocks, and merge what comes of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from dkmeans.engine import heap
from dkmeans.engine.cache import BlockCache
from dkmeans.engine.loading import Slot, given

T = TypeVar("T")
Merge = Callable[[Sequence[T]], T]


class PassResult(NamedTuple):
    value: Any
    missed: tuple[int, ...] = ()
    """The blocks that wanted a read which they were not offered."""
    rows_read: int = 0


class Span(NamedTuple):
    number: int
    start: int
    size: int
    loaders: Any
    """None for a block that may not be read."""


class PassTask(NamedTuple):
    """What every task of a pass does."""

    visit: Callable[[Slot], Any]
    merge: Merge[Any]
    keeps_rows: bool = False
    is_tight: bool = False

    def join(self, *outcomes: PassResult) -> PassResult:
        if len(outcomes) == 1:
            return outcomes[0]
        missed = tuple(block for outcome in outcomes for block in outcome.missed)
        return PassResult(
            self.merge([outcome.value for outcome in outcomes]), missed, sum(o.rows_read for o in outcomes)
        )

    def run(self, spans: Sequence[Span], shelf: BlockCache | None, *arrived: Any) -> PassResult:
        """Visit consecutive blocks. What has `arrived` through the graph stands in for a single block's loaders."""
        outcome, can_keep = None, shelf is not None and shelf.is_usable
        with shelf.lock if shelf else contextlib.nullcontext():
            for index, start, size, loaders in spans:
                if arrived:
                    loaders = [
                        own if value is None else given(value) for own, value in zip(loaders, arrived, strict=True)
                    ]
                # Off the shelf while in use: whatever a failure leaves half done is dropped.
                kept = shelf.blocks.pop(index, {}) if shelf and can_keep else {}
                slot = Slot(start, size, loaders, kept, can_keep, can_keep and self.keeps_rows)
                visited = PassResult(
                    self.visit(slot), (index,) * slot.was_missed, size * (slot.was_read or bool(arrived))
                )
                if shelf and can_keep:
                    shelf.blocks[index] = kept
                outcome = self.join(outcome, visited) if outcome else visited
        assert outcome
        if outcome.rows_read and self.is_tight:
            heap.release()
        return outcome
