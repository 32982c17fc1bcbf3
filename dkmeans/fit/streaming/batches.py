"""A batch of rows for `partial_fit`: checked, and then summed by cluster under any centres."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from itertools import pairwise
from typing import NamedTuple, Protocol

from dkmeans.blocks.block import Block, join
from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import as_block
from dkmeans.blocks.exact import UNIT_VECTORS, AnySums, Extent, add_sums, add_totals, units_for
from dkmeans.engine.budget import WORK_FOR_A_THREAD, row_cost
from dkmeans.engine.context import Context
from dkmeans.fit.checks import BadValue, Checks
from dkmeans.fit.labelling import Labelled, Labeller
from dkmeans.fit.measure import measure
from dkmeans.fit.needs import SampleSizes, expected_limbs, needs_of
from dkmeans.fit.runner import Runner
from dkmeans.fit.survey import Survey, SurveyPass
from dkmeans.model import Floats, Labels, Model, Space
from dkmeans.readers.rows import is_in_memory, read_rows
from dkmeans.readers.source import Source
from dkmeans.threads import default_threads, map_directly

_MOST_HELD = 2**22
"""The values of the largest batch that is taken as one block. Beside a larger one's work, planning passes is cheap."""
_SCANS = 2
"""A batch costs about this many assignments, with its survey, sums and distances."""
_FEW = 128
"""Up to this K, rows are summed as they are labelled. With more, the margins that come with that cost too much."""
_SAMPLE_ROWS = 4096
"""About how many rows of a batch may be drawn as new centres."""


class Batch(Protocol):
    def sample(self) -> Block:
        """Some of the usable rows that have weight."""

    def sums(self, centres: Floats) -> tuple[AnySums, float]:
        """The exact sums of each centre's nearest rows, and their inertia."""


def is_small(source: Source, context: Context) -> bool:
    """Whether the rows are in memory, and so few that a copy of them needs no budget."""
    return is_in_memory(source.data) and source.stored <= _MOST_HELD and context.memory is None


@contextmanager
def batch_of(source: Source, model: Model, context: Context) -> Iterator[Batch]:
    space, period = model.space, max(1, source.rows // _SAMPLE_ROWS)
    step = SurveyPass(space, Checks.of(source, model.options["missing"], space.cosine), 0, period, False)
    if is_small(source, context):
        yield _HeldBatch(source, step, len(model.centers))
        return
    limbs = expected_limbs(source, space.cosine, model.options["missing"] == "mean")
    needs = needs_of(source, [2 * len(model.centers)], limbs, SampleSizes(source.rows // period))
    with Runner(source, context, needs) as runner:
        yield _ReadBatch(runner, step)


def _units(surveys: Sequence[Survey], space: Space, rows: int) -> Floats:
    points = UNIT_VECTORS if space.cosine else reduce(Extent.including, (each.columns.extent for each in surveys))
    weights = [each.weights_extent for each in surveys if each.weights_extent]
    return units_for(points, reduce(Extent.including, weights) if weights else None, rows)


class _HeldBatch:
    """Rows in memory. A call on a few thousand lasts a fraction of a millisecond, too short to plan passes for."""

    def __init__(self, source: Source, step: SurveyPass, k: int) -> None:
        rows, self._space = source.rows, step.space
        count = int(rows * _SCANS * row_cost(source.width, k) // WORK_FOR_A_THREAD)
        count = min(count, rows, default_threads()) if count > 1 else 1
        self._parts = [_read(source, *span) for span in pairwise(rows * i // count for i in range(count + 1))]
        try:
            surveys = map_directly(lambda part: step.visit(part, None), self._parts, count)  # type: ignore[arg-type]
        except BadValue as bad:
            raise bad.explain(source) from None
        self._samples, self._units = [each.sample for each in surveys], _units(surveys, step.space, rows)

    def sample(self) -> Block:
        return join(self._samples)

    def sums(self, centres: Floats) -> tuple[AnySums, float]:
        space, units, k, held = self._space, self._units, len(centres), Centres(self._parts[0].hold_centres(centres))

        def visit(part: Block) -> tuple[AnySums, tuple[float, float]]:
            if k <= _FEW:
                assignment = part.assignment(space, k, units)
                sums, labels = assignment.update(held), assignment.labels
            else:
                sums = _sums(part, labels := part.labels(space, held)[0], k, space, units)
            return sums, part.distances(space, held, labels).total

        sums, totals = zip(*map_directly(visit, self._parts, len(self._parts)), strict=True)
        return add_sums(sums), add_totals(totals)[0]


def _read(source: Source, start: int, stop: int) -> Block:
    weights = None if source.weights is None else read_rows(source.weights, start, stop)
    return as_block(read_rows(source.data, start, stop), weights, start=start)


def _sums(block: Block, labels: Labels, k: int, space: Space, units: Floats) -> AnySums:
    return block.move_rows(block.zero_sums(k, units), space, labels)


class _SumsCollector(NamedTuple):
    units: Floats

    def collect(self, labelled: Labelled) -> AnySums:
        return _sums(labelled.block, labelled.labels, labelled.labeller.k, labelled.labeller.space, self.units)

    def merge(self, parts: Sequence[AnySums]) -> AnySums:
        return add_sums(parts)


class _ReadBatch:
    """Rows of any number, in passes."""

    def __init__(self, runner: Runner, step: SurveyPass) -> None:
        self._runner, self._space = runner, step.space
        self._survey = runner.read("survey", None, step.visit, step.merge)

    def sample(self) -> Block:
        return self._survey.sample

    def sums(self, centres: Floats) -> tuple[AnySums, float]:
        collector = _SumsCollector(_units([self._survey], self._space, self._runner.source.rows))
        [measured] = measure(self._runner, [Labeller.of(centres, self._space)], [collector])
        return measured.collected[0], measured.inertia
