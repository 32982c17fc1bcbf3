"""A batch of rows for `partial_fit`: checked, and then summed by cluster under any centres."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import Any, NamedTuple, Protocol

from dkmeans.blocks.block import Block, join
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import as_block
from dkmeans.blocks.exact import UNIT_VECTORS, AnySums, Extent, add_sums, add_totals, units_for
from dkmeans.blocks.single_step import step_for, stored_extent
from dkmeans.engine.budget import WORK_FOR_A_THREAD, row_cost
from dkmeans.engine.context import Context
from dkmeans.fit.checks import BadValue, Checks, check_weights
from dkmeans.fit.labelling import Labelled, Labeller
from dkmeans.fit.measure import measure
from dkmeans.fit.planning.needs import SampleSizes, expected_limbs, needs_of
from dkmeans.fit.runner import Runner
from dkmeans.fit.survey import Survey, SurveyPass
from dkmeans.limits import LARGEST_VALUE, SMALLEST_SPREAD
from dkmeans.model import Floats, Model
from dkmeans.readers.rows import is_in_memory, read_rows
from dkmeans.readers.source import Source
from dkmeans.threads import default_threads, map_directly

_MOST_HELD = 2**22
"""The values of the largest batch that is taken as one block. Beside a larger one's work, planning passes is cheap."""
_SCANS = 2
"""A batch costs about this many assignments, with its check, sums and distances."""
_SAMPLE_ROWS = 4096
"""About how many rows of a batch may be drawn as new centres."""


class Batch(Protocol):
    is_sparse: bool

    def sample(self) -> Block:
        """Some of the usable rows that have weight."""

    def sums(self, centres: Any) -> tuple[AnySums, float]:
        """The exact sums of each centre's nearest rows, and their inertia. Sparse rows take sparse centres."""


def is_small(source: Source, context: Context) -> bool:
    """Whether the rows are in memory, and so few that a copy of them needs no budget."""
    return is_in_memory(source.data) and source.stored <= _MOST_HELD and context.memory is None


def _survey_pass(source: Source, model: Model) -> SurveyPass:
    checks = Checks.of(source, model.options["missing"], model.space.cosine)
    return SurveyPass(model.space, checks, 0, max(1, source.rows // _SAMPLE_ROWS), False)


class HeldBatch:
    """A copy of rows that `is_small`. A call on a few thousand takes a fraction of a millisecond, too short to plan."""

    def __init__(self, source: Source, model: Model) -> None:
        self._source, self._model, rows = source, model, source.rows
        self.is_sparse = source.sparsity is not None
        count = int(rows * _SCANS * row_cost(source.width, len(model.centers)) // WORK_FOR_A_THREAD)
        count = min(count, rows, default_threads()) if count > 1 else 1
        spans = [(rows * i // count, rows * (i + 1) // count) for i in range(count)]
        self.parts, extents = zip(*map_directly(self._read, spans, count), strict=True)
        points, weights = reduce(Extent.including, extents), None
        if source.weights is not None:
            weights = reduce(Extent.including, (Extent.of(part.weights_or_ones) for part in self.parts))
        self._units = units_for(UNIT_VECTORS if model.space.cosine else points, weights, rows)

    def sample(self) -> Block:
        return join([self._survey(part).sample for part in self.parts])

    def sums(self, centres: Any) -> tuple[AnySums, float]:
        step = step_for(self._model.space, centres, self._units)
        sums, totals = zip(*map_directly(step, self.parts, len(self.parts)), strict=True)
        return add_sums(sums), add_totals(totals)[0]

    def _read(self, span: tuple[int, int]) -> tuple[Block, Extent]:
        """Copy some rows, refuse bad values, and give the extent of the rest. Only something amiss takes a survey."""
        source = self._source
        weights = None if source.weights is None else read_rows(source.weights, *span)
        part = as_block(read_rows(source.data, *span).copy(), weights, start=span[0])
        extent = stored_extent(part)
        if extent.largest > LARGEST_VALUE or (self._model.space.cosine and extent.finest < SMALLEST_SPREAD):
            return part, self._survey(part).columns.extent
        check_weights(part)
        return part, extent

    def _survey(self, part: Block) -> Survey:
        try:
            return _survey_pass(self._source, self._model).visit(part, None)  # type: ignore[arg-type]
        except BadValue as bad:
            raise bad.explain(self._source) from None


class _SumsCollector(NamedTuple):
    units: Floats

    def collect(self, labelled: Labelled) -> AnySums:
        block, labeller = labelled.block, labelled.labeller
        return block.move_rows(block.zero_sums(labeller.k, self.units), labeller.space, labelled.labels)

    def merge(self, parts: Sequence[AnySums]) -> AnySums:
        return add_sums(parts)


class _ReadBatch:
    """Rows of any number, in passes."""

    def __init__(self, runner: Runner, step: SurveyPass) -> None:
        self._runner, self._space = runner, step.space
        self.is_sparse = runner.source.sparsity is not None
        self._survey = runner.read("survey", None, step.visit, step.merge)

    def sample(self) -> Block:
        return self._survey.sample

    def sums(self, centres: Any) -> tuple[AnySums, float]:
        points = UNIT_VECTORS if self._space.cosine else self._survey.columns.extent
        collector = _SumsCollector(units_for(points, self._survey.weights_extent, self._runner.source.rows))
        labeller = Labeller(Centres(centres), self._space) if self.is_sparse else Labeller.of(centres, self._space)
        [measured] = measure(self._runner, [labeller], [collector])
        return measured.collected[0], measured.inertia


@contextmanager
def read_batch(source: Source, model: Model, context: Context) -> Iterator[Batch]:
    step = _survey_pass(source, model)
    limbs = expected_limbs(source, model.space.cosine, model.options["missing"] == "mean")
    needs = needs_of(source, [2 * len(model.centers)], limbs, SampleSizes(source.rows // step.period))
    with Runner(source, context, needs) as runner:
        yield _ReadBatch(runner, step)
