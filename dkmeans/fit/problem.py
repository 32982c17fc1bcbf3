"""A source that is being fitted: its survey, its space and its sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from numpy.typing import NDArray

from dkmeans import limits
from dkmeans.blocks.dense import ONE, Extent, Floats, to_points
from dkmeans.engine.budget import Needs
from dkmeans.engine.context import Context
from dkmeans.errors import DataError, OptionError
from dkmeans.fit import survey
from dkmeans.fit.checks import Checks, check_shape
from dkmeans.fit.runner import Run, needs_of
from dkmeans.fit.sampling import Sample, sample_rows, search_rows
from dkmeans.fit.survey import Survey
from dkmeans.kernels.sums.limbs import grid
from dkmeans.model import Space
from dkmeans.options.fitting import Settings, check_count
from dkmeans.readers.source import Source


def units_for(extent: Extent, of_weights: Extent | None, rows: int) -> Floats:
    """The grid on which sums of weighted points, and of the weights, are exact."""
    return grid(*(extent if of_weights is None else extent.including(ONE).times(of_weights)), rows)


@dataclass(frozen=True)
class Projection:
    """Stored rows as points of the fitted space, about their mean."""

    space: Space
    middle: Floats

    def __call__(self, rows: NDArray[Any]) -> Floats:
        return (to_points(rows, self.space) - self.middle) * self.space.factors


class Problem(Run):
    """Planning reads nothing; the first use of `survey`, `space` or `sample` makes the survey."""

    def __init__(
        self, source: Source, settings: Settings, context: Context, ks: Sequence[int], wants_sample: bool = True
    ) -> None:
        self.source, self.settings = source, settings
        self.warnings = list(source.warnings)
        self._wants_sample = wants_sample or not settings.starts_as_given
        check_shape(source)
        self.check_ks(ks, source.rows)
        self._ks = ks = [int(k) for k in ks]
        usual_limbs = (2 if source.data.dtype.kind == "f" else 1) + 2 * (source.weights is not None)
        super().__init__(source, context, self._needs(ks, usual_limbs))

    def check_ks(self, ks: Sequence[int], rows: int) -> None:
        for k in ks:
            check_count("n_clusters", k)
        if max(ks) > limits.MAX_CLUSTERS:
            raise OptionError(f"K={max(ks):,} is past the limit of {limits.MAX_CLUSTERS:,} clusters.")
        if rows < max(ks):
            raise DataError(f"{self.source.name} has fewer usable rows than clusters: n_samples={rows}, K={max(ks)}.")

    def make_room(self, ks: Sequence[int]) -> None:
        """Before fitting these Ks together."""
        self.check_ks(ks, self.survey.rows)
        self.revise(self._needs(ks, len(self.units)))

    def _needs(self, ks: Sequence[int], limbs: int) -> Needs:
        shape = self.source.rows, self.source.features, max(ks)
        sampled = self.source.rows // self._period(self.source.rows)
        searched = 0 if self.settings.starts_as_given else min(sampled, 2 * search_rows(*shape))
        return needs_of(
            self.source,
            list(ks) * self.settings.restarts,
            limbs,
            sampled,
            searched,
        )

    def _period(self, usable: int) -> int:
        wanted = sample_rows(usable, self.source.features, max(self._ks)) if self._wants_sample else 1
        return max(1, usable // max(wanted, 1))

    @property
    def survey(self) -> Survey:
        return self._surveyed[0]

    @property
    def space(self) -> Space:
        return self._surveyed[1]

    @cached_property
    def units(self) -> Floats:
        return units_for(self.survey.extent, self.survey.weights_extent, self.source.rows)

    def sample(self, size: int) -> Sample:
        """About `size` usable rows, drawn evenly, or all of the survey's sample if that has fewer."""
        return self.survey.sample.thinned(size, self.settings.seed + 1)

    def run_tasks(self, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        return self.passes.run_tasks(calls)

    @cached_property
    def _surveyed(self) -> tuple[Survey, Space]:
        settings, source = self.settings, self.source
        space, checks = (
            Space.plain(source.features, settings.metric == "cosine"),
            Checks.of(source, settings.missing, settings.metric == "cosine"),
        )
        if settings.missing == "mean":
            found = self.read("survey", "means", partial(survey.take_means, checks), survey.merge_exact)
            space = replace(space, fill=survey.column_means(found, source.feature_names))
        period = self._period(source.rows)
        while True:
            surveyor = survey.Surveyor(space, checks, settings.seed, period, settings.scale == "standard")
            found = self.read("survey", f"survey-{period}", surveyor.take, survey.merge)
            surveyed = survey.conclude(found, period, space, source.name)
            # Where most rows are skipped or weigh nothing, the sample is too thin to search: draw it again.
            drawn = len(surveyed.sample.rows)
            enough = search_rows(surveyed.weighty_rows, source.features, max(self._ks)) // 4
            if period == 1 or drawn >= max(enough, max(self._ks)) or not self._wants_sample:
                break
            period = max(1, min(period // 2, period * max(drawn, 1) // (4 * enough + 1)))
        if settings.scale:
            space = replace(space, factors=survey.scale_factors(settings.scale, found, surveyed))
        return surveyed, space
