"""Hartigan's rule: a row moves when that lowers the error, counting that the move also shifts both centres.

With few rows for each centre, every row pulls its own centre towards itself, and Lloyd's rule stops early. Moves are
proposed for many rows in parallel, and then checked and made one by one in the rows' order. So each move lowers the
error, and threads cannot change the outcome.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.coded.codes import (
    LISTED,
    SCALARS,
    WEIGHT,
    Codes,
    decode,
    empty_codes,
    encode_one,
    squared_between,
    squares_apart,
)
from dkmeans.kernels.jit import aligned, helper, kernel
from dkmeans.kernels.simd.arithmetic import convert, greater, root, splat
from dkmeans.kernels.simd.lanes import bits, lane, lane_numbers, least, lowest_bit, total, where
from dkmeans.kernels.simd.memory import load, pointer, prefetch, store
from dkmeans.kernels.simd.segments import gather
from dkmeans.kernels.space import SINGLES, stride_of

_MOST_SHARE = 0.99
"""A row with more of its cluster's mass than this stays: what it left behind would be mostly rounding."""
_AHEAD = 6
"""Rows ahead, for which memory is prefetched."""


class Clusters(NamedTuple):
    centres: NDArray[np.float32]  # Rescaled and padded.
    masses: NDArray[np.float64]  # 0 for a place with no cluster. Under cosine, the length of the rows' weighted sum.
    codes: Codes  # Of the centres, as they were when last encoded.
    has_moved: NDArray[np.bool_]  # Since then.
    origin: NDArray[np.float32]  # What rescaling took from each point.
    cosine: bool


def empty_clusters(places: int, width: int, in_bytes: bool, cosine_origin: Any = None) -> Clusters:
    codes = empty_codes(places, width, in_bytes)
    centres = aligned((places, stride_of(width)), np.float32) if in_bytes else codes.words.view(np.float32)
    origin = np.zeros(0, np.float32) if cosine_origin is None else cosine_origin.astype(np.float32)
    return Clusters(centres, np.zeros(places), codes, np.zeros(places, bool), origin, cosine_origin is not None)


class Findings(NamedTuple):
    """What a relocation learns of each cluster."""

    masses: NDArray[np.float64]
    errors: NDArray[np.float64]
    regrets: NDArray[np.float64]  # About what the error would rise by if it were gone.
    neighbours: NDArray[np.int32]  # The next best cluster of most of its rows, if there is one such.
    votes: NDArray[np.int64]  # That neighbour's lead, while the rows are counted.
    seeds: NDArray[np.int64]  # One of its rows, drawn by its error.
    priorities: NDArray[np.float64]  # With which that row was drawn; 0 if there is none.


def empty_findings(places: int) -> Findings:
    masses, errors, regrets, priorities = np.zeros((4, places))
    votes, seeds = np.zeros((2, places), np.int64)
    return Findings(masses, errors, regrets, np.full(places, -1, np.int32), votes, seeds, priorities)


class Proposals(NamedTuple):
    """For each row of a chunk."""

    targets: NDArray[np.int32]  # The cluster to move to, or -1.
    others: NDArray[np.int32]  # The best cluster but its own, or -1.
    errors: NDArray[np.float32]  # For a row with no cluster, what joining its target will add.
    regrets: NDArray[np.float32]  # What the error would rise by if its cluster were gone; NaN if it is.


@helper
def _costs(squares: Any, weights: Any, masses: Any, cosine: bool) -> Any:
    """What the error rises by when a row joins each of some clusters; with its weight negative, when it leaves."""
    after = masses + weights
    if cosine:  # The mass is the length of the rows' sum: take the mean of what it would be, and of what it becomes.
        after = (after + root(greater(after * after - masses * weights * squares, 0.0))) / 2
    return weights * squares * masses / after


@helper
def _cost(square: Any, weight: Any, mass: Any, cosine: bool) -> Any:
    return lane(_costs(splat(np.float64(square), 1), weight, splat(mass, 1), cosine), 0)


@helper
def _fetch(row: Any, words: int) -> None:
    for f in range(0, words, SINGLES):
        prefetch(pointer(row, f))


@kernel
def propose(
    rows: Codes, start: int, stop: int, labels: Any, shortlists: Any, clusters: Clusters, out: Proposals
) -> None:
    """Find each row's best move among its shortlist. A row whose cluster is gone, or that has none, must move."""
    pitch = rows.words.shape[1]
    for i in range(start, stop):
        _fetch(pointer(rows.words, min(i + _AHEAD, stop - 1) * pitch), pitch)
        own, weight = labels[i], np.float64(pointer(rows.scalars, i * SCALARS)[WEIGHT])
        listed, has_cluster = load(shortlists, i * LISTED, LISTED), own >= 0 and clusters.masses[own] > 0
        if has_cluster and not bits(listed == own):
            listed = where(lane_numbers(LISTED) == LISTED - 1, own, listed)
            store(shortlists, i * LISTED, listed)
        squares = greater(convert(squares_apart(rows, i, clusters.codes, listed), np.float64), 0.0)
        masses, is_own = gather(clusters.masses, listed, 1, 1), listed == own
        costs = _costs(squares, where(is_own, splat(-weight, LISTED), weight), masses, clusters.cosine)
        rises = where((listed > -1) & (listed != own) & (masses > 0), costs, math.inf)
        least_cost = least(rises)
        best = lane(listed, lowest_bit(bits(rises == least_cost))) if least_cost < math.inf else -1
        square, saving = math.nan, math.inf
        if has_cluster:
            place = lowest_bit(bits(is_own))
            square = lane(squares, place)
            saving = -lane(costs, place) if weight < _MOST_SHARE * clusters.masses[own] else -math.inf
        out.targets[i], out.others[i] = best if least_cost < saving else -1, best
        out.errors[i] = weight * square if square == square else least_cost
        # A heavy row can take a light cluster over cheaply, but only one row can. So the light one is the one to go.
        outweighs = max(1.0, weight / clusters.masses[best]) if best >= 0 else 1.0
        out.regrets[i] = least_cost * outweighs - weight * square


@kernel
def note(rows: Codes, start: int, labels: Any, proposals: Proposals, draws: Any, findings: Findings) -> None:
    """Add a chunk's rows to the findings. It begins at the sample's row `start`, and has `draws` from 0 to 1."""
    for i in range(len(labels)):
        is_placed = proposals.regrets[i] == proposals.regrets[i]
        own, error = labels[i] if is_placed else proposals.targets[i], np.float64(proposals.errors[i])
        if own < 0:
            continue
        findings.masses[own] += pointer(rows.scalars, i * SCALARS)[WEIGHT]
        findings.errors[own] += error
        if is_placed:
            findings.regrets[own] += proposals.regrets[i]
            if not findings.votes[own]:  # Boyer and Moore's vote.
                findings.neighbours[own] = proposals.others[i]
            findings.votes[own] += 1 if findings.neighbours[own] == proposals.others[i] else -1
        else:
            findings.regrets[own] = math.inf  # Rows have just had to fall back on it.
        if (proposals.targets[i] < 0 or not is_placed) and error > findings.priorities[own] * (1 - draws[i]):
            findings.seeds[own], findings.priorities[own] = start + i, error / (1 - draws[i])


@helper
def _add(point: Any, weight: float, clusters: Clusters, j: int) -> None:
    """Shift a centre for a row that joins it or, with its weight negative, leaves."""
    width, mass = clusters.centres.shape[1], clusters.masses[j] + weight
    centre, share = pointer(clusters.centres, j * width), np.float32(weight / mass)
    for f in range(0, width, SINGLES):
        before = load(centre, f, SINGLES)
        store(centre, f, before + (load(point, f, SINGLES) - before) * share)
    if clusters.cosine:
        squares = splat(np.float32(2.0**-60), SINGLES)
        for f in range(0, width, SINGLES):
            x = load(centre, f, SINGLES) + load(clusters.origin, f, SINGLES)
            squares += x * x
        length = np.sqrt(total(squares))
        for f in range(0, width, SINGLES):
            origin = load(clusters.origin, f, SINGLES)
            store(centre, f, (load(centre, f, SINGLES) + origin) * (1 / length) - origin)
        mass *= length
    clusters.masses[j], clusters.has_moved[j] = mass, True


@kernel
def move(rows: Codes, targets: Any, labels: Any, clusters: Clusters, values: Any) -> None:
    """Make the proposed moves that still lower the error, and encode the centres anew."""
    point, width, masses = pointer(values, 0), clusters.centres.shape[1], pointer(clusters.masses, 0)
    pitch = rows.words.shape[1]
    for i in range(len(targets)):
        ahead = min(i + _AHEAD, len(targets) - 1)
        if targets[ahead] >= 0:
            _fetch(pointer(rows.words, ahead * pitch), pitch)
            _fetch(pointer(clusters.centres, targets[ahead] * width), width)
            _fetch(pointer(clusters.centres, max(labels[ahead], 0) * width), width)
        own, new = labels[i], targets[i]
        has_cluster = own >= 0 and masses[own] > 0
        if new < 0:
            labels[i] = own if has_cluster else -1
            continue
        weight = np.float64(pointer(rows.scalars, i * SCALARS)[WEIGHT])
        decode(rows, i, point)
        if has_cluster:
            to_own = np.float64(squared_between(point, pointer(clusters.centres, own * width), width))
            to_new = np.float64(squared_between(point, pointer(clusters.centres, new * width), width))
            rise = _cost(to_new, weight, masses[new], clusters.cosine)
            if weight >= _MOST_SHARE * masses[own] or not rise < -_cost(to_own, -weight, masses[own], clusters.cosine):
                continue
            _add(point, -weight, clusters, own)
        _add(point, weight, clusters, new)
        labels[i] = new
    for j in range(len(clusters.masses)):
        if clusters.has_moved[j]:
            encode_one(pointer(clusters.centres, j * width), clusters.codes, j)
            clusters.has_moved[j] = False
