"""The swap search carried on to many centres, where measuring every row against all of them is too dear.

From the first centres, the clusters with most error are split, again and again, until there are more than K. Then
swaps take turns: the centres that would be missed least are removed, and the worst clusters are split anew. Between
these, *relocations* move each row among the few centres on its shortlist, and *scans* renew the shortlists from an
index. A relocation costs 8 distances a row, and a scan some hundreds.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from operator import call
from typing import Any, NamedTuple

import numpy as np

from dkmeans.engine.context import Journal
from dkmeans.fit.planning.sampling import EFFORTS, OVERSHOOT
from dkmeans.fit.starts.coded_sample import Chunks, CodedSample, shuffled
from dkmeans.fit.starts.groups import CentreGroups
from dkmeans.fit.starts.schedule import MOST_REPEATS, Step, schedule
from dkmeans.fit.starts.search import Start
from dkmeans.kernels.coded.codes import LISTED, Codes
from dkmeans.kernels.coded.hartigan import Proposals, empty_clusters, empty_findings, move, note, propose
from dkmeans.kernels.coded.shortlists import add_to_shortlists
from dkmeans.kernels.jit import aligned
from dkmeans.model import Floats, Labels
from dkmeans.threads import map_directly

_WORTH_SPLITTING = 0.6
"""Of the mean error. In many dimensions a split takes one group off a cluster of many, so those must come first."""
_ENOUGH = 0.6
"""A round that makes this share of its splits is not repeated for the rest."""
_STILL_GAINING = np.array([25, 1000])
"""Swaps go on past the effort's number while one takes this many times its `settled` off the error, or off the error
by radius. That is a sign that distinct groups are still merged."""
_STANDS_OUT = 50
"""So is a fifth of the error by radius lying in clusters with this many times its mean. A swap of only those merges
no others by mistake."""
_HEIR = 0.8
"""Of the rows of a removed cluster and its neighbour, about the share that the neighbour ends with."""
_FEWEST_ROWS = 2**14
"""Working on fewer saves nothing."""
_CLEAR_OF_NOISE = 64
"""Codes serve while the error is this many times what they have lost."""


class Unfinished(NamedTuple):
    """A checkpoint, which the finished `Start` later replaces."""

    steps: int
    in_bytes: bool
    state: list[Any]


class Growth(NamedTuple):
    """One search for `k` centres."""

    k: int
    effort: str
    seed: int
    restart: int
    largest: float = 1
    """The share of the rows that a cluster should have at most."""

    @property
    def name(self) -> str:
        return f"grow-{self.k}-{self.restart}"

    def run(
        self,
        sample: CodedSample,
        threads: int = 1,
        folder: str | None = None,
        on_progress: Callable[[int, int], None] = lambda done, total: None,
        journal: Journal | None = None,
    ) -> Start | None:
        """None if the clusters become too tight for the sample's codes. What exceeds the memory goes to `folder`."""
        effort = EFFORTS[self.effort]
        search = _Search(sample, self.k, self.largest, effort.settled, threads, folder)
        steps = schedule(self.k, sample.width, effort)
        journal = journal if search.rows.is_in_memory else None  # A checkpoint is read back whole.
        saved = journal and journal.take(self.name)
        done = search.resume(saved) if saved and saved.in_bytes == sample.in_bytes else search.begin(steps[0])
        del saved
        for position in range(done, len(steps)):
            on_progress(position, len(steps))
            search.take(steps[position], np.random.default_rng([self.seed, self.k, self.restart, position]))
            if search.share == 1 and search.findings.errors.sum() < _CLEAR_OF_NOISE * sample.noise:
                return None
            if journal:
                journal.offer(self.name, Unfinished(position + 1, sample.in_bytes, search.state()))
        return search.result()


class _Search:
    def __init__(
        self, sample: CodedSample, k: int, largest: float, settled: float, threads: int, folder: str | None
    ) -> None:
        self._sample, self._k, self._settled, self._threads = sample, k, settled, threads
        self._largest = largest
        places, origin = int(k * OVERSHOOT) + 1, sample.rescaling[0] if sample.cosine else None
        self.clusters = empty_clusters(places, sample.width, sample.in_bytes, origin)
        self.findings = empty_findings(places)
        self._values = aligned(self.clusters.centres.shape[1], np.float32)
        self.share = np.ones(1)  # Of each chunk's rows, that take part.
        self._errors_at_k = np.full((2, 2), math.inf)  # Before and after the latest swap: plain, and by radius.
        self.rows = Chunks(sample.spare, folder)  # Of labels and shortlists.
        for size in sample.sizes:
            self.rows.append(np.full(size, -1, np.int32), np.full((size, LISTED), -1, np.int32))

    def state(self) -> list[Any]:
        clusters, rows = self.clusters, [array for chunk in self.rows.held for array in chunk]
        return [
            clusters.centres,
            clusters.masses,
            *clusters.codes[:2],
            *self.findings,
            self._errors_at_k,
            self.share,
            *rows,
        ]

    def begin(self, step: Step) -> int:
        """Start from the sample's first labels. Returns the steps that are done, as `resume` does."""
        self._use_rows(step.rows)
        for (codes, first_labels), (labels, _) in zip(self._sample.codes(), self.rows.each(True), strict=True):
            move(codes, self._used(first_labels).copy(), labels, self.clusters, self._values)
        self._relocate(np.random.default_rng(0))
        return 1

    def resume(self, saved: Unfinished) -> int:
        for array, values in zip(self.state(), saved.state, strict=True):
            array[:] = values
        return saved.steps

    def take(self, step: Step, random: np.random.Generator) -> None:
        if step.repeats:
            self._swap_while_gaining(step._replace(repeats=False), random)
            return
        # Either may fall short: a cluster is split only in two, and a removed one's neighbour is spared.
        while (change := step.k - int(np.count_nonzero(self.clusters.masses))) != 0:
            changed = self._split(change, step.by_radius) if change > 0 else self._remove(-change)
            if not changed:
                break
            self._relocate(random)
            if step.k != self._k and changed > _ENOUGH * change > 0:
                break
        if step.k == self._k:
            self._errors_at_k[:] = self._errors_at_k[1], (self.findings.errors.sum(), self._by_radius().sum())
        if step.probes:
            self._use_rows(step.rows)
            self._scan(step.probes, random)
        for count in range(step.relocations):
            before = self.findings.errors.sum()
            if count == 1:
                self._list_neighbours()
            self._relocate(random)
            if count > 1 and self.findings.errors.sum() > before * (1 - self._settled):
                break

    def _swap_while_gaining(self, split: Step, random: np.random.Generator) -> None:
        was_small = False
        for _ in range(MOST_REPEATS):
            (before, after), by_radius = self._errors_at_k, self._by_radius()
            has_gained = after < before * (1 - _STILL_GAINING * self._settled)
            wide = by_radius[by_radius > _STANDS_OUT * by_radius.sum() / self._k]
            if not was_small and has_gained.any() and after[0] < before[0]:
                self.take(split, random)
            elif wide.sum() > by_radius.sum() / 5 and (not was_small or (after < before).all()):
                self.take(split._replace(k=self._k + len(wide)), random)
                was_small = True
            else:
                break
            self.take(Step(self._k), random)

    def result(self) -> Start:
        """With fewer distinct rows than K, some centres repeat."""
        (origin, stretch), width = self._sample.rescaling, self._sample.width
        order, masses = np.resize(np.flatnonzero(self.clusters.masses), self._k), self.findings.masses.sum()
        centres = aligned((self._k, len(origin)), np.float64)
        for first in range(0, self._k, 4096):
            part = self.clusters.centres[order[first : first + 4096], :width] / stretch[:width] + origin[:width]
            length = np.sqrt((part * part).sum(axis=1, keepdims=True)) if self._sample.cosine else 1
            centres[first : first + 4096, :width] = part / np.where(length > 0, length, 1)
        spread = self.findings.errors.sum() / masses / self._sample.scale**2
        return Start(centres[:, :width], spread, is_grown=True, labels=self._labels())

    def _labels(self) -> Labels | None:
        if (is_coded := self._sample.is_coded) is None:
            return None
        # The last is for the label -1.
        numbers = np.append(np.where(self.clusters.masses > 0, np.cumsum(self.clusters.masses > 0) - 1, -1), -1)
        numbers = np.where(numbers < self._k, numbers, -1).astype(np.int32)
        labels = np.full(len(is_coded), -1, np.int32)
        labels[is_coded] = np.concatenate([numbers[own[shuffled(len(own))]] for own, _ in self.rows.each()])
        return labels

    def _use_rows(self, count: float) -> None:
        self.share[0] = min(1, max(count, _FEWEST_ROWS) / sum(self._sample.sizes))

    def _used(self, of_chunk: Labels) -> Labels:
        return of_chunk[: math.ceil(self.share[0] * len(of_chunk))]

    def _chunks(self) -> Iterator[tuple[int, Codes, Labels, Labels]]:
        start = 0
        for (codes, _), (labels, shortlists) in zip(self._sample.codes(), self.rows.each(True), strict=True):
            yield start, codes, self._used(labels), self._used(shortlists)
            start += len(labels)

    def _relocate(self, random: np.random.Generator) -> None:
        self.findings = empty_findings(len(self.clusters.masses))
        for start, codes, labels, shortlists in self._chunks():
            proposals = Proposals(*np.empty((2, len(labels)), np.int32), *np.empty((2, len(labels)), np.float32))
            parts = min(self._threads, 1 + len(labels) // 2048)
            spans = pairwise(len(labels) * part // parts for part in range(parts + 1))
            shared = labels, shortlists, self.clusters, proposals
            map_directly(call, [partial(propose, codes, *span, *shared) for span in spans], parts)
            draws = random.random(len(labels), np.float32)
            moving = partial(move, codes, proposals.targets, labels, self.clusters, self._values)
            noting = partial(note, codes, start, labels.copy(), proposals, draws, self.findings)
            map_directly(call, [moving, noting], parts)

    def _scan(self, probes: float, random: np.random.Generator) -> None:
        groups = CentreGroups(self.clusters, random, self._threads)
        for _, codes, _, shortlists in self._chunks():
            groups.renew(codes, shortlists, max(2, round(probes * math.sqrt(groups.count))))

    def _list_neighbours(self) -> None:
        """Tell all of a cluster's rows of the neighbour that most have found. Else it would seem hard to do without."""
        neighbours = np.append(self.findings.neighbours, np.int32(-1))  # The last is for the label -1.
        for _, _, labels, shortlists in self._chunks():
            add_to_shortlists(labels, neighbours, shortlists)

    def _crowding(self, masses: Floats) -> Floats:
        """1 for a cluster within the bound on its size, and rising steeply past it: to be split first, and not made."""
        excess = np.maximum(1, masses / (self._largest * self.findings.masses.sum()))
        return np.asarray(np.square(np.square(np.square(excess))))

    def _by_radius(self) -> Floats:
        """Each cluster's error times a high power of its radius, so that the widest count most."""
        errors = self.findings.errors
        return errors * np.square(np.square(errors / np.maximum(self.findings.masses, 1e-300)))

    def _split(self, count: int, by_radius: bool) -> int:
        """A row of each of the worst clusters starts a new one, which is put on its old neighbours' shortlists."""
        findings, masses = self.findings, self.clusters.masses
        errors = np.where(findings.priorities > 0, self._by_radius() if by_radius else findings.errors, 0)
        errors[errors < _WORTH_SPLITTING * errors.sum() / np.count_nonzero(masses)] = 0
        if self._largest < 1:
            urgency = findings.errors * (self._crowding(findings.masses) - 1) * (findings.priorities > 0)
            errors += urgency * (errors.max() / findings.errors.max()) if urgency.any() else 0
        parents = np.argsort(-errors, kind="stable")[: min(count, np.count_nonzero(errors))]
        children = np.full(len(masses) + 1, -1, np.int32)  # The last is for the label -1.
        children[parents] = np.flatnonzero(masses == 0)[: len(parents)]
        before, parents = np.count_nonzero(masses), parents[np.argsort(findings.seeds[parents])]
        seeds = findings.seeds[parents]
        for start, codes, labels, shortlists in self._chunks():
            add_to_shortlists(labels, children, shortlists)
            here, targets = slice(*np.searchsorted(seeds, [start, start + len(labels)])), np.full_like(labels, -1)
            targets[seeds[here] - start] = children[parents[here]]
            move(codes, targets, labels, self.clusters, self._values)
        return int(np.count_nonzero(masses) - before)

    def _remove(self, count: int) -> int:
        """Remove up to `count` clusters of least regret, but none that their rows will go to. Returns how many."""
        findings = self.findings
        live, neighbours = np.flatnonzero(self.clusters.masses), findings.neighbours.tolist()
        regrets = findings.regrets * self._crowding(_HEIR * (findings.masses + findings.masses[findings.neighbours]))
        gone: set[int] = set()
        spared: set[int] = set()
        for j in live[np.argsort(regrets[live], kind="stable")][: 2 * count].tolist():
            if len(gone) < count and j not in spared and neighbours[j] not in gone:
                gone.add(j)
                spared.add(neighbours[j])
        self.clusters.masses[list(gone)] = 0
        return len(gone)
