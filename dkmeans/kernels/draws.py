"""Random numbers that depend on a seed and a row's index alone, so that chunking cannot change them."""

import numpy as np
from numpy.typing import NDArray

_GOLDEN = 0x9E3779B97F4A7C15


def uniform_at(seed: int, index: NDArray[np.int64]) -> NDArray[np.float64]:
    """A number in (0, 1) for each index: the output of SplitMix64 at that position of the seed's stream."""
    state = index.astype(np.uint64)
    state *= np.uint64(_GOLDEN)
    state += np.uint64((int(seed) + 1) * 0xD1342543DE82EF95 % 2**64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    state >>= np.uint64(12)
    return (state.view(np.int64) + 0.5) * 2.0**-52


def one_in_each(seed: int, period: int, start: int, stop: int) -> NDArray[np.int64]:
    """One random index from each run of `period` indices; those from `start` to `stop` are returned."""
    if period == 1:
        return np.arange(start, stop)
    runs = np.arange(start // period, -(-stop // period))
    drawn = runs * period + (uniform_at(seed, runs) * period).astype(np.int64)
    return drawn[np.searchsorted(drawn, start) : np.searchsorted(drawn, stop)]
