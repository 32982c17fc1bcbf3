"""Exact sums of sparse rows. A cluster has limbs, as in `sums.limbs`, only for the columns that its rows store."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.kernels.jit import for_kernels, helper, kernel
from dkmeans.kernels.simd.lanes import count_bits, lowest_bit
from dkmeans.kernels.simd.memory import load_first, pointer, pointer_at, store_first
from dkmeans.kernels.simd.opaque import opaque
from dkmeans.kernels.sparse.rows import STEP, RowView, point_buffer, prefetch_rows, read_point
from dkmeans.kernels.sums.limbs import add_product


class SparseSums(NamedTuple):
    """They never change: adding to them gives new ones."""

    limbs: NDArray[np.int64]
    """Entry by limb."""
    columns: NDArray[np.int32]
    """Of each entry, ascending within a cluster. With weights, the column past the last holds the weight."""
    starts: NDArray[np.int64]
    """Where each cluster's entries begin, and then where the last one's end."""
    counts: NDArray[np.int64]
    units: NDArray[np.float64]
    weighted: bool

    def copy(self) -> "SparseSums":
        return self

    def writable(self) -> "SparseSums":
        """What arrives over a network is read-only, for which kernels would compile again."""
        limbs, columns, starts, counts, units = map(for_kernels, self[:5])
        return SparseSums(limbs, columns, starts, counts, units, self.weighted)

    def part(self, first: int, last: int) -> "SparseSums":
        """Those clusters, for kernels alone: their entries stay where they are."""
        return self._replace(starts=self.starts[first : last + 1], counts=self.counts[first:last])

    def trimmed(self) -> "SparseSums":
        used = int(self.starts[-1])
        return SparseSums(self.limbs[:used], self.columns[:used], self.starts, self.counts, self.units, self.weighted)


def empty_sums(k: int, units: NDArray[np.float64], weighted: bool, room: int = 0) -> SparseSums:
    """Of no rows, with `room` for kernels to write so many entries."""
    entries = np.empty((room, len(units)), np.int64), np.empty(room, np.int32)
    return SparseSums(*entries, np.zeros(k + 1, np.int64), np.zeros(k, np.int64), units, weighted)


def add_sparse_sums(a: SparseSums, b: SparseSums) -> SparseSums:
    a, b = a.writable(), b.writable()
    if not (len(a.columns) and len(b.columns)):
        return (a if len(a.columns) else b)._replace(counts=a.counts + b.counts)
    out = empty_sums(len(a.counts), a.units, a.weighted, len(a.columns) + len(b.columns))
    _add(a, b, out)
    return out.trimmed()


@helper
def copy_values(values: Any, count: int, out: Any) -> None:
    for p in range(0, count, STEP):
        left = min(count - p, STEP)
        store_first(out, opaque(p), left, load_first(values, p, left, STEP))


@helper
def _append(sums: SparseSums, first: int, last: int, out: SparseSums, at: int) -> int:
    """Copy the entries from `first` to `last` to `at`, and return where they end."""
    depth = len(out.units)
    copy_values(pointer(sums.columns, first), last - first, pointer(out.columns, at))
    copy_values(pointer(sums.limbs, first * depth), (last - first) * depth, pointer(out.limbs, at * depth))
    return at + last - first


@helper
def _merge(a: SparseSums, b: SparseSums, j: int, depth: int, out: SparseSums) -> int:
    """Add up one cluster's entries, and leave out those that come to zero. Returns where they end."""
    p, q, a_end, b_end, at = a.starts[j], b.starts[j], a.starts[j + 1], b.starts[j + 1], out.starts[j]
    sign_bit = opaque(np.intp(63))  # Or the masks would be turned into branches, which are mispredicted.
    skips = a_end - p > 16 * (b_end - q)  # Late in a fit few rows move, and long stretches are only copied.
    while p < a_end and q < b_end:
        if skips:
            stop = p
            while stop < a_end - 1 and pointer(a.columns, 0)[stop] < pointer(b.columns, 0)[q]:
                stop += 1
            p, at = stop, _append(a, p, stop, out, at)
        left, right = np.intp(pointer(a.columns, 0)[p]), np.intp(pointer(b.columns, 0)[q])
        from_a, from_b, any_bits = left - right - 1 >> sign_bit, right - left - 1 >> sign_bit, 0  # Masks: 0 or -1.
        for limb in range(depth):
            value = (pointer(a.limbs, p * depth)[limb] & from_a) + (pointer(b.limbs, q * depth)[limb] & from_b)
            pointer(out.limbs, at * depth)[limb] = value
            any_bits |= value
        pointer(out.columns, 0)[at] = right + (left - right & from_a)
        p, q, at = p - from_a, q - from_b, at + (any_bits != 0)
    return _append(b, q, b_end, out, _append(a, p, a_end, out, at))  # type: ignore[no-any-return]


@kernel
def _add(a: SparseSums, b: SparseSums, out: SparseSums) -> None:
    depth = len(out.units)
    for j in range(len(out.counts)):
        # The usual depth gets a loop of its own, in which the limbs are unrolled.
        out.starts[j + 1] = _merge(a, b, j, np.intp(2), out) if depth == 2 else _merge(a, b, j, depth, out)
        out.counts[j] = a.counts[j] + b.counts[j]


def sum_moves(rows: RowView, weights: Any, which: Any, new: Any, old: Any, like: Any) -> SparseSums:
    """What sums `like` these gain if the rows `which` go to their `new` clusters from their `old` ones, or from -1."""
    k, starts = len(like.counts), np.zeros(len(like.counts) + 2, np.int64)
    entries, room = np.empty(2 * len(which), np.int32), np.zeros(k, np.int64)
    _group(rows, *(for_kernels(each, np.int32) for each in (which, new, old)), starts, entries, room)
    units = for_kernels(like.units)
    out = empty_sums(k, units, like.weighted, int(np.minimum(room, rows.width + 1).sum()))
    _sum(rows, weights, starts, entries, out, np.zeros((rows.width // 64 + 1, 2), np.int64), point_buffer(rows))
    return out.trimmed()


@kernel
def _group(rows: RowView, which: Any, new: Any, old: Any, starts: Any, entries: Any, room: Any) -> None:
    """List each cluster's rows from its place in `starts` on: `i` for one that joins it, `~i` for one that leaves."""
    row_starts = pointer_at(rows.starts, np.int64)
    for r in range(len(which)):
        for label in new[r], old[r]:
            if label >= 0:
                starts[label + 2] += 1
                room[label] += row_starts[which[r] + 1] - row_starts[which[r]] + 1
    for j in range(2, len(starts)):
        starts[j] += starts[j - 1]
    for r in range(len(which)):
        for label, entry in (new[r], np.int32(which[r])), (old[r], np.int32(~which[r])):
            if label >= 0:
                entries[starts[label + 1]] = entry
                starts[label + 1] += 1


@helper
def _rank(marks: Any, column: int) -> int:
    """The entry of a marked column. `marks` has, for each 64 columns, their bits and the entry of the first."""
    word = pointer(marks, 2 * (column >> 6))
    return word[1] + count_bits(word[0] & ~(-1 << (column & 63)))  # type: ignore[no-any-return]


@kernel
def _sum(rows: RowView, weights: Any, starts: Any, entries: Any, out: SparseSums, marks: Any, buffer: Any) -> None:
    """For each cluster: mark the columns of its rows, give those their entries, and add the rows' values to them."""
    row_starts, columns = pointer_at(rows.starts, np.int64), pointer_at(rows.columns, np.int32)
    depth, words, units, at = len(out.units), pointer(marks, 0), pointer(out.units, 0), 0
    is_usual = depth == 2 and not out.weighted  # It has a loop of its own, in which the limbs are unrolled.
    for j in range(len(out.counts)):
        members, count = pointer(entries, starts[j]), starts[j + 1] - starts[j]
        for r in range(count):
            prefetch_rows(rows, members, r, count)
            i = max(members[r], ~members[r])
            for p in range(row_starts[i], row_starts[i + 1]):
                words[2 * (columns[opaque(p)] >> 6)] |= 1 << (columns[p] & 63)
        if count and out.weighted:
            words[2 * (rows.width >> 6)] |= 1 << (rows.width & 63)
        for w in range(len(marks) if count else 0):
            word, words[2 * w + 1] = words[2 * w], at
            while word:
                pointer(out.columns, 0)[at] = 64 * w + lowest_bit(word)
                word, at = word & (word - 1), at + 1
        for p in range(out.starts[j] * depth, at * depth):
            pointer(out.limbs, 0)[p] = 0
        for r in range(count):
            i, sign = max(members[r], ~members[r]), 1 if members[r] >= 0 else -1
            point, weight = read_point(rows, i, buffer)[0], pointer(weights, 0)[i] if out.weighted else 1.0
            prefetch_rows(rows, members, r, count)
            for q in range(point.size if is_usual else 0):
                limbs = pointer(out.limbs, _rank(marks, point.columns[opaque(q)]) * 2)
                add_product(point.values[q], 1.0, False, sign, limbs, 1, units, 2)
            for q in range(0 if is_usual else point.size + out.weighted):
                column, value = (np.intp(point.columns[q]), point.values[q]) if q < point.size else (rows.width, 1.0)
                limbs = pointer(out.limbs, _rank(marks, column) * depth)
                add_product(value, weight, out.weighted, sign, limbs, 1, units, depth)
            out.counts[j] += sign
        for w in range(len(marks) if count else 0):
            words[2 * w] = 0
        out.starts[j + 1] = at
