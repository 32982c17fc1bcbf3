"""Each cluster's exemplar: the row nearest its centre, and of several such the first."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.fit.labelling import Labelled
from dkmeans.model import Floats

EXEMPLAR_BYTES = 64
"""Of each cluster: a distance and a row, in a few results at once."""
_SLAB_ROWS = 2**14
"""After the first few slabs, hardly a row is nearer than all before it, so the rest cost one comparison a row."""


class Exemplars(NamedTuple):
    squared: Floats
    rows: NDArray[np.int64]
    """Positions in the input; -1 for a cluster with no rows."""


class ExemplarCollector:
    def collect(self, labelled: Labelled) -> Exemplars:
        least, rows = np.full(labelled.labeller.k, np.inf), np.full(labelled.labeller.k, -1)
        for first in range(0, labelled.block.size, _SLAB_ROWS):
            labels, squared = labelled.labels[first:][:_SLAB_ROWS], labelled.squared[first:][:_SLAB_ROWS]
            nearer = np.flatnonzero(squared < least.take(labels))
            nearer = nearer[labels[nearer] >= 0]
            np.minimum.at(least, labels[nearer], squared[nearer])
            nearest = nearer[squared[nearer] == least[labels[nearer]]]
            clusters, firsts = np.unique(labels[nearest], return_index=True)
            rows[clusters] = nearest[firsts] + first + labelled.block.start
        return Exemplars(least, rows)

    def merge(self, parts: Sequence[Exemplars]) -> Exemplars:
        least, rows = parts[0]
        for part in parts[1:]:
            least, rows = np.minimum(least, part.squared), np.where(part.squared < least, part.rows, rows)
        return Exemplars(least, rows)
