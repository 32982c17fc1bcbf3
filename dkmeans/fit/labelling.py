"""From centres to labels. Every label that a user sees comes from a `Labeller`: in a fit, a job or `predict`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Assignment, Block
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.prices import Pricing
from dkmeans.fit.checks import Checks
from dkmeans.kernels.space import as_padded
from dkmeans.limits import LARGEST_VALUE
from dkmeans.model import Floats, Labels, Model, Space
from dkmeans.readers.source import Source

if TYPE_CHECKING:
    from dkmeans.results.labels import LabelWriter

T = TypeVar("T")


class Labeller(NamedTuple):
    centres: Centres
    space: Space
    ids: Labels | None = None
    """Each centre's cluster number, where that is not its position."""
    checks: Checks | None = None
    """For rows that no survey has checked."""
    pricing: Pricing | None = None
    """For clusters of bounded size."""

    @classmethod
    def of(cls, centres: Floats, space: Space, ids: Labels | None = None, pricing: Pricing | None = None) -> Labeller:
        return cls(Centres(as_padded(centres)), space, ids, None, pricing)

    @classmethod
    def for_new_rows(cls, model: Model, source: Source, centres: Centres | None = None) -> Labeller:
        """`centres` are the model's, where an earlier call has packed them already."""
        checks = Checks.of(source, model.options["missing"], model.space.cosine)
        pricing = None if model.prices is None else Pricing(model.prices)
        return cls(centres or Centres(as_padded(model.centers)), model.space, model.ids, checks, pricing)

    @property
    def k(self) -> int:
        return len(self.centres.values)

    def assign(self, block: Block, assignment: Assignment | None = None) -> Labels:
        """The position of each row's centre, or -1. An earlier `assignment` of the block saves work."""
        if self.pricing:
            labels, met_bad_values = self.pricing.label(block, self.space, self.centres)
        elif assignment:
            assignment.update(self.centres)
            labels, met_bad_values = assignment.labels, assignment.met_bad_values
        else:
            labels, met_bad_values = block.labels(self.space, self.centres)
        if self.checks and met_bad_values():
            self.checks.check_values(block)
        return labels

    def nearest(self, block: Block, count: int) -> tuple[Floats, Labels]:
        """Each row's distances to its `count` nearest centres, and their cluster numbers; NaN and -1 if skipped."""
        labels, squared = block.nearest_few(self.space, self.centres, count)
        if self.checks and not squared.max(initial=0) < LARGEST_VALUE:
            self.checks.check_values(block)
        # In a near tie the order is the reference's, whose last bit may differ.
        distances = np.sqrt(np.maximum.accumulate(squared, axis=1, out=squared), out=squared)
        distances[labels < 0] = np.nan
        return distances, self.numbered(labels)

    def numbered(self, labels: Labels) -> Labels:
        """Positions as cluster numbers. A skipped row's -1 picks the -1 that is put at the end."""
        return labels if self.ids is None else np.append(self.ids, np.int32(-1))[labels]

    def distances(self, block: Block, out: NDArray[Any]) -> NDArray[Any]:
        """To every centre; NaN for a skipped row."""
        if block.distance_table(self.space, self.centres, out) and self.checks:
            self.checks.check_values(block)
        return out


class Labelled(NamedTuple):
    """A block under one of the models of a pass."""

    block: Block
    labels: Labels
    """Positions of centres. A collector must copy them to keep them."""
    squared: Floats
    labeller: Labeller
    position: int
    """The labeller's place among those of the pass."""


class Collector(Protocol[T]):
    """Gathers something from the labelled rows, on the workers, so that it needs no read of its own."""

    def collect(self, labelled: Labelled) -> T: ...

    def merge(self, parts: Sequence[T]) -> T:
        """Of consecutive results, in order."""


def _nearest(labelled: Labelled, count: int, start: int, stop: int) -> tuple[Labels, Floats]:
    """Of the input's rows from `start` to `stop`."""
    block = labelled.block
    distances, labels = labelled.labeller.nearest(block.take(slice(start - block.start, stop - block.start)), count)
    return labels, distances


class LabelCollector(NamedTuple):
    """Puts the labels into an array or a store. With neither, they travel back as the result, as from a cluster."""

    out: Labels | LabelWriter | None

    def collect(self, labelled: Labelled) -> Labels | None:
        start, labels = labelled.block.start, labelled.labeller.numbered(labelled.labels)
        if self.out is None:
            return labels.copy()
        if isinstance(self.out, np.ndarray):
            self.out[start : start + len(labels)] = labels
        else:
            self.out.write(start, labels, np.sqrt(labelled.squared))
            if self.out.nearest:
                self.out.write_nearest(start, start + len(labels), partial(_nearest, labelled, self.out.nearest))
        return None

    def merge(self, parts: Sequence[Any]) -> Labels | None:
        return np.concatenate(parts) if self.out is None else None
