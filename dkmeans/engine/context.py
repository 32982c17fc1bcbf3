"""What a caller lends to a run: threads, memory, someone to tell of progress, somewhere to keep checkpoints."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol


class Progress(NamedTuple):
    stage: str
    """compile, survey, search, grow, iterate, measure, score or label; in a job also open, write, report or publish."""
    done: int = 0
    total: int = 0
    """`done` of `total` rows (or steps, in "search" and "grow") are finished; 0 when there is no count."""
    iteration: int | None = None
    shift: float | None = None
    tolerance: float | None = None


class Listener(Protocol):
    """Whom a job tells what it is doing."""

    def note(self, text: str) -> None:
        """A choice or an event, in a sentence."""

    def observe(self, progress: Progress) -> None: ...


class Journal(Protocol):
    """Named checkpoints. A run records often, and never changes what it has recorded.

    An entry is made of numbers, arrays, tuples, lists, blocks and the passes' named tuples.
    """

    def recall(self, name: str) -> Any:
        """The entry, or None."""

    def record(self, name: str, entry: Any) -> None:
        """Replace the entry. When it reaches storage is the journal's choice; entries get there in order."""

    def offer(self, name: str, entry: Any) -> None:
        """For an entry that is large or is about to change: write it now if a checkpoint is due, or else drop it."""

    def take(self, name: str) -> Any:
        """`recall`, after which the entry no longer takes memory."""


@dataclass(frozen=True)
class Context:
    threads: int | None = None
    memory: int | None = None
    """In bytes; None takes a share of what the machine or container allows."""
    memory_covers: Literal["additions", "processes"] = "additions"
    """What dkmeans adds to each process that does the work, or the whole of this process and its local workers."""
    observe: Callable[[Progress], None] = lambda progress: None
    """Called on the caller's thread. An exception from it ends the run."""
    journal: Journal | None = None
    set_aside: int = 0
    """Bytes of `memory` that the caller needs in this process beside the passes: for scores, or a report."""
    set_aside_for_result: int = 0
    """The part of that which is unused until the last pass, and which cached rows may borrow until then."""
    scratch: str | None = None
    """A local folder for what exceeds the memory; by default the temporary folder."""
