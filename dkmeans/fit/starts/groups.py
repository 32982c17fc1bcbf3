"""An index of many centres: they are clustered into groups, and a row looks only in the groups nearest to it."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.coded.codes import BIAS, SQUARE, WEIGHT, Codes
from dkmeans.kernels.coded.hartigan import Clusters, empty_clusters, move
from dkmeans.kernels.coded.shortlists import PAGE, ROWS, Pages, choose_groups, empty_stripes, renew_shortlists
from dkmeans.kernels.jit import aligned, padded
from dkmeans.kernels.space import SINGLES
from dkmeans.model import Labels
from dkmeans.threads import map_directly

_GROUP = 48
"""Centres in a group, on average. From 24 to 96, it makes little difference."""
_ITERATIONS = 4
"""Of Lloyd's algorithm on the centres. More gave no better shortlists."""
_BATCH = 2048
"""Rows that one thread takes at a time, unless there are so many groups that each would get only a few of them."""


def _pages(codes: Codes, members: NDArray[Any], groups: NDArray[Any], count: int) -> Pages:
    """Lay out the `members` of `codes`, which are in these of `count` groups. Each group begins a page."""
    sizes, order = np.bincount(groups, minlength=count), np.argsort(groups, kind="stable")
    starts = np.cumsum([0, *-(-sizes // PAGE)])
    numbers = np.full((starts[-1], PAGE), -1, np.int32)
    unused_before = starts[:-1] * PAGE - (np.cumsum(sizes) - sizes)  # Lanes that earlier groups leave empty.
    numbers.flat[np.arange(len(order)) + unused_before[groups[order]]] = members[order]
    used = padded(codes.width, SINGLES) // 4 if codes.in_bytes else codes.width
    words = aligned((len(numbers), used, PAGE), np.int32)
    for first in range(0, len(numbers), 64):
        words[first : first + 64] = codes.words[numbers[first : first + 64], :used].transpose(0, 2, 1)
    scalars = codes.scalars[numbers, : BIAS + 1]
    scalars[numbers < 0, SQUARE] = math.inf
    return Pages(words, np.ascontiguousarray(scalars.transpose(0, 2, 1)), numbers, starts)


class CentreGroups:
    """The groups start at random, so that each new index finds neighbours that the last one kept apart."""

    def __init__(self, clusters: Clusters, random: np.random.Generator, threads: int) -> None:
        self._clusters, self._threads = clusters, threads
        codes, live = clusters.codes, np.flatnonzero(clusters.masses)
        codes.scalars[:, WEIGHT] = 1
        groups = np.full(len(codes.words), -1, np.int32)
        self.count = max(1, len(live) // _GROUP)
        groups[random.choice(live, self.count, replace=False)] = np.arange(self.count)
        for _ in range(_ITERATIONS):
            means = empty_clusters(self.count, codes.width, codes.in_bytes)
            move(codes, groups, np.full_like(groups, -1), means, aligned(means.centres.shape[1], np.float32))
            used = np.flatnonzero(means.masses)
            self._means = _pages(means.codes, used, np.zeros_like(used), 1)
            nearest = map_directly(partial(self._probes, codes, 1, _BATCH), range(0, len(groups), _BATCH), threads)
            groups[live] = np.concatenate([probes[:, 0] for probes in nearest])[live]
        self._pages = _pages(codes, live, groups[live], self.count)

    def renew(self, rows: Codes, shortlists: Labels, probed: int) -> None:
        """Improve `shortlists`, which are those of the first `rows`, from the `probed` groups nearest to each row."""
        rows = rows._replace(words=rows.words[: len(shortlists)])
        length = max(_BATCH, min(8 * ROWS * self.count // probed, -(-len(shortlists) // self._threads)))

        def renew_batch(start: int) -> None:
            probes, clusters = self._probes(rows, probed, length, start), self._clusters
            work = empty_stripes(len(probes)), np.empty(self.count, np.int64), np.empty(probes.size + ROWS, np.int32)
            renew_shortlists(rows, start, probes, clusters.codes, clusters.masses, self._pages, shortlists, work)

        map_directly(renew_batch, range(0, len(shortlists), length), self._threads)

    def _probes(self, rows: Codes, count: int, length: int, start: int) -> Labels:
        """The `count` groups near each of up to `length` rows from `start` on."""
        probes = np.empty((min(length, len(rows.words) - start), count), np.int32)
        choose_groups(rows, start, self._means, probes, np.empty(ROWS, np.int32), empty_stripes(ROWS))
        return probes
