import numpy as np
import pytest

from dkmeans.blocks.centres import part_way
from dkmeans.blocks.sparse_rows import SparseRows


@pytest.mark.parametrize("seed", range(5))
def test_sparse_centres_go_part_way_as_dense_ones_do_and_store_no_zero(seed):
    random = np.random.default_rng(seed)
    densities, shares = random.choice([0, 0.03, 0.5, 1], (2, 40, 1)), random.choice([0, 0.3, 0.5, 1], 40)
    origins, targets = random.integers(-3, 4, (2, 40, 100)) * (random.random((2, 40, 100)) < densities) * 1.0
    moved = part_way(SparseRows.of_dense(origins, 100), SparseRows.of_dense(targets, 100), shares)
    np.testing.assert_array_equal(moved.to_dense(), part_way(origins, targets, shares))
    assert moved.values.all() and moved.to_scipy().has_canonical_format
