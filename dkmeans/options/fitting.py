"""The options that decide a model, checked once."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from numpy.typing import ArrayLike

from dkmeans.errors import OptionError
from dkmeans.model import Model

INITS = ("auto", "k-means++", "random")
METRICS = ("euclidean", "cosine")
SCALES = ("standard", "minmax")
MISSING = ("auto", "error", "skip", "mean")


def check_count(name: str, value: Any, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise OptionError(f"{name} must be at least {least}, not {value}.")


def _check_choice(name: str, value: Any, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


@dataclass(frozen=True)
class Settings:
    init: str | ArrayLike | Model = "auto"
    n_init: int = 1
    max_iter: int = 300
    tol: float = 1e-4
    seed: int = 0
    metric: str = "euclidean"
    scale: str | None = None
    missing: str = "auto"

    def __post_init__(self) -> None:
        if isinstance(self.init, str):
            _check_choice("init", self.init, INITS)
        _check_choice("metric", self.metric, METRICS)
        _check_choice("scale", self.scale, (None, *SCALES))
        _check_choice("missing", self.missing, MISSING)
        check_count("n_init", self.n_init)
        check_count("max_iter", self.max_iter)
        check_count("The seed", self.seed, least=0)
        for name in "n_init", "max_iter", "seed":  # NumPy's small integers would overflow.
            object.__setattr__(self, name, int(getattr(self, name)))
        if not isinstance(self.tol, Real):
            raise TypeError(f"tol must be a number, not {self.tol!r}.")
        if not 0 <= self.tol < math.inf:
            raise OptionError(f"tol must be finite and at least 0, not {self.tol}.")
        if self.metric == "cosine" and self.scale:
            raise OptionError("scale cannot be combined with the cosine metric, which normalises whole rows.")

    @property
    def starts_as_given(self) -> bool:
        return not isinstance(self.init, str | Model)

    @property
    def restarts(self) -> int:
        return self.n_init if isinstance(self.init, str) else 1

    def describe(self) -> dict[str, Any]:
        """The settings as JSON values."""
        return {
            "init": self.init if isinstance(self.init, str) else "given",
            "n_init": self.n_init,
            "max_iter": self.max_iter,
            "tol": float(self.tol),
            "seed": self.seed,
            "metric": self.metric,
            "scale": self.scale,
            "missing": self.missing,
        }
