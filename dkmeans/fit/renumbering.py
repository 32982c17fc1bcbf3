"""Cluster numbers that last from one result to the next."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.errors import OptionError
from dkmeans.model import Model, Space
from dkmeans.readers.cubes.features import feature_order
from dkmeans.readers.source import Source


def centers_for(source: Source, model: Model, option: str) -> NDArray[np.float64]:
    """The model's centres, with their features in the order of the source's."""
    then, now = model.feature_names, source.feature_names
    if then and now and (unshared := sorted(set(then) ^ set(now))):
        raise OptionError(f"{option} needs the same features, but only one side has {unshared[0]!r}.")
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

    @classmethod
    def of(cls, model: Model, next_id: int, source: Source) -> "Previous":
        ids = model.cluster_ids
        return cls(centers_for(source, model, "--previous"), ids, model.sizes, max(next_id, int(ids.max()) + 1))


class Numbering(NamedTuple):
    order: NDArray[np.intp]
    """Positions of the new centres, by ascending number."""
    ids: NDArray[np.int32] | None
    """Those numbers; None where they are 0, 1, 2 and so on."""
    next_id: int


def check_room(previous: Previous, k: int, memory: int) -> None:
    """Matching holds a distance for every pair of clusters, and the solver a copy."""
    need = 16 * k * len(previous.centers)
    if need > memory // 2:
        raise OptionError(f"Matching {k:,} clusters with --previous needs --memory {2 * need // 10**6 + 1}MB or more.")


def renumber(centers: NDArray[np.float64], previous: Previous | None, space: Space) -> Numbering:
    """Pair the centres with the previous ones so that the summed squared distance is least."""
    if previous is None:
        return Numbering(np.arange(len(centers)), None, len(centers))
    from scipy.optimize import linear_sum_assignment
    from scipy.spatial.distance import cdist

    now, then = linear_sum_assignment(cdist(centers * space.factors, previous.centers * space.factors, "sqeuclidean"))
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
