"""What the estimator and the functions share, between a caller's arguments and a fit."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from dkmeans.errors import ClusteringWarning
from dkmeans.readers.rows import is_in_memory, is_instance
from dkmeans.readers.source import Source


class EmptyClustersWarning(ClusteringWarning, ConvergenceWarning):  # type: ignore[misc]
    """Some clusters have no rows. Filters that were written for scikit-learn's `KMeans` catch it."""


def is_eager(X: Any, source: Source) -> bool:
    """Whether per-row results are NumPy arrays: for rows that the caller holds, and not for files or lazy arrays."""
    return (
        isinstance(X, np.ndarray)
        or is_instance(X, "pandas", "DataFrame")
        or (is_in_memory(source.data) and source.fingerprint is None)
    )


def weights_of(sample_weight: Any) -> Any:
    """To `open`, a whole number would be a column's position."""
    return float(sample_weight) if isinstance(sample_weight, Integral) else sample_weight


def seed_of(random_state: Any) -> Any:
    if isinstance(random_state, Integral):
        return random_state
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    if not isinstance(random_state, np.random.RandomState | None):
        raise TypeError(
            f"random_state must be a whole number, a RandomState, a Generator or None, not {random_state!r}."
        )
    return int(check_random_state(random_state).randint(2**31 - 1))
