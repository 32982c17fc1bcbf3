"""The probe that writes a result's labels, so that labelling and measuring share one read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from dkmeans.engine.context import Arrays
    from dkmeans.engine.loading import Block
    from dkmeans.results.labels import LabelWriter


@dataclass(frozen=True)
class LabelProbe:
    writer: LabelWriter
    ids: NDArray[np.int32]
    """The cluster number of each centre."""

    def take(
        self, block: Block, centres: NDArray[np.float64], labels: NDArray[np.int32], squared: NDArray[np.float64]
    ) -> Arrays:
        if self.ids[-1] >= len(self.ids):
            labels = np.append(self.ids, np.int32(-1))[labels]  # A skipped row's -1 picks the -1 at the end.
        self.writer.write(block.start, labels, np.sqrt(squared))
        return {}

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        return {}
