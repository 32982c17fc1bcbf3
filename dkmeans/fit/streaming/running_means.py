"""What a stream remembers of its rows, and the two changes to it: more rows are pooled in, and clusters are joined."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.centres import stack_centres
from dkmeans.blocks.dense import as_block
from dkmeans.blocks.exact import AnySums, Extent, held_means_of, units_for
from dkmeans.blocks.single_step import stored_extent
from dkmeans.blocks.sparse_centres import as_points, lengths_of, sparse_part_way
from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.fit.starts.merging import merge_costs
from dkmeans.fit.starts.ward import ward_merges
from dkmeans.kernels.space import pad_rows
from dkmeans.kernels.sparse.drift import squared_moves
from dkmeans.kernels.sums.pooling import pool_means
from dkmeans.model import Floats, Model, Space


class Clusters(NamedTuple):
    centres: Any
    """A contiguous array with no padding or, after sparse rows, `SparseRows` that store no zero."""
    lengths: Floats
    """What a centre is multiplied by to give its rows' mean: 1, except under cosine."""
    masses: Floats
    sizes: NDArray[np.int64]
    inertia: float
    """Of each row to the centre that it was given to, where that is now."""

    @classmethod
    def empty(cls, centres: Any) -> "Clusters":
        return cls(centres, np.ones(len(centres)), np.zeros(len(centres)), np.zeros(len(centres), np.int64), 0.0)

    @classmethod
    def of(cls, model: Model) -> "Clusters":
        centres, masses = np.ascontiguousarray(model.centers), model.weights
        if not np.count_nonzero(masses):
            return cls.empty(centres)
        lengths = model.lengths
        if lengths is None:  # After a fit, only their mean is known.
            lengths = np.full(len(masses), 1 - model.inertia / masses.sum() / 2 if model.space.cosine else 1.0)
        return cls(centres, lengths, masses, model.sizes, model.inertia)

    @property
    def means(self) -> Any:
        is_sparse = isinstance(self.centres, SparseRows)
        return self.centres.times(self.lengths) if is_sparse else self.centres * self.lengths[:, None]

    def cheapest_merge(self, space: Space) -> float:
        """The least that doing without one of them adds to the inertia."""
        held = means if isinstance(means := self.means, SparseRows) else pad_rows(means)
        return float(merge_costs(held, self.masses, space)[1].min())

    def with_empty(self, centres: Any) -> "Clusters":
        """These, and after them an empty cluster at each of the `centres`."""
        more, both = Clusters.empty(centres), stack_centres([self.centres, centres])
        lengths, masses = np.append(self.lengths, more.lengths), np.append(self.masses, more.masses)
        return Clusters(both, lengths, masses, np.append(self.sizes, more.sizes), self.inertia)

    def cost_of_moving(self, centres: Any, space: Space) -> float:
        """What the inertia would rise by if each cluster's rows were measured to one of these."""
        return float((self.masses * self.lengths * moves(self.centres, centres, space)).sum())


def in_form(centres: Any, is_sparse: bool) -> Any:
    """As `Clusters` hold them for batches of that kind."""
    if isinstance(centres, SparseRows):
        return centres if is_sparse else centres.to_dense()
    return SparseRows.of_dense(centres, centres.shape[1]) if is_sparse else np.ascontiguousarray(centres)


def moves(old: Any, new: Any, space: Space) -> Floats:
    """Each centre's squared movement."""
    if isinstance(old, SparseRows):
        return squared_moves(as_points(new), as_points(old), space.factors)
    steps = new - old
    return np.asarray(np.einsum("kf,f->k", np.square(steps, out=steps), space.factors**2))


def pooled(before: Clusters, sums: AnySums, space: Space) -> tuple[Clusters, float, float]:
    """Add the rows of `sums` to the clusters, whose inertia is left for the caller to bring up to date.

    Also returns the centres' summed squared movement, and what that movement takes off the inertia.
    """
    means, added = held_means_of(sums, space)
    masses, lengths = before.masses + added, before.lengths.copy()
    assert before.centres.shape == means.shape, "Kernels do not check their indices."
    if isinstance(means, SparseRows):
        shares = added / np.where(masses > 0, masses, 1)
        centres: Any = _pool_sparsely(before.centres, means, shares, space.cosine, lengths)
        squares = moves(before.centres, centres, space)
        shift, gain = float(squares.sum()), float((squares * masses * lengths).sum())
    else:
        centres, factors = np.ascontiguousarray(means), np.ascontiguousarray(space.factors)
        shift, gain = pool_means(before.centres, added, factors, space.cosine, centres, masses, lengths)
    return Clusters(centres, lengths, masses, before.sizes + sums.counts, before.inertia), shift, gain


def _pool_sparsely(old: SparseRows, means: SparseRows, shares: Floats, cosine: bool, lengths: Floats) -> SparseRows:
    """As `pool_means`, and with its bits, so that the next batch's ties fall the same way. It updates `lengths`."""
    if not cosine:
        return sparse_part_way(old, means, shares)
    means = sparse_part_way(old.times(np.where(shares > 0, lengths, 1)), means, shares)
    lengths[:] = np.where(shares > 0, lengths_of(means), lengths)
    centres = means.divided_by(np.where((shares > 0) & (lengths > 0), lengths, 1))
    if (is_lost := lengths == 0).any():  # Rows that cancel leave no direction.
        return SparseRows.stack([centres, old])[np.arange(len(old)) + len(old) * is_lost]
    return centres


def joined(grown: Clusters, k: int, space: Space) -> Clusters:
    """Join the cheapest pairs until `k` clusters are left."""
    (centres, _, masses, sizes, inertia), means = grown, grown.means
    merges, unions = ward_merges(means, masses, space.factors, len(centres) - k), np.arange(len(centres))
    for a, b in zip(merges.kept[::-1].tolist(), merges.joined[::-1].tolist(), strict=True):
        unions[b] = unions[a]
    members = _standing_for(unions, masses, k)
    labels = np.argsort(unions[members])[np.searchsorted(np.sort(unions[members]), unions)]

    block, plain = as_block(means, masses), Space.plain(means.shape[1])
    sums = block.zero_sums(k, units_for(stored_extent(block), Extent.of(masses), len(means)))
    after = pooled(Clusters.empty(centres[members]), block.move_rows(sums, plain, labels), space)[0]
    np.add.at(joined_sizes := np.zeros(k, np.int64), labels, sizes)
    return after._replace(sizes=joined_sizes, inertia=inertia + grown.cost_of_moving(after.centres[labels], space))


def _standing_for(unions: NDArray[np.intp], masses: Floats, k: int) -> NDArray[np.intp]:
    """A member of each union, in their new order. A union has the place of its heaviest among the first `k`, if any."""
    by_claim = np.append(np.argsort(-masses[:k], kind="stable"), np.arange(k, len(unions)))
    chosen = by_claim[np.unique(unions[by_claim], return_index=True)[1]]
    members = np.full(k, -1)
    members[chosen[chosen < k]] = chosen[chosen < k]
    members[members < 0] = chosen[chosen >= k]
    return members
