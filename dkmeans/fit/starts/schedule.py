"""The steps by which `growth` goes from the first centres to K. They depend on K, the width and the effort alone."""

import math
from itertools import pairwise
from typing import NamedTuple

from dkmeans.fit.planning.sampling import FIRST_CENTRES, OVERSHOOT, Effort

_GROWTH = 1.8
"""Each round of splits multiplies the centres by this: the tightest fifth of the clusters are left alone."""
_WIDE_SCAN = 3
"""The last swap's scan probes this many times as many groups, since no other follows it."""
_LAST_SWAP = 0.15
"""Each swap moves fewer centres, down to this share of the overshoot, to disturb less of what the earlier found."""
MOST_REPEATS = 24
"""Of the swaps past the effort's number, and of the last relocations."""


class Step(NamedTuple):
    """Split until there are `k` centres, or remove down to it; if there are `probes`, scan and relocate."""

    k: int
    probes: float = 0
    relocations: int = 0
    by_radius: bool = False
    """Wide clusters are split first. Small groups that are merged can hold less error than one large group."""
    repeats: bool = False
    """It is a further swap, which is made for as long as the one before has gained much."""
    rows: float = math.inf
    """From its scan on, only this many rows take part."""


def schedule(k: int, width: int, effort: Effort) -> list[Step]:
    first, most = FIRST_CENTRES, int(k * OVERSHOOT)
    levels = math.ceil(math.log(most / first, _GROWTH))
    sizes = [round(first * (most / first) ** (level / levels)) for level in range(1, levels + 1)]
    scanned = sizes[::-3]  # Every third round, counting back from the last. What a scan misses, later ones find.
    # Rows can join only at the start or at a scan, so enough join there for the centres at the next scan.
    rows_each = max(16, effort.early_rows * width)
    rows = {size: rows_each * later for size, later in pairwise([first, *reversed(scanned), math.inf])}
    steps = [Step(first, rows=rows[first])]
    steps += (Step(size, effort.probes, 1, rows=rows[size]) if size in scanned else Step(size) for size in sizes)
    for swap in range(1, effort.swaps + 1):
        extra, is_last = (OVERSHOOT - 1) * _LAST_SWAP ** (swap / effort.swaps), swap == effort.swaps
        steps += Step(k), Step(k + math.ceil(k * extra), effort.probes * (_WIDE_SCAN if is_last else 1), 2, is_last)
    return [*steps, Step(k), steps[-1]._replace(repeats=True), Step(k, 0, MOST_REPEATS)]
