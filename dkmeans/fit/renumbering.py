"""Cluster numbers that last from one result to the next."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import as_block
from dkmeans.errors import OptionError
from dkmeans.kernels.space import as_padded
from dkmeans.model import Floats, Model, Space
from dkmeans.readers.columns.meanings import CATEGORIES, share_positions
from dkmeans.readers.cubes.features import feature_order
from dkmeans.readers.cubes.naming import comparable_names
from dkmeans.readers.source import Source
from dkmeans.threads import default_threads, map_directly

_MOST_PAIRS = 2**20
"""A table of this many distances, and the solver's copy, take 16 MB."""
_CANDIDATES, _ROUNDS = 8, 6
"""Centres that six rounds have left unpaired are nowhere near any other, and take the remaining numbers in order."""
_MOST_MOVE = 5
"""In its own radii, or in the usual move: a cluster that would have gone farther is another. Overlapping clusters lie
two or three radii apart, and fresh fits of them shuffle by as much."""


def centers_for(source: Source, model: Model, option: str) -> NDArray[np.float64]:
    """The model's centres, with their features in the order of the source's."""
    then, now = comparable_names(model, source)
    if then and now and (unshared := set(then) ^ set(now)):
        # The values of a category come and go. A new one has no share in any centre.
        if set(model.reading.get(CATEGORIES, ())) == set(source.reading.get(CATEGORIES, ())):
            unshared -= {then[at] for at in share_positions(then, model.reading)}
            unshared -= {now[at] for at in share_positions(now, source.reading)}
        if unshared:
            raise OptionError(f"{option} needs the same features, but only one side has {min(unshared)!r}.")
        positions = {name: position for position, name in enumerate(then)}
        return np.pad(model.centers, ((0, 0), (0, 1))).take([positions.get(name, -1) for name in now], axis=1)
    if (width := model.centers.shape[1]) != source.features:
        raise OptionError(f"{option} has {width} features, but the input has {source.features}.")
    if (order := feature_order(source, model)) is not None:
        return np.ascontiguousarray(model.centers[:, np.argsort(order)])
    if then and now and then != now:
        positions = {name: position for position, name in enumerate(then)}
        return np.ascontiguousarray(model.centers[:, [positions[name] for name in now]])
    return model.centers


@dataclass(frozen=True)
class Previous:
    """An earlier result's clusters."""

    centers: NDArray[np.float64]
    ids: NDArray[np.int32]
    sizes: NDArray[np.int64]
    next_id: int
    """Above every number used so far, also by clusters that have since gone."""
    radii: Floats | None = None
    """About how far each cluster's rows lay from its centre. Without them, a centre may have moved any distance."""

    @classmethod
    def of(cls, model: Model, next_id: int, source: Source) -> "Previous":
        ids = model.cluster_ids
        next_id = max(next_id, int(ids.max()) + 1)
        return cls(centers_for(source, model, "--previous"), ids, model.sizes, next_id, _radii(model))


def _radii(model: Model) -> Floats | None:
    """k-means gives its clusters similar errors, so a light one may be much wider than the average."""
    masses = model.weights
    if not masses.any():
        return None
    with np.errstate(divide="ignore"):
        squares = np.maximum(1 / masses.sum(), 1 / (len(masses) * masses)) * (model.inertia or 1e-300)
    return np.asarray(np.sqrt(squares))


class Numbering(NamedTuple):
    order: NDArray[np.intp]
    """Positions of the new centres, by ascending number."""
    ids: NDArray[np.int32] | None
    """Those numbers; None where they are 0, 1, 2 and so on."""
    next_id: int


def _pair(new: Floats, old: Floats, space: Space, rounds: int = _ROUNDS) -> tuple[NDArray[Any], NDArray[Any]]:
    """Positions in both, of as many pairs as the fewer allow, whose summed squared distance is least.

    Where a table of all distances would be large, each centre is paired with one of its nearest, or with none. The
    centres that are left are then paired among themselves.
    """
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching
    from scipy.spatial.distance import cdist

    if len(new) * len(old) <= _MOST_PAIRS:
        return linear_sum_assignment(cdist(new * space.factors, old * space.factors, "sqeuclidean"))  # type: ignore[no-any-return]
    if not rounds:
        return (np.arange(min(len(new), len(old))),) * 2
    plain, centres = Space(space.factors, space.fill), Centres(as_padded(old))
    count, slabs = min(_CANDIDATES, len(old)), np.array_split(new, -(-len(new) // 8192))
    found = map_directly(lambda slab: as_block(slab).nearest_few(plain, centres, count), slabs, default_threads())
    labels, squared = map(np.concatenate, zip(*found, strict=True))
    # Each has a last choice, to stay unpaired, which costs the same for all. Whole costs keep the solver's bids few.
    unpaired = 2 * np.median(squared[:, -1]) or squared.max() or 1
    costs = 1 + np.rint(2**12 * np.column_stack([np.minimum(squared / unpaired, 2), np.full(len(new), 1.001)]))
    choices = np.column_stack([labels, len(old) + np.arange(len(new))])
    graph = csr_array((costs.ravel(), choices.ravel(), np.arange(0, costs.size + 1, count + 1)))
    now, then = min_weight_full_bipartite_matching(graph)
    now, then = now[then < len(old)], then[then < len(old)]
    new_left, old_left = np.delete(np.arange(len(new)), now), np.delete(np.arange(len(old)), then)
    more_now, more_then = _pair(new[new_left], old[old_left], space, rounds - 1)
    return np.append(now, new_left[more_now]), np.append(then, old_left[more_then])


def _pair_nearby(new: Floats, previous: Previous, space: Space) -> tuple[NDArray[Any], NDArray[Any]]:
    """`_pair`, without the centres that have no counterpart: groups that have come, and groups that have gone.

    Those are set aside first, or a far newcomer would push a chain of others each onto its neighbour's number.
    """
    old, plain = previous.centers, Space(space.factors, space.fill)
    if previous.radii is None:
        return _pair(new, old, space)
    nearest, squared = as_block(new).nearest(plain, old)
    from_new, from_old = np.sqrt(squared), np.sqrt(as_block(old).nearest(plain, new)[1])
    usual = np.quantile(from_new if len(new) <= len(old) else from_old, 0.5, method="lower")
    limits = _MOST_MOVE * np.maximum(previous.radii, usual)
    stayed, known = np.flatnonzero(from_old <= limits), np.flatnonzero(from_new <= limits[nearest])
    now, then = _pair(new[known], old[stayed], space)
    now, then = known[now], stayed[then]
    is_near = np.linalg.norm((new[now] - old[then]) * space.factors, axis=1) <= limits[then]
    return now[is_near], then[is_near]


def renumber(centers: NDArray[np.float64], previous: Previous | None, space: Space) -> Numbering:
    """Give each centre the number of the previous one that it is paired with."""
    if previous is None:
        return Numbering(np.arange(len(centers)), None, len(centers))
    now, then = _pair_nearby(centers, previous, space)
    ids = np.full(len(centers), -1, np.int32)
    ids[now] = previous.ids[then]
    fresh = len(centers) - len(now)
    ids[ids < 0] = previous.next_id + np.arange(fresh)
    order = np.argsort(ids)
    return Numbering(order, ids[order] if ids.max() >= len(ids) else None, previous.next_id + fresh)


def drift(model: Model, previous: Previous) -> list[dict[str, Any]]:
    """For each cluster of either result, how far its centre moved (in the fitted space) and its size then and now."""
    now = {int(number): position for position, number in enumerate(model.cluster_ids)}
    then = {int(number): position for position, number in enumerate(previous.ids)}
    rows = []
    for number in sorted(now.keys() | then.keys()):
        row: dict[str, Any] = {"cluster": number, "status": "new" if number in now else "gone", "shift": None}
        if number in now and number in then:
            step = (model.centers[now[number]] - previous.centers[then[number]]) * model.space.factors
            row |= {"status": "kept", "shift": float(np.linalg.norm(step))}
        row["size"] = int(model.sizes[now[number]]) if number in now else None
        row["previous_size"] = int(previous.sizes[then[number]]) if number in then else None
        rows.append(row)
    return rows
