"""Bounds on the clusters' sizes: whether they can be met, and how much work and memory go into meeting them."""

from collections.abc import Sequence
from typing import NamedTuple

from dkmeans.engine.budget import Needs
from dkmeans.errors import OptionError
from dkmeans.fit.checks import Checks
from dkmeans.kernels.sizes.transport import graph_bytes
from dkmeans.limits import MAX_BOUNDED_CLUSTERS, MAX_TIGHT_CLUSTERS
from dkmeans.options.fitting import Settings
from dkmeans.readers.source import Source

FEWEST_LISTED = 5
"""A candidate's cheapest centres, while prices are nearly right. With three further choices, that makes eight."""
_CHOICES = 2**20
"""Of all candidates together, unless K is large. Solving on so many takes about a tenth of a second."""
_MOST_TABULATED = 64
"""With more centres, a screen lists the few cheapest sooner than all can be measured."""
_CHOICE_BYTES = 56
"""A label, a cost and a flow; the first two again while parts are joined; and NumPy's temporary arrays."""


class Bounds(NamedTuple):
    least: int
    most: int

    @classmethod
    def of(cls, settings: Settings, rows: int, k: int) -> "Bounds":
        """For this many usable rows. Raises if they cannot be met, or are too tight for so many clusters."""
        floor, ceiling = rows // k, -(-rows // k)
        least, most = (floor, ceiling) if settings.equal_sizes else (settings.size_min or 0, settings.size_max or rows)
        if least > floor or most < ceiling:
            raise OptionError(
                f"{rows:,} rows cannot make {k:,} clusters of "
                + (f"at least {least:,}" if least > floor else f"at most {most:,}")
                + f" rows each. Up to --size-min {floor} would do, and from --size-max {ceiling} on."
            )
        roomy = -(-6 * rows // (5 * k))  # A fifth above the mean.
        if k > MAX_TIGHT_CLUSTERS and (least > 1 or most < roomy):
            raise OptionError(
                f"K={k:,} is past the limit of {MAX_TIGHT_CLUSTERS:,} clusters with bounds as tight as these. "
                f"--size-max {roomy} or more would do, with no other bound."
            )
        return cls(least, min(most, rows))

    def scaled(self, part: int, whole: int) -> "Bounds":
        """For `part` of `whole` rows. They are rounded outwards, and so can still be met."""
        return Bounds(self.least * part // whole, -(-self.most * part // whole))


def check_bounds(source: Source, settings: Settings, ks: Sequence[int]) -> None:
    """Refuse what can be refused before any row is read."""
    if not settings.is_bounded:
        return
    if len(ks) > 1:
        raise OptionError("A sweep cannot keep bounds on the sizes, which suit one K; choose K first, and fit that.")
    if ks[0] > MAX_BOUNDED_CLUSTERS:
        raise OptionError(f"K={ks[0]:,} is past the limit of {MAX_BOUNDED_CLUSTERS:,} clusters of bounded size.")
    checks = Checks.of(source, settings.missing, settings.metric == "cosine")
    may_skip = checks.cosine or (checks.allows_nan and settings.missing != "mean")
    if not may_skip or (settings.size_min or 0) * ks[0] > source.rows:
        Bounds.of(settings, source.rows, ks[0])


def fits_table(rows: int, k: int) -> bool:
    """Whether to measure every row against every centre, so that one round finds the cheapest assignment."""
    return rows * k <= _CHOICES and k <= _MOST_TABULATED


def wanted_candidates(rows: int, k: int, listed: int = FEWEST_LISTED) -> int:
    """About how many a round draws. It grows faster than the rows that sampling leaves on the wrong side."""
    useful = max(2048, 128 * k, round(k * (rows / k) ** (2 / 3)))
    return min(useful, max(_CHOICES, 512 * k) // (listed + 3))


def most_listed(k: int) -> int:
    """As many as leave about eight candidates for each cluster."""
    return min(k, max(32, _CHOICES // (8 * k)))


def with_room_to_balance(needs: Needs, rows: int) -> Needs:
    """Blocks then share their sums and keep no assignments, of which prices can make no use."""
    k, needs = needs.largest_k, needs.leaner or needs
    shapes = [(min(rows, 2 * wanted_candidates(rows, k, n)), n + 3) for n in (FEWEST_LISTED, most_listed(k))]
    if k <= _MOST_TABULATED:  # Of all rows, or of a sample.
        shapes.append((min(rows, _CHOICES // k), k))
    room = max(count * choices * _CHOICE_BYTES + graph_bytes(count, choices, k) for count, choices in shapes)
    kernels = *needs.kernels, "cheapest"
    return needs._replace(centres=needs.centres + room, shares_sums=True, kernels=kernels, leaner=None)
