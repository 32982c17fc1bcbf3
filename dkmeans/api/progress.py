"""Progress in words, with the time left, for `verbose` and for the command line."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from time import monotonic
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dkmeans.engine.context import Progress

LINE_EVERY = 2.0
"""Seconds between lines within one stage, so that a log shows life and stays short."""
_IN_STEPS = ("search", "grow")
"""Other stages count rows."""


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"


class Pace:
    """Times each pass or search from its first report, so that work done before a resumption does not count."""

    def __init__(self) -> None:
        self._last: Progress | None = None
        self._began, self._done_before = 0.0, 0

    def describe(self, progress: Progress) -> str:
        """It must be called with every report."""
        last, self._last, now = self._last, progress, monotonic()
        is_same_stage = last and (last.stage, last.iteration) == (progress.stage, progress.iteration)
        if not (last and is_same_stage and progress.done > last.done):
            self._began, self._done_before = now, progress.done
        rate = (progress.done - self._done_before) / (now - self._began) if now > self._began else 0
        return ", ".join(_details(progress, rate))


def _details(progress: Progress, rate: float) -> Iterator[str]:
    if progress.iteration is not None:
        yield f"iteration {progress.iteration}"
    if progress.shift is not None and progress.tolerance is not None:
        yield f"shift {progress.shift:.2g} (stops at {progress.tolerance:.2g})"
    if progress.stage in _IN_STEPS:
        yield f"step {progress.done + 1:,} of {progress.total:,}"
    elif progress.total:
        yield f"{progress.done:,} of {progress.total:,}"
        if rate:
            yield f"{rate / 1e6:,.1f}M rows/s" if rate >= 1e6 else f"{rate:,.0f} rows/s"
    if rate and progress.done < progress.total:
        yield f"about {_duration((progress.total - progress.done) / rate)} left"


class Reporter:
    """For `verbose`: a line for each stage and each iteration, and more while one lasts."""

    def __init__(self) -> None:
        self._pace, self._printed_at = Pace(), 0.0
        self._last: tuple[str, int | None] | None = None

    def __call__(self, progress: Progress) -> None:
        words, place = self._pace.describe(progress), (progress.stage, progress.iteration)
        if place != self._last or monotonic() - self._printed_at >= LINE_EVERY:
            self._last, self._printed_at = place, monotonic()
            print(": ".join(filter(None, ("dkmeans", progress.stage, words))), file=sys.stderr)
