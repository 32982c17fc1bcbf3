"""Id columns as the arrays of an imported store, whose types and chunks must be chosen from their first rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers.source import ReadAgain

if TYPE_CHECKING:
    import pyarrow as pa

_STRING_BYTES = 56  # What a Python string takes beside its letters, when the ids are read back.
_GROWTH, _TELLING_BYTES = 3, 1 << 16
"""Text may get so many times longer before its chunks are too large. A shorter run than this is no evidence."""


class IdArrays:
    """Converts runs of ids. Text that `may_be_whole` numbers is stored as such, which is smaller.

    The columns `as_text` are stored so whatever their type, since they may have empty cells. Ids that do not suit the
    arrays that were begun raise `ReadAgain`, and the next attempt makes room for them.
    """

    def __init__(self, *, may_be_whole: bool, as_text: Sequence[str] = ()) -> None:
        self._may_be_whole, self._as_text = may_be_whole, as_text
        self._are_whole: dict[str, bool] = {}
        self.row_bytes: dict[str, int] = {}
        """For each array of text, the memory of an id, by which to size its chunks."""

    def convert(self, names: Sequence[str], columns: Sequence[Any]) -> dict[str, Any]:
        """Whole numbers come as NumPy arrays, and text as Arrow's."""
        pairs = enumerate(zip(names, columns, strict=True))
        return {f"id_{at}": self._values(f"id_{at}", name, column) for at, (name, column) in pairs}

    def _values(self, array: str, name: str, column: Any) -> Any:
        import pyarrow as pa

        from dkmeans.readers import arrow

        column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
        if self._may_be_whole and self._are_whole.get(name, True):
            whole, has_begun = _as_whole(column), name in self._are_whole
            self._are_whole[name] = whole is not None
            if whole is None and has_begun:
                raise ReadAgain
            column = column if whole is None else whole
        if pa.types.is_integer(column.type) and name not in self._as_text:
            if column.null_count:
                raise DataError(f"The id column {name!r} has empty cells, which a store cannot keep; see --id.")
            return arrow.to_numbers(column)
        with storage.blaming(f"The id column {name!r} cannot be kept as text", (pa.ArrowException,)):
            column = column.cast(pa.string())
            column.validate(full=True)  # Parquet's reader lets through bytes that are not UTF-8.
        row_bytes = _STRING_BYTES + column.nbytes // max(1, len(column))
        if row_bytes > _GROWTH * self.row_bytes.setdefault(array, row_bytes) and column.nbytes > _TELLING_BYTES:
            self.row_bytes[array] = row_bytes
            raise ReadAgain
        return column


def _as_whole(texts: pa.Array) -> pa.Array | None:
    """Ids as integers, if these print exactly as they were typed."""
    import pyarrow as pa
    import pyarrow.compute as pc

    from dkmeans.readers import arrow

    try:
        whole = texts.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    # Only a number that begins with a zero or a sign can be written in another way.
    odd = texts.filter(pc.less(texts, arrow.from_strings(["1"])[0]))
    return whole if odd.cast(pa.int64()).cast(odd.type).equals(odd) else None
