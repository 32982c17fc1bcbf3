"""Applying a model to rows that no survey has seen."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.assignment import Assignment, Centres
from dkmeans.blocks.dense import Floats
from dkmeans.engine.context import Context
from dkmeans.engine.loading import Block
from dkmeans.fit.checks import LARGEST_VALUE, Checks, check_shape
from dkmeans.fit.iteration import Anchoring
from dkmeans.fit.measure import Measured, Measuring, Probe, as_models
from dkmeans.fit.runner import Run, needs_of
from dkmeans.kernels.dense.distance_table import distance_table
from dkmeans.kernels.dense.rows import view_rows
from dkmeans.kernels.space import pad_rows
from dkmeans.model import Model, Space
from dkmeans.readers.source import Source


def measure_model(
    source: Source,
    model: Model,
    context: Context,
    make_probes: Callable[[Sequence[int]], Sequence[Probe]] = lambda edges: (),
) -> tuple[Measured, float]:
    """One read; the second value is `Run.reads`."""
    check_shape(source)
    with Run(source, context, needs_of(source, [len(model.centers)])._replace(passes_once=True)) as run:
        anchoring, checks = (
            Anchoring.of(model.space, None, run.plan, 1),
            Checks.of(source, model.options["missing"], model.space.cosine),
        )
        return Measuring(as_models([model.centers]), make_probes(run.edges), anchoring, checks).run(run, "label")[
            0
        ], run.reads


class Predictor:
    """Per-row results for one block at a time."""

    def __init__(self, centres: Floats, space: Space, ids: NDArray[np.int32] | None) -> None:
        self.centres = centres
        self.k, self._centres, self._space, self._ids = len(centres), Centres(pad_rows(centres)), space, ids

    def labels(self, block: Block, checks: Checks) -> NDArray[np.int32]:
        anchor = Assignment(block.rows, None, self._space, self.k, None)
        anchor.step(self._centres)
        if anchor.is_doubtful():
            checks.check_values(block)
        return anchor.labels if self._ids is None else np.append(self._ids, np.int32(-1))[anchor.labels]

    def distances(self, block: Block, checks: Checks, out: NDArray[Any]) -> NDArray[Any]:
        """To every centre; NaN for a skipped row."""
        rows = view_rows(block.rows, self._space)
        if not distance_table(rows, self._centres.packed(rows), out) < LARGEST_VALUE:
            checks.check_values(block)
        return out
