"""The measuring pass: every row's label and distance under final centres, and whatever probes make of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.assignment import Assignment, Centres
from dkmeans.blocks.dense import Floats, add_exactly
from dkmeans.engine.context import Arrays
from dkmeans.engine.loading import Block, Slot
from dkmeans.fit.checks import LARGEST_VALUE, Checks, check_weights
from dkmeans.fit.iteration import Anchoring, Name, drop_other_anchors, names_for
from dkmeans.fit.runner import Run
from dkmeans.kernels.space import pad_rows

if TYPE_CHECKING:
    from dkmeans.fit.problem import Problem


class Probe(Protocol):
    """Runs on the workers, for each block and each set of centres. It must copy `labels` to keep them."""

    def take(self, block: Block, centres: Floats, labels: NDArray[np.int32], squared: Floats) -> Arrays: ...

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        """Of consecutive results, in order."""


@dataclass(frozen=True)
class Measured:
    inertia: float
    sizes: NDArray[np.int64]
    masses: Floats
    errors: Floats
    probed: list[Arrays]


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name[len(prefix) :]: values for name, values in arrays.items() if name.startswith(prefix)}


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: values for name, values in arrays.items()}


class Measuring(NamedTuple):
    models: Mapping[Name, Centres]
    probes: Sequence[Probe]
    anchoring: Anchoring
    checks: Checks | None = None
    """For rows that no survey has seen."""

    def take(self, block: Block, slot: Slot) -> Arrays:
        found: Arrays = {}
        if self.anchoring.bytes_per_row or not self.anchoring.rows_are_kept:
            drop_other_anchors(slot, self.models if self.anchoring.rows_are_kept else {})
        for position, (name, centres) in enumerate(self.models.items()):
            anchor: Assignment = slot.kept.get(name) or self.anchoring.fresh(block, centres)
            found |= _prefixed(f"{position}.", self._measure(block, anchor, centres))
            if name not in slot.kept:
                self.anchoring.keep(slot, name, anchor)
        return found

    def _measure(self, block: Block, anchor: Assignment, centres: Centres) -> Arrays:
        sums, k = anchor.step(centres), len(centres.values)
        labels, (squared, errors, total) = anchor.labels, anchor.distances(centres)
        sizes = sums.counts.copy() if len(sums.counts) else np.bincount(labels + 1, minlength=k + 1)[1:]
        if self.checks and (sizes.sum() < len(labels) or not total[0] < LARGEST_VALUE):
            self.checks.check_values(block)
        if self.checks and block.weights is not None:
            check_weights(block.weights, block.start)
        masses = sizes.astype(float) if block.weights is None else np.bincount(labels + 1, block.weights, k + 1)[1:]
        found = {"inertia": np.array(add_exactly([total])), "sizes": sizes, "masses": masses, "errors": errors}
        for position, probe in enumerate(self.probes):
            found |= _prefixed(
                f"{position}.", probe.take(block, centres.values[:, : anchor.rows.width], labels, squared)
            )
        return found

    def merge(self, parts: Sequence[Arrays]) -> Arrays:
        if len(parts) == 1:
            return parts[0]
        merged: Arrays = {}
        for model in (f"{position}." for position in range(len(self.models))):
            merged[model + "inertia"] = np.array(add_exactly([part[model + "inertia"].tolist() for part in parts]))
            merged |= {
                model + name: np.sum([part[model + name] for part in parts], axis=0)
                for name in ("sizes", "masses", "errors")
            }
            for position, probe in enumerate(self.probes):
                prefix = f"{model}{position}."
                merged |= _prefixed(prefix, probe.merge([_under(prefix, part) for part in parts]))
        return merged

    def run(self, run: Run, name: str | None) -> list[Measured]:
        inputs = [centres.values for centres in self.models.values()]
        found = run.read("label" if name == "label" else "measure", name, self.take, self.merge, inputs)
        results = []
        for model in (_under(f"{position}.", found) for position in range(len(self.models))):
            probed = [_under(f"{position}.", model) for position in range(len(self.probes))]
            results.append(
                Measured(float(model["inertia"][0]), model["sizes"], model["masses"], model["errors"], probed)
            )
        return results


def as_models(centres: Sequence[Floats], names: Sequence[Name] = ()) -> dict[Name, Centres]:
    return {name: Centres(pad_rows(values)) for name, values in zip(names or names_for(centres), centres, strict=True)}


def measure(
    data: "Problem",
    centres: Sequence[Floats],
    probes: Sequence[Probe] = (),
    name: str | None = "measure",
    anchors: bool = False,
    names: Sequence[Name] = (),
) -> list[Measured]:
    """One read for all the sets of centres, checkpointed under `name`. With `anchors`, Lloyd can go on from it."""
    anchoring = Anchoring.of(data.space, data.units if anchors else None, data.plan, len(centres))
    return Measuring(as_models(centres, names), probes, anchoring).run(data, name)
