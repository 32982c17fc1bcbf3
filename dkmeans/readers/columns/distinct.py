"""Whether nearly all the values of a column differ, found in bounded memory."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

HEAD_VALUES = 1000
"""A column that repeats itself within so many values is no column of names, and is not looked at further."""
NAME_BYTES = 256
"""Text that is longer on average is prose."""
_SKETCH_SIZE = 4096  # The smallest hashes that are kept. They give the number of distinct values to about 2%.
_DISTINCT_SHARE = 0.9  # Real lists of names have a few namesakes and repeated rows.
_RUN_VALUES = 4096  # Hashed at once: at most a megabyte of names.
_FACTORS = np.random.default_rng(0).integers(1 << 63, size=NAME_BYTES // 8, dtype=np.uint64) | np.uint64(1)
_MASKS = np.tri(NAME_BYTES + 1, NAME_BYTES, -1, np.uint8) * np.uint8(255)  # Row n keeps the first n bytes.


class Distinct:
    """Of n random hashes, the kth smallest lies about k / n of the way up. So the smallest few tell n."""

    def __init__(self) -> None:
        self.is_counting = True
        """Until the first `HEAD_VALUES` turn out to repeat."""
        self._count, self._smallest = 0, np.empty(0, np.uint64)

    def add(self, values: pa.Array | NDArray[np.float64]) -> None:
        """Floats or large strings, none of them missing."""
        while len(values) and self.is_counting:
            size = HEAD_VALUES - self._count if self._count < HEAD_VALUES else _RUN_VALUES
            hashes, values = _hashed(values[:size]), values[size:]
            self._count += len(hashes)
            hashes = hashes[hashes < self._smallest[-1]] if len(self._smallest) == _SKETCH_SIZE else hashes
            hashes = np.sort(np.concatenate([self._smallest, hashes]), kind="stable")
            self._smallest = hashes[np.append(True, hashes[1:] != hashes[:-1])][:_SKETCH_SIZE]
            self.is_counting = self._count != HEAD_VALUES or self.is_most

    @property
    def is_most(self) -> bool:
        found = len(self._smallest)
        distinct = found if found < _SKETCH_SIZE else found * 2.0**64 / float(self._smallest[-1])
        return distinct >= _DISTINCT_SHARE * self._count


def _hashed(values: Any) -> NDArray[np.uint64]:
    if isinstance(values, np.ndarray):
        hashes = values.view(np.uint64)
    else:
        words = _ends(values)
        hashes = np.einsum("ij,j->i", words ^ (words >> np.uint64(32)), _FACTORS[: words.shape[1]])
    for factor in _FACTORS[:3]:  # Mixed, so that regular values spread evenly.
        hashes = (hashes ^ (hashes >> np.uint64(32))) * factor
    return hashes


def _ends(texts: pa.Array) -> NDArray[np.uint64]:
    """The last `NAME_BYTES` of each string as a row of words, filled up with zeros."""
    offsets = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
    lengths = np.minimum(np.diff(offsets), NAME_BYTES)
    width = (int(lengths.max()) + 7) // 8 * 8
    letters = b"".join([texts.buffers()[2][offsets[0] : offsets[-1]], bytes(width)])
    windows: NDArray[np.void] = np.ndarray(len(letters) - width, f"V{width}", letters, strides=(1,))
    words: NDArray[np.uint64] = windows[offsets[1:] - offsets[0] - lengths].view(np.uint64).reshape(len(texts), -1)
    words &= _MASKS[:, :width].view(np.uint64).take(lengths, axis=0)
    return words
