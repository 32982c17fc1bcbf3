"""Counts of missing values, which name the column that costs the most rows."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.dense import as_block
from dkmeans.readers.rows import cut, natural_edges, read_rows
from dkmeans.readers.source import Source

if TYPE_CHECKING:
    from dkmeans.fit.labelling import Labelled

_READ_VALUES, _READS_FOR_AN_ERROR = 2**21, 8
"""An error counts in only so many reads of about so many values, so that it stays quick on any input."""
_NOTABLE_SHARE = 0.1
"""A column that empties more of the rows than this is worth a user's look."""


class MissingCounts(NamedTuple):
    """Rows with no value at all, such as a map's sea, count for nothing here: no one column is to blame for them."""

    rows: int
    complete: int
    by_column: NDArray[np.int64]

    @classmethod
    def of(cls, block: Block, suspects: NDArray[np.intp]) -> "MissingCounts":
        """`suspects` are the positions of the rows that may lack a value."""
        lacking, by_column = block.count_missing(suspects)
        empty = int((lacking == block.features).sum())
        return cls(block.size - empty, block.size - int(np.count_nonzero(lacking)), by_column - empty)

    @classmethod
    def add(cls, parts: Sequence["MissingCounts"]) -> "MissingCounts":
        rows, complete, by_column = zip(*parts, strict=True)
        return cls(sum(rows), sum(complete), np.sum(by_column, axis=0))

    @property
    def is_notable(self) -> bool:
        return bool(self.by_column.max() > _NOTABLE_SHARE * self.rows)

    def emptiest(self, source: Source, among: str = "") -> str:
        column = int(self.by_column.argmax())
        name = repr(source.feature_names[column]) if source.feature_names else column
        return f"Column {name} has no value in {self.by_column[column]:,} of {among}{self.rows:,} rows"

    def warnings(self, source: Source) -> list[str]:
        if not self.is_notable:
            return []
        kept = f"only {self.complete:,} rows got a cluster"
        return [f"{self.emptiest(source)}, and {kept}; leave the column out, or fill it in with --missing mean."]


class MissingCollector:
    """Looks only at the rows that were skipped."""

    def collect(self, labelled: "Labelled") -> MissingCounts:
        return MissingCounts.of(labelled.block, np.flatnonzero(labelled.labels < 0))

    def merge(self, parts: Sequence[MissingCounts]) -> MissingCounts:
        return MissingCounts.add(parts)


def emptiest_column(source: Source) -> str:
    """A sentence to add to an error, after a space, if one column lacks many values. It reads the first rows again."""
    if not source.rows:
        return ""
    length = max(1, _READ_VALUES // (source.width + 1))
    edges = cut(source.rows, natural_edges(source.data), length)[: _READS_FOR_AN_ERROR + 1]
    blocks = (as_block(read_rows(source.data, *span)) for span in pairwise(edges))
    counts = MissingCounts.add([MissingCounts.of(block, np.arange(block.size)) for block in blocks])
    if not counts.is_notable:
        return ""
    emptiest = counts.emptiest(source, "the first " if edges[-1] < source.rows else "")
    return f" {emptiest}, and only {counts.complete:,} are complete; it may be best to leave that column out."
