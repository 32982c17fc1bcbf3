"""What a run shows on standard error as it goes: a live line on a terminal, plain log lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dkmeans.api.progress import LINE_EVERY, Pace
from dkmeans.cli.exits import printable, raise_if_stopped, tell

if TYPE_CHECKING:
    import rich.progress

    from dkmeans.engine.context import Progress


class Silent:
    """The listener of `--quiet`."""

    def note(self, text: str) -> None:
        pass

    def observe(self, progress: Progress) -> None:
        raise_if_stopped()


class Log(Silent):
    """Puts progress into words, as log lines."""

    def __init__(self) -> None:
        self._pace, self._stage = Pace(), ""
        self._logged_at = time.monotonic()
        self._has_compiled = False

    def note(self, text: str) -> None:
        tell(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}")

    def show(self, progress: Progress, words: str, is_new_stage: bool) -> None:
        if progress.stage != "compile" and (is_new_stage or time.monotonic() - self._logged_at >= LINE_EVERY):
            self._logged_at = time.monotonic()
            self.note(f"{progress.stage}: {words}" if words else progress.stage)

    def observe(self, progress: Progress) -> None:
        raise_if_stopped()
        if progress.stage == "compile" and not self._has_compiled:
            self._has_compiled = True
            from dkmeans.kernels.jit import can_keep_kernels

            fate = "they are kept for later runs" if can_keep_kernels() else "set NUMBA_CACHE_DIR to keep them"
            self.note(f"Compiling kernels for this processor; {fate}.")
        is_new_stage, self._stage = progress.stage != self._stage, progress.stage
        self.show(progress, self._pace.describe(progress), is_new_stage)


class Live(Log):
    """Shows the same words beside a bar."""

    def __init__(self, bar: rich.progress.Progress) -> None:
        super().__init__()
        self._bar, self._task = bar, bar.add_task("start", total=None, words="")

    def note(self, text: str) -> None:
        self._bar.console.print(printable(text), markup=False, emoji=False, highlight=False, soft_wrap=True)

    def show(self, progress: Progress, words: str, is_new_stage: bool) -> None:
        if is_new_stage:
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task(progress.stage, total=None, words=words)
        self._bar.update(self._task, completed=progress.done, total=progress.total or None, words=words)


@contextmanager
def listener(quiet: bool) -> Iterator[Silent]:
    if not quiet and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        if (console := Console(stderr=True)).is_interactive:
            parts = ("{task.description:<8}", BarColumn(12), "{task.fields[words]}")
            with Progress(*parts, console=console, transient=True, redirect_stdout=False, refresh_per_second=5) as bar:
                yield Live(bar)
            return
    yield Silent() if quiet else Log()
