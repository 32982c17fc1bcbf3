"""clusters.csv: a line for each cluster."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkmeans.fit.measure import Measured
from dkmeans.model import Floats, Model
from dkmeans.readers import arrow
from dkmeans.readers.source import Source
from dkmeans.reports import words
from dkmeans.reports.segments.exemplars import Exemplars
from dkmeans.reports.segments.sentences import Describer
from dkmeans.results.label_tables import as_csv, giving_way, write_csv

_OURS = ("cluster", "rows", "share", "description", "exemplar")
_MOST_FEATURES = 200
"""A centre of more is of no use in a spreadsheet, and is left to the model."""
_SLAB_VALUES, _SLAB_CLUSTERS = 2**17, 2**12
"""Of the centres at a time, which keeps their copies and their text to a few megabytes."""


def write_clusters(source: Source, model: Model, measured: Measured, location: str) -> None:
    """`measured` is of the rows of `source`, with an `ExemplarCollector`."""
    (k, features), describer = model.centers.shape, Describer(model)
    shares, exemplars = measured.sizes / max(1, measured.sizes.sum()), _name(source, measured.find(Exemplars).rows)
    shown = range(features if features <= _MOST_FEATURES else 0)
    ids, step = model.cluster_ids, min(_SLAB_CLUSTERS, 1 + _SLAB_VALUES // features)

    def slabs() -> Iterator[tuple[pa.Buffer, bool]]:
        for some in (slice(first, first + step) for first in range(0, k, step)):
            columns = [arrow.from_numbers(values[some]) for values in (ids, measured.sizes, shares)]
            columns += map(arrow.from_strings, (describer.sentences(some, shares[some].tolist()), exemplars[some]))
            columns += (_in_input_units(describer, feature, model.centers[some, feature]) for feature in shown)
            yield as_csv(pa.Table.from_arrays(columns, names))

    names = [*_OURS, *giving_way([describer.meaning(feature).title for feature in shown], _OURS)]
    write_csv(names, slabs, location)


def _in_input_units(describer: Describer, feature: int, values: Floats) -> pa.Array:
    if (meaning := describer.meaning(feature)).kind == "date":
        return arrow.from_strings(words.dates(values, describer.spreads[feature]))
    return arrow.from_numbers(meaning.in_input_units(values))


def _name(source: Source, rows: NDArray[np.int64]) -> list[str]:
    """Rows by their ids, or else by their places, as the labels give them. -1 has no name."""
    found = np.unique(rows[rows >= 0])
    names = dict(zip(found.tolist(), _ids(source, found) or _places(source, found), strict=True))
    return [names.get(row, "") for row in rows.tolist()]


def _ids(source: Source, rows: NDArray[np.int64]) -> list[str]:
    records, start, names = source.records, 0, list[str]()
    if not records or not records.ids or records.ids_repeat:
        return []
    for table in records.batches():
        here = rows[len(names) : np.searchsorted(rows, start + table.num_rows)]
        columns = [_texts(table[name].take(arrow.from_numbers(here - start))) for name in records.ids]
        names += (", ".join(cells) for cells in zip(*columns, strict=True))
        start += table.num_rows
        if len(names) == len(rows):
            break
    return names


def _texts(column: Any) -> list[str]:
    return ["" if value is None else str(value) for value in column.to_pylist()]


def _places(source: Source, rows: NDArray[np.int64]) -> list[str]:
    if (grid := source.grid) and len(grid.dims) > 1:
        cells = np.column_stack(np.unravel_index(rows, grid.shape)).tolist()
        return [", ".join(f"{dim}={at}" for dim, at in zip(grid.dims, cell, strict=True)) for cell in cells]
    if not (records := source.records) or not records.file_names:
        return list(map(str, rows.tolist()))
    starts = np.cumsum([0, *records.file_rows])
    files = np.searchsorted(starts, rows, side="right") - 1
    return [f"{records.file_names[file]}, row {row - starts[file]}" for file, row in zip(files, rows, strict=True)]
