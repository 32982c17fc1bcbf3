"""`partial_fit`: each centre moves to the running mean of all the rows that it has been given.

A batch is summed exactly, and its means are pooled with the centres by weight. Centres that were found on the first
batch alone may suit later ones badly, as when the rows come sorted. Such a model *regroups* when a batch fits much
worse than the rows before it: it draws more centres from the batch, and joins the cheapest pairs until K are left.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.exact import means_of
from dkmeans.engine.context import Context
from dkmeans.errors import DataError
from dkmeans.fit.driver import solve
from dkmeans.fit.problem import Problem
from dkmeans.fit.starts.making import make_starts
from dkmeans.fit.starts.seeding import random_rows
from dkmeans.fit.streaming.batches import Batch
from dkmeans.fit.streaming.ward import ward_merges
from dkmeans.kernels.sums.pooling import pool_means
from dkmeans.model import Floats, Model, Space
from dkmeans.options.fitting import Settings
from dkmeans.readers.source import Source

_WORSE, _WORTHWHILE = 1.1, 0.1
"""A batch is worth regrouping for if its error is this many times the usual, and more by this share of a cluster's."""
_CANCELS = 2.0**-30
"""A difference under this share of its terms has fewer than seven digits left."""


class _Clusters(NamedTuple):
    """All that is remembered of the rows so far."""

    centres: Floats
    lengths: Floats
    """What a centre is multiplied by to give its rows' mean: 1, except under cosine."""
    masses: Floats
    sizes: NDArray[np.int64]
    inertia: float
    """Of each row to the centre that it was given to, where that is now."""

    @classmethod
    def empty(cls, centres: Floats) -> "_Clusters":
        return cls(centres, np.ones(len(centres)), np.zeros(len(centres)), np.zeros(len(centres), np.int64), 0.0)

    @classmethod
    def of(cls, model: Model) -> "_Clusters":
        centres, masses = np.ascontiguousarray(model.centers), model.weights
        if not np.count_nonzero(masses):
            return cls.empty(centres)
        lengths = model.lengths
        if lengths is None:  # After a fit, only their mean is known.
            lengths = np.full(len(masses), 1 - model.inertia / masses.sum() / 2 if model.space.cosine else 1.0)
        return cls(centres, lengths, masses, model.sizes, model.inertia)


def first_model(source: Source, settings: Settings, context: Context, k: int) -> Model:
    """With the space and the centres that the first batch suggests, and no rows yet.

    If the batch has fewer rows than K, the spare centres repeat the others until regrouping finds them rows.
    """
    is_given = settings.has_centres
    if settings.scale and source.rows < max(k, 2):
        raise DataError(f"The first batch decides the scaling, so it needs at least {max(k, 2):,} rows.")
    # Later batches move the centres far more than a longer search of this one would.
    searching = replace(settings, effort="quick") if settings.effort == "default" else settings
    with Problem(source, searching, context, [min(k, source.rows)], wants_sample=False) as problem:
        found = min(k, problem.survey.rows)
        centres = make_starts(problem, [k])[0].centres if is_given else solve(problem, [found])[found].centers
    centres = np.resize(centres, (k, source.features))
    return Model(
        centers=centres,
        space=problem.space,
        options=settings.describe(),
        sizes=np.zeros(k, np.int64),
        inertia=0.0,
        n_iter=0,
        converged=False,
        shifts=np.empty(0),
        trail=np.empty((0, *centres.shape)),
        tolerance=0.0,
        feature_names=source.feature_names,
        reading=source.reading,
        may_regroup=not is_given,
    )


def with_batch(model: Model, batch: Batch) -> Model:
    before, space = _Clusters.of(model), model.space
    after, shift = _step(before, batch, space)
    if model.may_regroup and _fits_badly(before, after):
        random = np.random.default_rng([model.options["seed"], model.n_iter])
        regrouped = _regroup(before, after, batch, space, random)
        if regrouped.inertia < after.inertia:
            after, shift = regrouped, float(_moves(before.centres, regrouped.centres, space).sum())
    return replace(
        model,
        centers=after.centres,
        lengths=after.lengths if space.cosine else None,
        masses=after.masses,
        sizes=after.sizes,
        inertia=after.inertia,
        n_iter=model.n_iter + 1,
        converged=False,
        shifts=np.array([shift]),
        trail=model.trail[:0],
        others={},
        baseline=None,
    )


def _moves(old: Floats, new: Floats, space: Space) -> Floats:
    steps = new - old
    return np.asarray(np.einsum("kf,f->k", np.square(steps, out=steps), space.factors**2))


def _pooled(before: _Clusters, means: Floats, added: Floats, space: Space) -> tuple[_Clusters, float, float]:
    """With new centres, in the place of `means`; their summed squared movement; and what it takes off the inertia."""
    centres, masses, lengths = np.ascontiguousarray(means), before.masses.copy(), before.lengths.copy()
    assert before.centres.shape == centres.shape, "Kernels do not check their indices."
    factors = np.ascontiguousarray(space.factors)
    shift, gain = pool_means(before.centres, added, factors, space.cosine, centres, masses, lengths)
    return _Clusters(centres, lengths, masses, before.sizes, before.inertia), shift, gain


def _step(before: _Clusters, batch: Batch, space: Space) -> tuple[_Clusters, float]:
    """The clusters with the batch's rows, and the summed squared movement of their centres."""
    sums, error = batch.sums(before.centres)
    (centres, lengths, masses, sizes, inertia), shift, gain = _pooled(before, *means_of(sums, space), space)
    rise = error - gain
    if rise < _CANCELS * error:  # The centres began so far from the rows that the difference has lost its digits.
        old_rows = before.masses * before.lengths * _moves(before.centres, centres, space)
        rise = batch.sums(centres)[1] + float(old_rows.sum())
    return _Clusters(centres, lengths, masses, sizes + sums.counts, inertia + rise), shift


def _fits_badly(before: _Clusters, after: _Clusters) -> bool:
    rise, notable = after.inertia - before.inertia, _WORTHWHILE * before.inertia / len(before.masses)
    if rise <= notable or not (weight := before.masses.sum()):
        return False
    optimism = 1 + 2 * len(before.sizes) / before.sizes.sum()  # Centres fit their own few rows better than new ones.
    usual = optimism * before.inertia * (after.masses.sum() - weight) / weight
    return bool(rise > _WORSE * usual + notable)


def _regroup(before: _Clusters, after: _Clusters, batch: Batch, space: Space, random: np.random.Generator) -> _Clusters:
    k, sample = len(before.centres), batch.sample()
    errors = sample.nearest(space, before.centres)[1] * sample.weights_or_ones
    if not (count := int(np.count_nonzero(errors))):
        return after
    drawn = random_rows(replace(sample, weights=errors), space, min(k, count), random)
    spare, centres = (0, len(drawn)), np.vstack([before.centres, drawn])
    lengths = np.pad(before.lengths, spare, constant_values=1)
    grown = _Clusters(centres, lengths, np.pad(before.masses, spare), np.pad(before.sizes, spare), before.inertia)
    return _joined(_step(grown, batch, space)[0], k, space)


def _joined(grown: _Clusters, k: int, space: Space) -> _Clusters:
    """Join the cheapest pairs until `k` clusters are left. Each union has the place of its heaviest old cluster."""
    centres, lengths, masses, sizes, inertia = grown
    means, masses, sizes = centres * lengths[:, None], masses.copy(), sizes.copy()
    merges, owners = ward_merges(means, masses, space.factors, len(centres) - k), np.arange(len(centres))
    for a, b in zip(merges.kept.tolist(), merges.joined.tolist(), strict=True):
        share = masses[b] / (masses[a] + masses[b] or 1)
        means[a] = means[b] if share == 1 else means[a] + (means[b] - means[a]) * share
        masses[a], sizes[a] = masses[a] + masses[b], sizes[a] + sizes[b]
    for a, b in zip(merges.kept[::-1].tolist(), merges.joined[::-1].tolist(), strict=True):
        owners[b] = owners[a]
    joined, lengths, *_ = _pooled(_Clusters.empty(centres), means, np.ones(len(means)), space)[0]
    inertia += float((grown.masses * grown.lengths * _moves(centres, joined[owners], space)).sum())

    heaviest_first = np.argsort(-grown.masses[:k], kind="stable")
    places, order = heaviest_first[np.unique(owners[heaviest_first], return_index=True)[1]], np.full(k, -1)
    order[places] = owners[places]
    order[order < 0] = np.setdiff1d(owners, order)
    return _Clusters(joined[order], lengths[order], masses[order], sizes[order], inertia)
