"""labels.png: the picture, with each pixel in the colour of its cluster's centre."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dkmeans.readers.grids.pictures import COLOURS, GREY
from dkmeans.results.grids.writing import GridResult

_CLEAR = 255
"""The entry of a palette for skipped pixels, which is what -1 wraps round to."""


def write_png(result: GridResult, folder: Path) -> None:
    """While they fit a palette, the pixels' stored values are the clusters' numbers."""
    ids, colours = result.model.cluster_ids, _centre_colours(result)
    table = np.zeros((max(_CLEAR, ids[-1] + 1) + 1, 4), np.uint8)  # Its last entry stays transparent.
    table[ids] = np.column_stack([result.palette if colours is None else colours, np.full(len(ids), 255)])
    has_palette = ids[-1] < _CLEAR
    pixels = np.empty(result.labels.shape if has_palette else (*result.labels.shape, 4), np.uint8)
    for place, labels in result.pieces():
        pixels[place] = labels if has_palette else table[labels]
    image = Image.fromarray(pixels)
    if has_palette:
        image.putpalette(table.tobytes(), "RGBA")
    is_in_own_colours = colours is not None and result.model.feature_names != GREY  # A grey profile suits no palette.
    image.save(folder / "labels.png", icc_profile=result.details["icc_profile"] if is_in_own_colours else None)


def _centre_colours(result: GridResult) -> NDArray[np.float64] | None:
    """None if the centres are not colours: under the cosine metric, or without one of the three."""
    model, names = result.model, result.model.feature_names or ()
    if model.space.cosine or set(names) not in ({*COLOURS}, {*GREY}):
        return None
    order = [names.index(name) if name in names else 0 for name in COLOURS]
    return np.asarray(np.rint(model.centers[:, order] * 255 / result.details["white"]).clip(0, 255))
