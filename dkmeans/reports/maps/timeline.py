"""When each cluster occurs, where the rows' first dimension is time."""

import math
from typing import Any

import numpy as np

from dkmeans import storage
from dkmeans.model import Model
from dkmeans.readers.boxes import tiles
from dkmeans.readers.cubes.encoding import decoded_times
from dkmeans.readers.cubes.features import describe_dimension
from dkmeans.readers.cubes.naming import step_names
from dkmeans.readers.source import Source
from dkmeans.reports.colours import lanes_picture
from dkmeans.reports.ranking import largest_in_order
from dkmeans.results.labels import open_labels

_MOST_LANES, _MOST_COLUMNS, _TICKS = 24, 500, 3


def timeline(source: Source, model: Model, folder: storage.PathLike) -> dict[str, Any] | None:
    """A lane for each of the largest clusters, with its share of the rows in each run of steps."""
    if source.grid is None or (steps := source.grid.shape[0]) < 2:
        return None
    dim, coordinates = source.grid.dims[0], source.grid.coordinates()
    if dim not in coordinates.coords:
        return None
    ticks = coordinates[dim][np.unique(np.linspace(0, steps - 1, _TICKS).round().astype(int))]
    described = describe_dimension(dim, decoded_times(ticks.to_numpy(), ticks.attrs), ticks.attrs)
    if described.get("kind") != "time":
        return None
    shown = model.cluster_ids[largest_in_order(model.sizes, _MOST_LANES)]
    run = math.ceil(steps / _MOST_COLUMNS)
    # One more lane takes the other clusters, and the last, which -1 also finds, the skipped rows.
    lanes = np.full(model.cluster_ids[-1] + 2, len(shown), np.int32)
    lanes[shown], lanes[-1] = np.arange(len(shown)), len(shown) + 1
    counts, labels = np.zeros((math.ceil(steps / run), len(shown) + 2)), open_labels(folder)
    for box in tiles(tuple(slice(0, size) for size in labels.shape), labels.chunks):
        columns = np.arange(box[0].start, box[0].stop) // run
        cells = lanes[labels.read(box)].reshape(len(columns), -1) + columns[:, None] * counts.shape[1]
        counts += np.bincount(cells.ravel(), minlength=counts.size).reshape(counts.shape)
    shares = counts[:, :-2] / np.maximum(1, counts[:, :-1].sum(axis=1, keepdims=True))
    return {
        "url": lanes_picture(shown.tolist(), shares.T),
        "clusters": shown.tolist(),
        "ticks": list(map(str, step_names(dim, described))),
        "dim": dim,
        "run": run,
    }
