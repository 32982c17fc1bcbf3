"""The known classes in a column, as numbers."""

import unicodedata

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.limits import MAX_CLASSES
from dkmeans.readers import arrow
from dkmeans.readers.columns.coding import NO_VALUE


class Classes:
    """Numbers for known classes, in order of appearance."""

    def __init__(self) -> None:
        self._codes: dict[str, int] = {}

    @property
    def names(self) -> list[str]:
        return list(self._codes)

    def encode(self, column: pa.Array) -> NDArray[np.int32]:
        encoded = column.dictionary_encode(null_encoding="encode")
        names = [unicodedata.normalize("NFC", (name or "").strip()) for name in encoded.dictionary.to_pylist()]
        codes = [-1 if name in NO_VALUE else self._codes.setdefault(name, len(self._codes)) for name in names]
        if len(self._codes) > MAX_CLASSES:
            raise DataError(f"The --truth column has more than {MAX_CLASSES:,} distinct classes, which is the limit.")
        return np.array(codes, np.int32).take(arrow.to_numbers(encoded.indices))
