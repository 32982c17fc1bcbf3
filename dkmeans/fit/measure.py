"""The measuring pass: every row's label and distance under fixed centres, and whatever collectors make of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.block import Block
from dkmeans.blocks.exact import add_totals
from dkmeans.engine.tasks import BlockHandle
from dkmeans.fit.checks import check_weights
from dkmeans.fit.labelling import Collector, Labelled, Labeller
from dkmeans.fit.planning.caching import CachePolicy, ModelKey, keys_for
from dkmeans.fit.runner import Runner
from dkmeans.limits import LARGEST_VALUE
from dkmeans.model import Floats

T = TypeVar("T")


class Measured(NamedTuple):
    """One model on some or all rows."""

    total: tuple[float, float]
    """The inertia, as a leading and a trailing part."""
    sizes: NDArray[np.int64]
    masses: Floats
    """The rows and the weight of each cluster."""
    collected: list[Any]
    """A result for each collector."""

    @property
    def inertia(self) -> float:
        return self.total[0]

    def find(self, kind: type[T]) -> T:
        """The collected result of this type."""
        return next(result for result in self.collected if isinstance(result, kind))


def measure(
    runner: Runner,
    labellers: Sequence[Labeller],
    collectors: Sequence[Collector[Any]] = (),
    name: str | None = "measure",
    units: Floats | None = None,
    keys: Sequence[ModelKey] = (),
    is_last: bool = False,
) -> list[Measured]:
    """One read for all the labellers, checkpointed under `name`.

    With the `units` of the sums, the assignments are cached for Lloyd's algorithm to go on from.
    `keys` say which cached assignments to start from, where the labellers are only some of the models.
    The pass that `is_last` gives the user's labels, and may have the memory of the caches.
    """
    models = dict(zip(keys or keys_for([labeller.k for labeller in labellers]), labellers, strict=True))
    step = _MeasurePass(models, collectors, CachePolicy.of(runner.plan, units, len(models)))
    inputs = [array for labeller in labellers for array in labeller.centres.arrays]
    return runner.read("label" if is_last else "measure", name, step.visit, step.merge, inputs)


class _MeasurePass(NamedTuple):
    models: Mapping[ModelKey, Labeller]
    collectors: Sequence[Collector[Any]]
    policy: CachePolicy

    def visit(self, block: Block, handle: BlockHandle) -> list[Measured]:
        cached = handle.cached.assignments
        # An assignment that has dropped rows cannot label them, and other models' are in the way of new ones.
        for key in list(cached):
            if not self.policy.rows_are_kept or (self.policy.bytes_per_row and key not in self.models):
                del cached[key]
        found = []
        for position, (key, labeller) in enumerate(self.models.items()):
            assignment = None if labeller.pricing else cached.get(key)
            if assignment is None and self.policy.units is not None:
                assignment = self.policy.new(block, labeller.space, labeller.k)
            known, labels = handle.cached.labels.get(key, (None, None))
            if labels is None or known != labeller.centres.digest:
                labels = labeller.assign(block, assignment)
            squared, total = block.distances(labeller.space, labeller.centres, labels)
            if labeller.checks:
                check_weights(block)
                if not total[0] < LARGEST_VALUE:  # Far from a lone centre, a huge value still has a margin.
                    labeller.checks.check_values(block)
            sizes = assignment.sums.counts.copy() if assignment else np.bincount(labels + 1, None, labeller.k + 1)[1:]
            masses = sizes if block.weights is None else np.bincount(labels + 1, block.weights, labeller.k + 1)[1:]
            labelled = Labelled(block, labels, squared, labeller, position)
            collected = [collector.collect(labelled) for collector in self.collectors]
            found.append(Measured(add_totals([total]), sizes, masses.astype(float), collected))
            if assignment and key not in cached:
                self.policy.keep(handle, key, assignment)
        return found

    def merge(self, parts: Sequence[list[Measured]]) -> list[Measured]:
        return parts[0] if len(parts) == 1 else [self._merge_model(model) for model in zip(*parts, strict=True)]

    def _merge_model(self, parts: Sequence[Measured]) -> Measured:
        totals, sizes, masses, collected = zip(*parts, strict=True)
        by_collector = zip(self.collectors, zip(*collected, strict=True), strict=True)
        merged = [collector.merge(results) for collector, results in by_collector]
        return Measured(add_totals(totals), np.sum(sizes, axis=0), np.sum(masses, axis=0), merged)
