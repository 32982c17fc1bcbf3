"""A fitted model as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Labels: TypeAlias = NDArray[np.int32]


@dataclass(frozen=True)
class Space:
    """How a stored row becomes a point, and how far apart two points are.

    A NaN becomes `fill`, and under cosine the row is then normalised. The squared distance between points
    is the sum of `((x - c) * factors) ** 2`, so scaling needs no copy, and centres stay in the input's units.
    """

    factors: Floats
    fill: Floats
    """Each column's mean under `missing="mean"`, otherwise NaN."""
    cosine: bool = False

    @property
    def fills(self) -> bool:
        """Whether a missing value is filled in, and not skipped."""
        return not np.isnan(self.fill).all()

    @classmethod
    def plain(cls, features: int, cosine: bool = False) -> "Space":
        return cls(np.ones(features), np.full(features, np.nan), cosine)


@dataclass(frozen=True)
class Baseline:
    """How the fitted rows were distributed, to compare new ones with. `fit/baseline.py` gives the levels."""

    distances: Floats
    """Quantiles of the squared distance to the nearest centre."""
    quantiles: Floats
    """Column by level; of no columns where they are very many."""
    counts: NDArray[np.int64]
    """The values that each column's quantiles were taken from."""


@dataclass(frozen=True)
class Model:
    centers: Floats
    space: Space
    options: Mapping[str, Any]
    """As `Settings.describe` gives them."""
    sizes: NDArray[np.int64]
    inertia: float
    n_iter: int
    converged: bool
    shifts: Floats
    """The summed squared movement of the centres in each iteration on all rows."""
    trail: Floats
    """The centres at the start and after each of those iterations; of length 0 where they are large."""
    tolerance: float
    """The shift at or below which the iterations stop."""
    feature_names: tuple[str, ...] | None = None
    reading: Mapping[str, Any] = field(default_factory=dict)
    ids: Labels | None = None
    """Each centre's cluster number, ascending, where numbers kept from an earlier result leave gaps."""
    others: Mapping[int, Floats] = field(default_factory=dict)
    """The centres that a sweep found for its other Ks."""
    masses: Floats | None = None
    """Each cluster's weight. Models of the first release have neither this nor a baseline."""
    baseline: Baseline | None = None
    lengths: Floats | None = None
    """After `partial_fit` under cosine: the length of each cluster's mean, of which the centre is the direction."""
    prices: Floats | None = None
    """After a fit with bounds on the sizes: what each centre adds to a new row's squared distance."""
    fitted_pricing: Any = None
    """The `Pricing` that gave the fitted rows their labels. It is not saved."""
    may_regroup: bool = False
    """Whether `partial_fit` found the centres itself, and so may split and join their clusters."""

    @property
    def weights(self) -> Floats:
        """Each cluster's weight, or its rows where that is not known."""
        return self.sizes.astype(float) if self.masses is None else self.masses

    def feature_name(self, position: int) -> str:
        return self.feature_names[position] if self.feature_names else f"Feature {position + 1}"

    @property
    def cluster_ids(self) -> Labels:
        return np.arange(len(self.centers), dtype=np.int32) if self.ids is None else self.ids
