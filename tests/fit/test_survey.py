import numpy as np
import pytest

import dkmeans

RANDOM = np.random.default_rng(0)
GROUPS = np.arange(300) % 3
SIGNAL = RANDOM.normal(size=300) + 30 * GROUPS
COIN = RANDOM.integers(2, size=300)
SHARES = RANDOM.dirichlet(np.ones(20), 300)


def factor_of(column, scale):
    return dkmeans.KMeans(1, scale=scale).fit(np.c_[SIGNAL, column])._model.space.factors[1]


@pytest.mark.parametrize("scale", ["standard", "minmax"])
@pytest.mark.parametrize(
    "column",
    [np.where(COIN, 0.1 + 0.2, 0.3), SHARES.sum(1), SHARES.astype("f4").sum(1), -1e20 * SHARES.sum(1)],
    ids=["tenths", "shares", "float32", "large"],
)
def test_a_column_that_only_rounding_varies_is_not_scaled_up(scale, column):
    assert np.ptp(column) > 0
    labels = dkmeans.KMeans(3, scale=scale, random_state=0).fit(np.c_[SIGNAL, column]).labels_
    assert len(set(zip(labels, GROUPS, strict=True))) == 3


@pytest.mark.parametrize("column", [COIN * 1e-30, 1.7e15 + COIN, 2.0**24 + 2 * COIN, 1 + COIN * 1e-12, 1e6 + COIN / 10])
def test_a_small_difference_that_is_real_is_scaled(column):
    assert factor_of(column, "minmax") == 1 / np.ptp(column)
