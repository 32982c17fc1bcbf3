"""The colours of clusters, classes and deviations, and pictures made of them."""

import base64
import colorsys
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FIRST = ("#3b76d9", "#f08a24", "#2aa876", "#d9485f", "#8e62d0", "#22b0cc", "#d4b021", "#e377b8", "#96694a", "#7fae33")
_GOLDEN = (5**0.5 - 1) / 2
"""Steps of this share of the colour wheel keep any run of hues well apart."""


def _hex(channels: Sequence[float]) -> str:
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


PALETTE = _FIRST + tuple(
    _hex(colorsys.hls_to_rgb(i * _GOLDEN % 1, (0.36, 0.68, 0.5)[i % 3], (0.6, 0.45)[i % 2])) for i in range(50)
)
"""Readable on a light page and on a dark one."""
GREY = "#98a1b0"
BELOW, ABOVE = "#2f6fd6", "#e2562d"
FIELD = ("#173f8f", "#6fa3ea", "#ffffff", "#f2936b", "#a3230f")
"""The scale of a map of differences, as `.scale` in style.css shows it."""
FULL_DEVIATION = 2.0
"""Standard deviations from the overall mean at which a shade is strongest."""
_STRONGEST = 170
"""The opacity of that shade, out of 255."""


def colour(number: int) -> str:
    return PALETTE[number % len(PALETTE)] if number >= 0 else GREY


def shade(deviation: float) -> str:
    """A tint that text stays readable on."""
    opacity = round(_STRONGEST * min(1.0, abs(deviation) / FULL_DEVIATION))
    return f"{ABOVE if deviation > 0 else BELOW}{opacity:02x}"


def _png(pixels: NDArray[Any], colours: Sequence[str]) -> str:
    from PIL import Image

    image = Image.fromarray(pixels.astype(np.uint8))
    image.putpalette(bytes.fromhex("".join(entry[1:].ljust(8, "f") for entry in colours)), "RGBA")
    image.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def labels_picture(labels: NDArray[np.int32]) -> str:
    """A data URL of a grid of cluster numbers; -1 is transparent."""
    return _png(np.where(labels < 0, len(PALETTE), labels % len(PALETTE)), [*PALETTE, "#00000000"])


def field_picture(values: NDArray[np.float64]) -> str:
    """From blue at -1 through white to red at 1; NaN is transparent."""
    steps = 32
    ramp = np.array([list(bytes.fromhex(end[1:])) for end in FIELD]) / 255
    levels = np.linspace(0, len(FIELD) - 1, 2 * steps + 1)
    colours = np.column_stack([np.interp(levels, range(len(FIELD)), channel) for channel in ramp.T])
    pixels = np.where(np.isnan(values), len(colours), np.rint(steps * values) + steps)
    return _png(pixels, [*map(_hex, colours), "#00000000"])


def lanes_picture(numbers: Sequence[int], shares: NDArray[np.float64]) -> str:
    """A line for each cluster, in its colour, and as opaque as each of its shares is large."""
    steps = 256 // len(numbers)
    opacities = np.linspace(0, 255, steps).astype(int)
    pixels = np.ceil(shares * (steps - 1)) + steps * np.arange(len(numbers))[:, None]
    return _png(pixels, [f"{colour(number)}{opacity:02x}" for number in numbers for opacity in opacities])


def deviations_picture(deviations: NDArray[np.float64]) -> str:
    steps = 16
    levels = np.rint(steps * (deviations / FULL_DEVIATION).clip(-1, 1)) + steps
    return _png(levels, [shade(level) for level in np.linspace(-FULL_DEVIATION, FULL_DEVIATION, 2 * steps + 1)])
