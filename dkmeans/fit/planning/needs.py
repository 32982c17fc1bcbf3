"""How much memory each part of a fit takes, for the budget to plan with."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dkmeans.blocks.block import MOST_UNSHARDED
from dkmeans.blocks.centres import MOST_KEPT_PACKED
from dkmeans.engine.budget import Needs
from dkmeans.fit.planning import sampling
from dkmeans.kernels.coded.codes import SCALARS, suits_bytes, words_for
from dkmeans.kernels.dense.screens.centres import uses_bytes
from dkmeans.kernels.dense.screens.tiles import TILE
from dkmeans.kernels.dense.tile_bounds import quantised_row_bytes, tile_bound_bytes
from dkmeans.kernels.space import stride_of
from dkmeans.kernels.sparse.assignment import LEAD_BYTES
from dkmeans.kernels.sparse.centres import RUN_SHARE
from dkmeans.kernels.sums.limbs import limb_units, sums_shape
from dkmeans.readers.source import Source

_PER_CENTRE_VALUE = 48
"""Bytes: the start, the centres, their means and the result in float64, and the three packed copies."""
_PER_CENTRE = 120
"""Bytes of counts, masses and errors, in a few results at once."""
_PER_SAMPLED_ROW, _PER_SEARCHED_ROW = 24, 160
"""Bytes beside a row's values: its index, weight and class; and the labels, distances and draws of a search."""
_PER_SPARSE_ENTRY = 32
"""Bytes for a stored value of a centre: with its column, before and after a step, and in a packed list."""
_PER_SEEDED_VALUE = 48
"""Bytes for a stored value of the rows among which k-means++ draws: as a point, and packed in float64."""
_PER_SURVEYED_FEATURE = 256
"""Bytes of the survey's table for a block of sparse rows, of its result, and of a merge of those."""
_LARGE_SUMS = 2**25
"""From this many bytes on, blocks share one set of sums unless there is room for all to keep their own."""
_MOST_WITH_MARGINS = 2**16
"""Past this K an assignment has no byte screen, and labelling afresh by shards is quicker."""


class SampleSizes(NamedTuple):
    """The rows of the survey's sample; of its part that is searched, and the K found there; and likewise of codes."""

    sampled: int = 0
    searched: int = 0
    searched_k: int = 0
    coded: int = 0
    coded_k: int = 0


def expected_limbs(source: Source, cosine: bool, fills_means: bool) -> int:
    """For exact sums, before the survey has found which bits the values use. Only a very wide range needs more.

    Among n values that are spread about zero the least is near 1/n of the largest, and it has a full mantissa.
    """
    dtype, rows = source.data.dtype, source.rows
    bits = 8 * dtype.itemsize if dtype.kind != "f" else np.finfo(dtype).nmant + 7 + source.stored.bit_length()
    bits = 63 if cosine else max(min(bits, 40) if dtype == np.float16 else bits, 70 * fills_means)
    bits += 0 if source.weights is None else 60 + rows.bit_length()
    return len(limb_units(1.0, 2.0 ** (1 - bits), rows))


def needs_of(source: Source, ks: Sequence[int], limbs: int = 0, sizes: SampleSizes = SampleSizes()) -> Needs:  # noqa: B008
    """What it takes to run a model for each of `ks` together. With no `limbs` for sums, they only label, once."""
    if source.sparsity:
        return _sparse_needs(source, ks, limbs, sizes)
    features, largest, stride = source.features, max(ks), stride_of(source.features)
    row_bytes = source.row_bytes + _PER_SAMPLED_ROW
    sums = 8 * math.prod(sums_shape(sum(ks), features, limbs, source.weights is not None)) + 32 * sum(ks)
    labels = 4 * len(ks) * sizes.coded * (sizes.coded == source.rows <= sampling.MOST_LABELLED)
    coded_row = 4 * (words_for(features, suits_bytes(features)) + SCALARS + 1) + sampling.SEARCHED_ROW_BYTES
    needs = Needs(
        models=len(ks),
        largest_k=largest,
        centres=sum(ks) * stride * _PER_CENTRE_VALUE + labels,
        sums=sums,
        workspace=_workspace(stride, largest),
        sample=sizes.sampled * row_bytes,
        search=max(_swap_search(sizes, row_bytes, features), _growth(sizes, features)),
        tile_bounds=sum(tile_bound_bytes(k, features) for k in ks),
        quantised=sum(quantised_row_bytes(k, features) for k in ks),
        passes_once=not limbs,
        kernels=("assign", *["shortlists"] * bool(sizes.coded), *["nearest"] * (largest > MOST_UNSHARDED)),
        routines=("byte_screen",) * uses_bytes(largest, features),
        coded=sizes.coded * coded_row * 5 // 4,  # Far rows are drawn beyond that count.
    )
    if sums < _LARGE_SUMS and largest <= MOST_UNSHARDED:
        return needs
    # Grown centres change in place. Others are there as the start, the last centres, the next and a checkpoint.
    values = 8 * sum(ks) * stride
    # Packed copies, where they are kept, are in float32 and in bytes: five eighths of the values, and some more.
    copies = (1 + (stride > features) if sizes.coded else 4 if limbs else 2) + 0.65 * (values <= MOST_KEPT_PACKED)
    lean = needs._replace(
        centres=int(copies * values) + _PER_CENTRE * sum(ks) + labels,
        sums=max(sums, values * bool(limbs)),  # Their room then serves for the model's copy of the centres.
        workspace=_workspace(stride, min(largest, MOST_UNSHARDED)),
        shares_sums=True,
    )
    is_brief = not limbs or sizes.coded_k == largest  # There are too few iterations for margins to pay.
    return lean if is_brief or largest > _MOST_WITH_MARGINS else needs._replace(leaner=lean)


def _sparse_needs(source: Source, ks: Sequence[int], limbs: int, sizes: SampleSizes) -> Needs:
    """A cluster's sums and its centre have an entry for each column that its rows store, which is all at the most."""
    features, row_values, row_bytes = (
        source.features,
        source.stored / source.rows + 1,
        source.row_bytes + _PER_SAMPLED_ROW,
    )
    entry = (4 + 8 * limbs) * bool(limbs)

    def entries(k: int, rows: int) -> int:
        return min(k * (features + 1), int(rows * row_values))

    def held(k: int, count: int) -> int:
        """Centres with so many entries: before and after a step, packed, and their drift by feature."""
        return count * _PER_SPARSE_ENTRY + min(4 * stride_of(k) * features, 4 * RUN_SHARE * count) + 16 * features

    # Given centres may be dense. A model has dense ones, of which there are a few copies as a fit begins and ends.
    counts = [entries(k, source.rows) if sizes.searched else k * features for k in ks]
    centres = sum(map(held, ks, counts)) + (_PER_CENTRE + 8 * features * (3 if limbs else 2)) * sum(ks)
    searched = entries(sizes.searched_k, sizes.searched)
    seeded = min(sizes.searched, max(8 * sizes.searched_k, sampling.SEEDING_VALUES // source.width))
    # A search holds the threads' sums, their total and the next. Its centres have the room of the later ones.
    search = max(int(_PER_SEEDED_VALUE * row_values * seeded), 3 * searched * entry)
    needs = Needs(
        models=len(ks),
        largest_k=max(ks),
        centres=centres,
        sums=sum(entries(k, source.rows) * entry + 32 * k for k in ks),
        workspace=_PER_SURVEYED_FEATURE * features + 2**21,
        sample=sizes.sampled * row_bytes,
        search=search + sizes.searched * (row_bytes + _PER_SEARCHED_ROW),
        tile_bounds=LEAD_BYTES * len(ks) * bool(limbs),
        passes_once=not limbs,
        kernels=("assignment",),
        sums_a_row=math.ceil(len(ks) * row_values * entry),
    )
    return needs._replace(leaner=needs._replace(shares_sums=True)) if needs.sums >= _LARGE_SUMS // 8 else needs


def _workspace(stride: int, k: int) -> int:
    """A tile's rows and scores, and packed centres."""
    return 4 * TILE * (3 * stride + k) + 8 * k * stride + 2**20


def _swap_search(sizes: SampleSizes, row_bytes: int, features: int) -> int:
    rows, k, stride = sizes.searched, sizes.searched_k, stride_of(features)
    seeding = 8 * min(rows * stride, max(sampling.SEEDING_VALUES, 16 * math.isqrt(k) * stride))
    each = row_bytes + _PER_SEARCHED_ROW + tile_bound_bytes(k, features) + quantised_row_bytes(k, features)
    return int(seeding + rows * each + 3 * k * stride * _PER_CENTRE_VALUE) if rows else 0


def _growth(sizes: SampleSizes, features: int) -> int:
    """The centres in float32 and their index, taken to be in float32 too; and two chunks with their proposals."""
    stride = stride_of(features)
    chunk = min(sizes.coded, sampling.chunk_rows(words_for(features, False))) * (4 * stride + 200)
    return int(sampling.OVERSHOOT * sizes.coded_k * (10 * stride + 250) + 2 * chunk)
