"""`partial_fit`: each centre moves to the running mean of all the rows that it has been given.

A batch is summed exactly, and its means are pooled with the centres by weight. Centres that were found on the first
batch alone may suit later ones badly, as when the rows come sorted. Such a model *regroups* when a batch fits much
worse than the rows before it: it draws more centres from the batch, and joins the cheapest pairs until K are left.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dkmeans.fit.starts.seeding import random_rows
from dkmeans.fit.streaming.batches import Batch
from dkmeans.fit.streaming.running_means import Clusters, in_form, joined, moves, pooled
from dkmeans.model import Model, Space

_WORSE, _WORTHWHILE = 1.1, 0.1
"""A batch is worth regrouping for if its error is this many times the usual, and more by this share of a cluster's."""
_CANCELS = 2.0**-30
"""A difference under this share of its terms has fewer than seven digits left."""


class Stream(NamedTuple):
    """A model between batches. Its centres stay sparse for sparse rows, so that no batch costs K x features."""

    origin: Model
    """As it was before these batches. They change neither its space nor its options."""
    clusters: Clusters
    n_iter: int
    shift: float
    """The summed squared movement of the centres in the last batch."""

    @classmethod
    def of(cls, model: Model) -> "Stream":
        return cls(model, Clusters.of(model), model.n_iter, 0.0)

    def with_batch(self, batch: Batch) -> "Stream":
        origin, space = self.origin, self.origin.space
        before = Clusters(in_form(self.clusters.centres, batch.is_sparse), *self.clusters[1:])
        after, shift = _step(before, batch, space)
        if origin.may_regroup and _is_worth_regrouping(before, after, space):
            regrouped = _regroup(before, batch, space, np.random.default_rng([origin.options["seed"], self.n_iter]))
            if regrouped and regrouped.inertia < after.inertia:
                after, shift = regrouped, float(moves(before.centres, regrouped.centres, space).sum())
        return Stream(origin, after, self.n_iter + 1, shift)

    def to_model(self) -> Model:
        origin, (centres, lengths, masses, sizes, inertia) = self.origin, self.clusters
        return replace(
            origin,
            centers=in_form(centres, is_sparse=False),
            lengths=lengths if origin.space.cosine else None,
            masses=masses,
            sizes=sizes,
            inertia=inertia,
            n_iter=self.n_iter,
            converged=False,
            shifts=np.array([self.shift]),
            trail=origin.trail[:0],
            others={},
            baseline=None,
        )


def _step(before: Clusters, batch: Batch, space: Space) -> tuple[Clusters, float]:
    """The clusters with the batch's rows, and the summed squared movement of their centres."""
    sums, error = batch.sums(before.centres)
    (centres, lengths, masses, sizes, inertia), shift, gain = pooled(before, sums, space)
    rise = error - gain
    if rise < _CANCELS * error:  # The centres began so far from the rows that the difference has lost its digits.
        rise = batch.sums(centres)[1] + before.cost_of_moving(centres, space)
    return Clusters(centres, lengths, masses, sizes, inertia + rise), shift


def _is_worth_regrouping(before: Clusters, after: Clusters, space: Space) -> bool:
    """Whether the batch fits badly, and by enough to pay for the merge that would free a centre."""
    rise, notable = after.inertia - before.inertia, _WORTHWHILE * before.inertia / len(before.masses)
    if rise <= notable or not (weight := before.masses.sum()):
        return False
    optimism = 1 + 2 * len(before.sizes) / before.sizes.sum()  # Centres fit their own few rows better than new ones.
    usual = optimism * before.inertia * (after.masses.sum() - weight) / weight
    return bool(rise > _WORSE * usual + notable and rise - usual > before.cheapest_merge(space))


def _regroup(before: Clusters, batch: Batch, space: Space, random: np.random.Generator) -> Clusters | None:
    """None if every row of the batch's sample lies on a centre."""
    k, sample = len(before.centres), batch.sample()
    errors = sample.nearest(space, in_form(before.centres, is_sparse=False))[1] * sample.weights_or_ones
    if not (count := int(np.count_nonzero(errors))):
        return None
    drawn = random_rows(replace(sample, weights=errors), space, min(k, count), random)
    return joined(_step(before.with_empty(in_form(drawn, batch.is_sparse)), batch, space)[0], k, space)
