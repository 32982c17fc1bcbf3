"""The few nearest centres are the reference's, in its order, across shards and whatever the screens make of them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dkmeans.blocks.centres import Centres
from dkmeans.blocks.dense import as_block
from dkmeans.kernels.dense.nearest import SHARD
from dkmeans.kernels.space import pad_rows
from dkmeans.model import Space
from tests.kernels.test_assign import HARDSHIPS
from tests.reference import overlapping, squared_distances


@settings(max_examples=120)
@given(
    st.sampled_from([(1, 40), (3, 1), (2, SHARD + 1), (17, 7), (33, 130), (40, SHARD + 300), (130, 101)]),
    st.lists(st.sampled_from(HARDSHIPS), min_size=1, max_size=2),
    st.sampled_from(["f4", "f8"]),
    st.sampled_from([1, 1, 2, 7]),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_the_nearest_few_are_the_references(shape, hardships, dtype, count, is_scaled, seed):
    (width, k), random = shape, np.random.default_rng(seed)
    rows, centres = np.split(overlapping(int(random.integers(5, 150)) + k, width, 12, seed), [-k])
    for hardship in hardships:
        rows, centres = hardship(random, rows.copy(), centres.copy())
    rows, count = rows.clip(-3.4e38, 3.4e38).astype(dtype), min(count, k)
    space = Space(10.0 ** random.uniform(-2, 2, width) if is_scaled else np.ones(width), np.full(width, np.nan))
    labels, squared = as_block(rows).nearest_few(space, Centres(pad_rows(centres)), count)
    squares = squared_distances(rows, centres, space.factors)
    assert np.array_equal(labels, np.argsort(squares, axis=1, kind="stable")[:, :count])
    np.testing.assert_allclose(squared, np.take_along_axis(squares, labels, 1), rtol=1e-13)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("width", [2, 64])
def test_rows_that_are_not_finite_have_none(width, count):
    rows, centres = np.split(overlapping(SHARD + 400, width, 5), [200])
    rows[::7, 0], rows[3, -1] = np.nan, np.inf
    labels = as_block(rows).nearest_few(Space.plain(width), Centres(pad_rows(centres)), count).labels
    expected = np.argsort(squared_distances(rows, centres), axis=1)[:, :count]
    assert np.array_equal(labels, np.where(np.isfinite(rows).all(axis=1, keepdims=True), expected, -1))
