"""Every screen and bound gives the reference's labels, however the rows and the centres' moves are chosen."""

import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import as_block
from dkmeans.fit.lloyd import LloydState, lloyd
from dkmeans.kernels import target
from dkmeans.kernels.dense.assign import assign, workspace_for
from dkmeans.kernels.dense.margins import LAST_SCALE, LAST_TRACKED, fresh_margins
from dkmeans.kernels.dense.rows import view_rows
from dkmeans.kernels.dense.screens.centres import uses_bytes
from dkmeans.kernels.space import pad_rows
from dkmeans.kernels.sums.limbs import limb_units, zero_sums
from dkmeans.model import Space
from tests.reference import nearest, overlapping, squared_distances

# Few columns with neighbours tracked; the float32 screen; the byte screen; tile bounds; and edges of the vector widths.
SHAPES = [(1, 40), (2, 1), (2, 24), (3, 9), (5, 2), (16, 33), (17, 7), (33, 130), (64, 200), (130, 101), (6, 450)]


def _near_ties(random, rows, centres):
    pairs = centres[random.integers(len(centres), size=(2, len(rows)))]
    nudges = 10.0 ** random.uniform(-17, -1, (len(rows), 1)) * random.choice([-1, 0, 1], (len(rows), 1))
    return pairs.mean(axis=0) + nudges * (pairs[0] - pairs[1]), centres


def _twin_centres(random, rows, centres):
    twins = centres[random.integers(len(centres), size=len(centres))]
    return rows, twins + twins * random.choice([0, 1e-15, 1e-7, 1e-3], (len(centres), 1))


def _dominant_column(random, rows, centres):
    stretch = np.r_[10.0 ** random.uniform(1, 8), np.ones(rows.shape[1] - 1)]
    return np.c_[rows[:, :1].round(), rows[:, 1:]] * stretch, np.c_[centres[:, :1].round(), centres[:, 1:]] * stretch


def _far_few(random, rows, centres):
    far = random.choice([1e4, 1e9, 1e13, 1e20, -3.4e38])
    rows[:5], centres[random.integers(len(centres))] = far * (1 - 1e-3 * random.random((5, rows.shape[1]))), far
    return rows, centres


def _rescaled(random, rows, centres):
    scale = 10.0 ** random.choice([-44, -38, -20, 20, 36])
    return rows * scale, centres * scale


def _offset(random, rows, centres):
    offset = 10.0 ** random.uniform(2, 13)
    return rows + offset, centres + offset


def _worst_bytes(random, rows, centres):
    """Every value half a step from a whole byte, on the side that adds up."""
    return (np.round(rows * 20) + 0.499).clip(-127, 127), (np.round(centres * 20) + 0.499).clip(-127, 127)


HARDSHIPS = [
    lambda random, rows, centres: (rows, centres),
    lambda random, rows, centres: (rows.round(), centres.round()),
    _near_ties,
    _twin_centres,
    _dominant_column,
    _far_few,
    _rescaled,
    _offset,
    _worst_bytes,
]


def _moved(random, centres):
    """As Lloyd and the search move centres: all a little, one far, or some added or dropped."""
    spread, how = np.median(np.abs(centres - np.median(centres, axis=0)), axis=0), random.integers(6)
    if how < 3:
        movers = random.random((len(centres), 1)) < (1, 0.5, 0.1)[how]
        return centres + movers * spread * random.normal(size=centres.shape) * 10.0 ** random.uniform(-7, -0.5)
    jumped = centres[random.integers(len(centres))] + spread * random.normal(size=(1, centres.shape[1])) / 4
    kept = centres[: max(1, len(centres) - (how > 3))]
    return kept if how == 4 else np.concatenate([kept, jumped])


@settings(max_examples=250)
@given(
    st.sampled_from(SHAPES),
    st.lists(st.sampled_from(HARDSHIPS), min_size=1, max_size=2),
    st.sampled_from(["f4", "f8"]),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_labels_margins_and_sums_hold_as_centres_move(shape, hardships, dtype, is_scaled, seed):
    (width, k), random = shape, np.random.default_rng(seed)
    rows = overlapping(int(random.integers(5, 1200 if width < 20 else 400)) + k, width, 12, seed)
    centres = rows[:k] + random.normal(size=(k, width)) / 4
    for hardship in hardships:
        rows, centres = hardship(random, rows.copy(), centres.copy())
    rows = rows.clip(-3.4e38, 3.4e38).astype(dtype)
    space = Space(10.0 ** random.uniform(-2, 2, width) if is_scaled else np.ones(width), np.full(width, np.nan))
    block = as_block(rows)
    units = limb_units(*block.survey(space).extent, len(rows))
    assignment = block.assignment(space, k + 6, units, spare_bytes=np.inf)
    for _ in range(6):
        sums = assignment.update(Centres(pad_rows(centres)))
        squares = squared_distances(rows, centres, space.factors)
        assert np.array_equal(assignment.labels, squares.argmin(axis=1))
        afresh = block.move_rows(zero_sums(k + 6, width, units, False), space, assignment.labels)
        assert np.array_equal(sums.limbs, afresh.limbs)
        if len(centres) > 1:
            closest = np.sqrt(np.sort(squares, axis=1)[:, :2])
            margins = assignment._margins.values[: len(rows)] / assignment._margins.last[LAST_SCALE]
            assert (margins <= closest[:, 1] - closest[:, 0]).all()
        centres = _moved(random, centres)


@pytest.mark.parametrize("spare_bytes", [0, np.inf])
def test_near_centres_are_tracked_until_there_are_tile_bounds(spare_bytes):
    random, k = np.random.default_rng(0), 600
    rows = random.random((13 * k, 2))
    block, space, centres = as_block(rows), Space.plain(2), rows[:k]
    assignment = block.assignment(space, k, limb_units(*block.survey(space).extent, len(rows)), spare_bytes)
    for step in range(5):
        assignment.update(Centres(pad_rows(centres)))
        assert np.array_equal(assignment.labels, nearest(rows, centres))
        assert assignment._margins.last[LAST_TRACKED] == (step == 0 or not spare_bytes)
        centres = centres + random.normal(size=centres.shape) / 300


@pytest.mark.parametrize("dtype", ["f2", "u1"])
@pytest.mark.parametrize("width", [1, 7, 40])
def test_narrow_types_are_read_as_stored(dtype, width):
    rows = np.abs(overlapping(999, width, 5) * 20).astype(dtype)
    rows[:3] = np.array([[6e-8], [0], [255]]).astype(dtype)
    assignment = as_block(rows).assignment(Space.plain(width), 90)
    assignment.update(Centres(pad_rows(rows[:90] + 0.25)))
    assert np.array_equal(assignment.labels, nearest(rows, (rows[:90] + 0.25).astype(float)))


def _before_unreadable_page(values):
    """A copy whose last byte is followed by memory that ends the process if it is read."""
    size = values.nbytes + -values.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    copy[:] = values
    return copy


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("width", "k"), [(1, 5), (3, 9), (17, 7), (67, 130)])
def test_rows_are_not_read_past_their_end(dtype, width, k):
    rows, space = _before_unreadable_page(overlapping(333, width, 5).astype(dtype)), Space.plain(width)
    block, centres = as_block(rows), pad_rows(rows[:k])
    assignment = block.assignment(space, k, limb_units(*block.survey(space).extent, len(rows)), spare_bytes=np.inf)
    for _ in range(2):
        assignment.update(Centres(centres))
    squares = squared_distances(rows, centres[:, :width], space.factors)
    assert np.array_equal(assignment.labels, squares.argmin(axis=1))
    assert np.allclose(block.distances(space, centres, assignment.labels).squared, squares.min(axis=1))


@pytest.mark.parametrize(("width", "k"), [(3, 9), (67, 130)])
def test_a_missing_value_skips_only_its_own_row(width, k):
    rows = overlapping(640, width, 5).astype("f4")
    centres = pad_rows(rows[:k] + 0.1)
    rows[1::2, 0] = np.nan
    assignment = as_block(rows).assignment(Space.plain(width), k)
    assignment.update(Centres(centres))
    assert np.array_equal(assignment.labels[::2], nearest(rows[::2], centres[:, :width]))
    assert (assignment.labels[1::2] == -1).all()


def test_every_float16_is_read_exactly():
    values = np.arange(2**16).astype(np.uint16).view(np.float16).reshape(-1, 8)
    with np.errstate(invalid="ignore"):
        assert np.array_equal(as_block(values).points(Space.plain(8)), values.astype(float), equal_nan=True)


@pytest.mark.parametrize(("width", "k"), [(3, 8), (16, 32), (128, 128)])
@pytest.mark.parametrize("far", [0, 1e30])
def test_margins_spare_most_rows_even_beside_a_far_centre(width, k, far):
    values = overlapping(4000, width, k).astype("f4") + np.float32(1000)
    centres = values[:k].astype(float)
    centres[0] += far
    rows = view_rows(values, Space.plain(width))
    margins, sums = fresh_margins(rows, k), zero_sums(0, width, np.empty(0), False)
    screened = []
    for nudge in 0, 1e-5:
        laid_out = Centres(pad_rows(centres + nudge))
        packed = laid_out.packed(rows)
        screened.append(assign(rows, np.empty(0), laid_out.values, packed, margins, sums, workspace_for(rows, packed)))
    assert screened[0] == 4000 * k
    assert screened[1] < 100 * k


@pytest.mark.parametrize(("width", "k", "noise"), [(4, 600, 0), (64, 160, 0.01), (200, 130, 0.2)])
def test_tile_bounds_spare_most_centres_and_change_no_label(width, k, noise, monkeypatch):
    random, scores = np.random.default_rng(0), []
    rows = random.random((3000, 3)) @ random.normal(size=(3, width)) + noise * random.normal(size=(3000, width))
    rows[::50], rows[1::50] = rows[0], np.nan
    is_whole, space = ~np.isnan(rows[:, 0]), Space.plain(width)
    block = as_block(rows)
    assignment = block.assignment(space, k, limb_units(*block.survey(space).extent, 3000), spare_bytes=np.inf)
    monkeypatch.setattr(assignment, "_assign", lambda *args: scores.append(assign(*args)))

    def checked_step(states):
        sums = assignment.update(Centres(states[0].centres))
        assert np.array_equal(assignment.labels, np.where(is_whole, nearest(rows, states[0].centres[:, :width]), -1))
        return [(states[0], sums)]

    lloyd([LloydState(pad_rows(rows[is_whole][-k:]), 0, 6)], checked_step, space)
    assert sum(scores[2:]) < 0.5 * 4 * scores[0]


@pytest.mark.parametrize(("dtype", "cosine"), [("f4", False), ("f8", False), ("u1", False), ("f4", True)])
def test_tiles_kept_in_bytes_follow_the_centres_wherever_they_go(dtype, cosine):
    random, space = np.random.default_rng(0), Space.plain(72, cosine)
    block = as_block((overlapping(3000, 72, 40) * 8 + 100).clip(0, 255).astype(dtype))
    points = block.points(space)
    assignment = block.assignment(space, 140, limb_units(256, 2.0**-60, 3000), spare_bytes=np.inf)
    centres, spread = Centres(pad_rows(points[:140])), points.std()
    # Small steps keep the rescaling and so the tiles; a jump of all centres, or a wider spread, changes it.
    for step, jump, stretch in [
        (0, 0, 1),
        *[(0.02, 0, 1)] * 3,
        (0, 2, 1),
        (0.02, 0, 1),
        (0, -2, 1),
        (0, 0, 20),
        (0, 0, 0.05),
    ]:
        values = centres.values[:, :72]
        values = values.mean(axis=0) + (values - values.mean(axis=0)) * stretch
        values += spread * (jump + step * random.normal(size=values.shape))
        assignment.update(centres := centres.moved_to(pad_rows(values)))
        assert np.array_equal(assignment.labels, nearest(points, values))
    assert bool(assignment._margins.quantised_tiles.view("i4").any()) == target.BYTE_PRODUCTS


def test_the_shapes_reach_the_byte_screen_where_there_is_one():
    assert uses_bytes(200, 64) == uses_bytes(101, 130) == target.BYTE_PRODUCTS
    assert not uses_bytes(33, 16)


@pytest.mark.parametrize(("width", "k"), [(40, 130), (130, 40)])
def test_a_tie_that_only_the_references_rounding_makes_goes_to_the_lower_label(width, k):
    # Two centres lie so near the screens' origin that their scores tell them apart, though float64 distances cannot.
    random = np.random.default_rng(0)
    half = random.integers(-9, 10, (k // 2 - 1, width)).astype(float)
    centres = np.concatenate([np.zeros((2, width)), half, -half])
    centres[:2, 0] = -1e-18, 1e-18
    rows, space = random.normal(size=(200, width)).astype("f4"), Space.plain(width)
    block = as_block(rows)
    assignment = block.assignment(space, k, limb_units(*block.survey(space).extent, len(rows)), spare_bytes=np.inf)
    centres[:, 0] *= np.arange(k) < 2
    for _ in range(2):
        assignment.update(Centres(pad_rows(centres)))
        assert not assignment.labels.any()


def test_an_assignment_takes_many_more_centres_than_it_began_with():
    rows, space = overlapping(500, 32, 20).astype("f4"), Space.plain(32)
    block = as_block(rows)
    assignment = block.assignment(space, 200, limb_units(*block.survey(space).extent, len(rows)))
    for k in 2, 200, 5:
        assignment.update(Centres(pad_rows(rows[:k])))
        assert np.array_equal(assignment.labels, nearest(rows, rows[:k].astype(float)))


def test_tile_bounds_outlast_a_dropped_centre_and_a_huge_change_of_scale():
    rows, space = overlapping(640, 40, 20), Space.plain(40)
    block, centres = as_block(rows), rows[:130]
    assignment = block.assignment(space, 130, limb_units(*block.survey(space).extent, len(rows)), spare_bytes=np.inf)
    for values in centres, centres, centres[:-1], centres[:-1] * 1e60, centres[:-1]:
        assignment.update(Centres(pad_rows(values)))
        assert np.array_equal(assignment.labels, nearest(rows, values))
        assert not np.isnan(assignment._margins.tile_bounds[:, : len(values)]).any()
