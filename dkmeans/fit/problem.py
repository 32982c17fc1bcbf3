"""A fit's input and settings, with what the first read finds: the survey, the space and the sample."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from dkmeans import limits
from dkmeans.blocks.block import Block
from dkmeans.blocks.exact import UNIT_VECTORS, units_for
from dkmeans.engine.budget import Needs
from dkmeans.engine.context import Context
from dkmeans.errors import DataError, OptionError
from dkmeans.fit.checks import Checks, check_shape, scale_warnings
from dkmeans.fit.missing import emptiest_column
from dkmeans.fit.planning.needs import SampleSizes, expected_limbs, needs_of
from dkmeans.fit.planning.sampling import (
    FIRST_CENTRES,
    coded_rows,
    sample_rows,
    search_rows,
    seeds_wanted,
    suits_growth,
    thinned,
)
from dkmeans.fit.runner import Runner
from dkmeans.fit.sizes.bounds import Bounds, check_bounds, with_room_to_balance
from dkmeans.fit.survey import MeansPass, Survey, SurveyPass, column_means
from dkmeans.model import Floats, Space
from dkmeans.options.fitting import Settings, check_count
from dkmeans.readers.columns.meanings import share_positions
from dkmeans.readers.source import Source


class Problem(Runner):
    """Making one only plans; the first use of `survey`, `space` or `sample` reads the input.

    A fit from given centres draws no sample, unless it `wants_sample` for scores or a report.
    """

    def __init__(
        self, source: Source, settings: Settings, context: Context, ks: Sequence[int], wants_sample: bool = True
    ) -> None:
        self.source, self.settings = source, settings
        self.warnings = list(source.warnings)
        self._wants_sample = wants_sample or not settings.starts_as_given or settings.is_bounded
        self._ungrown: set[int] = set()
        check_shape(source)
        if source.feature_weights is not None and settings.metric == "cosine":
            raise OptionError("Feature weights cannot be combined with the cosine metric, which normalises whole rows.")
        self._check_ks(ks, source.rows)
        check_bounds(source, settings, ks)
        self.ks = [int(k) for k in ks]
        super().__init__(
            source,
            context,
            self._needs(self.ks, expected_limbs(source, settings.metric == "cosine", settings.missing == "mean")),
        )

    @property
    def survey(self) -> Survey:
        return self._surveyed[0]

    @property
    def space(self) -> Space:
        return self._surveyed[1]

    @cached_property
    def units(self) -> Floats:
        """Of the limbs in which this input's sums are exact."""
        extent = UNIT_VECTORS if self.space.cosine else self.survey.columns.extent
        return units_for(extent, self.survey.weights_extent, self.source.rows)

    def sample(self, size: int) -> Block:
        """About `size` usable rows, drawn evenly, or all of the survey's sample if that has fewer."""
        return thinned(self.survey.sample, size, self.settings.seed + 1)

    def make_room(self, ks: Sequence[int]) -> None:
        """Divide the memory anew, to fit these Ks together."""
        self._blame_missing_values(self.survey.rows, max(ks))
        self._check_ks(ks, self.survey.rows)
        if self.settings.is_bounded:
            Bounds.of(self.settings, self.survey.rows, ks[0])
        self.replan(self._needs(ks, len(self.units)))

    def _check_ks(self, ks: Sequence[int], rows: int) -> None:
        for k in ks:
            check_count("n_clusters", k)
        if max(ks) > limits.MAX_CLUSTERS:
            raise OptionError(f"K={max(ks):,} is past the limit of {limits.MAX_CLUSTERS:,} clusters.")
        if rows < max(ks):
            raise DataError(f"{self.source.name} has fewer usable rows than clusters: n_samples={rows}, K={max(ks)}.")

    def _blame_missing_values(self, rows: int, k: int) -> None:
        """Refuse too few usable `rows`, if there is a column to name as the cause."""
        if rows < k and (cause := emptiest_column(self.source)):
            raise DataError(f"{self.source.name} has {rows:,} usable rows, too few for K={k}.{cause}")

    def grows_to(self, k: int) -> bool:
        """Whether the search for this K goes on by shortlists."""
        return (
            self.settings.has_auto_init
            and not self.source.sparsity
            and suits_growth(self.source.rows, self.source.features, k)
            and k not in self._ungrown
        )

    def give_up_growth(self, ungrown: set[int], ks: Sequence[int]) -> None:
        """Prepare to search for these of `ks` on the survey's sample, which may have to be drawn again, larger."""
        period = self._first_period()
        self._ungrown |= ungrown
        self.make_room(ks)
        if self._first_period() < period:
            del self._surveyed

    def _sampled_k(self, ks: Sequence[int]) -> int:
        """The most centres that are found on the survey's sample."""
        return max(FIRST_CENTRES if self.grows_to(k) else k for k in ks)

    def _needs(self, ks: Sequence[int], limbs: int) -> Needs:
        source, grown = self.source, max((k for k in ks if self.grows_to(k)), default=0)
        sampled = source.rows // self._first_period()
        searched = min(sampled, 2 * self._search_rows(source.rows, self._sampled_k(ks)))
        sizes = SampleSizes(
            sampled,
            0 if self.settings.starts_as_given else searched,
            seeds_wanted(self._sampled_k(ks), source.sparsity is not None),
            grown and coded_rows(source.rows, grown, self.settings.effort),
            grown,
        )
        needs = needs_of(source, list(ks) * self.settings.restarts, limbs, sizes)
        return with_room_to_balance(needs, source.rows) if self.settings.is_bounded else needs

    def _search_rows(self, rows: int, k: int) -> int:
        return search_rows(rows, self.source.width, k, self.source.sparsity is not None)

    def _first_period(self) -> int:
        source = self.source
        wanted = sample_rows(source.rows, source.width, self._sampled_k(self.ks), source.sparsity is not None)
        return max(1, self.source.rows // max(wanted if self._wants_sample else 1, 1))

    def _factors(self, survey: Survey) -> Floats:
        source, factors = self.source, np.ones(self.source.features)
        if self.settings.scale:
            factors = survey.scale_factors()
            factors[share_positions(source.feature_names, source.reading)] = 1
        elif self.settings.metric != "cosine" and source.feature_weights is None:
            self.warnings += (doubt for doubt in scale_warnings(source, survey.variance) if doubt not in self.warnings)
        return factors if source.feature_weights is None else factors * source.feature_weights**0.5

    @cached_property
    def _surveyed(self) -> tuple[Survey, Space]:
        settings, source, cosine = self.settings, self.source, self.settings.metric == "cosine"
        space, checks = Space.plain(source.features, cosine), Checks.of(source, settings.missing, cosine)
        if settings.missing == "mean":
            means = MeansPass(checks)
            totals = self.read("survey", "means", means.visit, means.merge)
            space = replace(space, fill=column_means(totals, source.feature_names))
        period = self._first_period()
        while True:
            step = SurveyPass(space, checks, settings.seed, period, settings.scale == "standard")
            survey = self.read("survey", f"survey-{period}", step.visit, step.merge)
            if not survey.rows:  # Fewer than K will do for a stream's first batch, so `make_room` judges those.
                self._blame_missing_values(0, min(self.ks))
            survey.check(source.name, cosine)
            # Where most rows are skipped or weigh nothing, the sample is too thin to search: draw it again.
            k = self._sampled_k(self.ks)
            drawn, enough = survey.sample.size, self._search_rows(survey.weighted_rows, k) // 4
            if period == 1 or drawn >= max(enough, k) or not self._wants_sample:
                return survey, replace(space, factors=self._factors(survey))
            period = max(1, min(period // 2, period * max(drawn, 1) // (4 * enough + 1)))
