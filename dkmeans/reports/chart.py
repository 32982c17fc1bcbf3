"""Axes and marks in pixels, for the template to write as SVG.

The browser draws them, so names in any script display and stay text, and no plotting library is loaded.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dkmeans.reports import words

HALF_WIDTH, FULL_WIDTH = 520, 1090
"""Of a chart that shares a line of the page with another, and of one that has it alone."""


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()
    logarithmic: bool = False

    def fraction(self, values: ArrayLike) -> NDArray[np.float64]:
        """How far along the axis each value lies; one beyond an end is held there."""
        scale = np.log if self.logarithmic else np.asarray
        held = np.clip(np.asarray(values, float), self.low, self.high)
        return np.asarray((scale(held) - scale(self.low)) / (scale(self.high) - scale(self.low)))


def linear_axis(title: str, low: float, high: float, margin: float = 0.06, whole: bool = False) -> Axis:
    span = high - low if high - low > 1e-13 * abs(high) else 0
    room = margin * span or (1 if whole else abs(high) / 10 or 1)
    low, high = low - room, high + room
    power = 10.0 ** math.floor(math.log10((high - low) / 7))
    step = next(size * power for size in (1, 2, 5, 10, 20) if size * power >= (high - low) / (10 if whole else 7))
    step = max(step, 1) if whole else step
    values = [i * step for i in range(math.ceil(low / step), math.floor(high / step) + 1)]
    # Far from zero, ticks would be long and alike: count them from the first.
    base = values[0] if abs(values[0]) > 1e4 * step else 0
    labels = words.tick_labels([value - base for value in values], step)
    title = f"{title}, from {base:,.15g}" if base else title
    return Axis(title, low, high, list(zip(values, labels, strict=True)))


def log_axis(title: str, low: float, high: float) -> Axis:
    first, last = math.floor(math.log10(low) - 0.1), math.ceil(math.log10(high) + 0.1)
    ticks = [
        (10.0**power, words.power_of_ten(power)) for power in range(first, last + 1, math.ceil((last - first) / 6))
    ]
    return Axis(title, 10.0**first, 10.0**last, ticks, logarithmic=True)


class Mark(NamedTuple):
    style: str
    path: str
    colour: str
    hint: str


class Label(NamedTuple):
    style: str
    x: float
    y: float
    text: str
    colour: str


@dataclass
class Chart:
    title: str
    caption: str
    x: Axis
    y: Axis
    width: int = HALF_WIDTH
    height: int = 300
    marks: list[Mark] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    legend: list[tuple[str, str]] = field(default_factory=list)
    """Colours and what they stand for."""

    LEAST_LEFT, TOP, RIGHT, BOTTOM = 62, 20, 12, 42

    @cached_property
    def left(self) -> int:
        """Room for the title of the vertical axis and, at 8 pixels a letter, for its longest tick."""
        return max([self.LEAST_LEFT, *(30 + 8 * len(text) for _, text in self.y.ticks)])

    def across(self, values: ArrayLike) -> NDArray[np.float64]:
        return np.round(self.left + self.x.fraction(values) * (self.width - self.left - self.RIGHT), 1)

    def down(self, values: ArrayLike) -> NDArray[np.float64]:
        return np.round(self.TOP + (1 - self.y.fraction(values)) * (self.height - self.TOP - self.BOTTOM), 1)

    def _places(self, xs: ArrayLike, ys: ArrayLike) -> list[str]:
        pairs = zip(self.across(xs).tolist(), self.down(ys).tolist(), strict=True)
        return [f"{x:g} {y:g}" for x, y in pairs if not math.isnan(x + y)]

    def line(self, style: str, xs: ArrayLike, ys: ArrayLike, colour: str = "", hint: str = "") -> None:
        if places := self._places(xs, ys):
            self.marks.append(Mark(style, "M" + "L".join(places), colour, hint))

    def dots(self, style: str, xs: ArrayLike, ys: ArrayLike, colour: str = "", hint: str = "") -> None:
        # A stroke of no length with round ends is a dot, and thousands fit in one element.
        if places := self._places(xs, ys):
            self.marks.append(Mark(f"dots {style}", "".join(f"M{place}h0" for place in places), colour, hint))

    def label(self, style: str, x: float, y: float, text: str, colour: str = "") -> None:
        self.labels.append(Label(style, float(self.across(x)), float(self.down(y)), text, colour))

    def level(self, y: float, text: str, is_busy: bool = False) -> None:
        """A dashed line across the chart, named at its right end, or above the chart where marks would hide that."""
        self.line("guide", [self.x.low, self.x.high], [y, y])
        self.label("level", self.x.high, self.y.high if is_busy else y, f"- - - {text}" if is_busy else text)
