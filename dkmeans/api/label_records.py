"""What a fit remembers of its labels, so that `labels_` made later are those of the rows that were fitted."""

import zlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.errors import DataError
from dkmeans.fit.labelling import Labelled
from dkmeans.model import Labels


def _compact(labels: Labels, k: int) -> NDArray[Any]:
    """In the smallest type that holds -1 and each of `k` labels."""
    return labels.astype(np.min_scalar_type(-k))


class LabelRecord(NamedTuple):
    """Of consecutive blocks."""

    k: int
    checksums: dict[tuple[int, int], int]
    """By each block's first row and its end."""
    kept: list[NDArray[Any]]
    """Each block's labels, compactly; empty unless they were asked for."""

    def check(self, name: str, start: int, labels: Labels) -> None:
        """Raise unless a block's labels are what they were in the fit."""
        if zlib.crc32(_compact(labels, self.k).data) != self.checksums[start, start + len(labels)]:
            raise DataError(
                f"{name} has changed since it was fitted, so labels_ cannot be made from it; "
                "predict labels the rows as they are now."
            )


class LabelRecorder(NamedTuple):
    kept_ks: Collection[int] = ()
    """The models whose labels are kept whole, and not only as checksums."""

    def collect(self, labelled: Labelled) -> LabelRecord:
        k, start = labelled.labeller.k, labelled.block.start
        labels = _compact(labelled.labels, k)
        checksums = {(start, start + len(labels)): zlib.crc32(labels.data)}
        return LabelRecord(k, checksums, [labels] if k in self.kept_ks else [])

    def merge(self, parts: Sequence[LabelRecord]) -> LabelRecord:
        checksums = {span: checksum for part in parts for span, checksum in part.checksums.items()}
        return LabelRecord(parts[0].k, checksums, [labels for part in parts for labels in part.kept])
