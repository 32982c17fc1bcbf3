"""The options that decide a model."""
# ruff: noqa: RUF009 (the helpers return dataclass fields)

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import click

from dkmeans.errors import OptionError
from dkmeans.options.declaration import COMMANDS, COUNT, FITTING, apply_checks, option, options_of

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import ArrayLike

    from dkmeans.model import Model

INITS = ("auto", "k-means++", "random")


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < least:
        raise OptionError(f"{name} must be at least {least}, not {value}.")
    return int(value)  # NumPy's small integers would overflow.


def check_choice(choices: tuple[Any, ...], name: str, value: Any) -> Any:
    if value not in choices:
        raise OptionError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
    return value


def _check_tolerance(name: str, value: Any) -> Any:
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not 0 <= float(value) < math.inf:
        raise OptionError(f"{name} must be finite and at least 0, not {value}.")
    return value


def _check_size(least: int, name: str, value: Any) -> int | None:
    return None if value is None else check_count(name, value, least)


def _check_flag(name: str, value: Any) -> bool:
    return bool(check_choice((False, True), name, value))


_model = partial(option, "model", commands=FITTING)


def asks_for_bounds(options: Any) -> bool:
    """Of `Settings`, or of an estimator whose options have not been checked."""
    return bool(options.equal_sizes) or options.size_min is not None or options.size_max is not None


def _choice(choices: tuple[str | None, ...], help: str, **more: Any) -> Any:
    """An option whose default is the first of its choices."""
    return _model(choices[0], "NAME", help, check=partial(check_choice, choices), **more)


@dataclass(frozen=True)
class FitOptions:
    """The declarations, which `Settings` and a job share. A job's `init` may still be a path."""

    init: str | ArrayLike | Model | Callable[..., Any] = _model(
        "auto",
        "START",
        "auto, k-means++, random, a .npy file, a model or a result.",
        check=lambda name, value: check_choice(INITS, name, value) if isinstance(value, str) else value,
        is_path=lambda value: value not in INITS,
    )
    effort: str = _choice(
        ("default", "quick", "thorough"), "quick, default or thorough: how hard --init auto searches."
    )
    n_init: int = _model(1, "N", "Restarts; the best is kept.", COUNT, check_count)
    max_iter: int = _model(300, "N", "The most iterations on all rows.", COUNT, check_count)
    tol: float = _model(
        1e-4, "X", "Stop when the centres move less than this, relative to the variance.", click.FLOAT, _check_tolerance
    )
    metric: str = _choice(("euclidean", "cosine"), "euclidean or cosine.")
    scale: str | None = _choice((None, "standard", "minmax"), "Scale each column: standard or minmax.")
    missing: str = _choice(
        ("auto", "error", "skip", "mean"), "error, skip or mean; auto skips only declared nodata.", commands=COMMANDS
    )
    size_min: int | None = _model(
        None, "N", "The fewest rows in a cluster.", click.IntRange(0), partial(_check_size, 0)
    )
    size_max: int | None = _model(None, "N", "The most rows in a cluster.", COUNT, partial(_check_size, 1))
    equal_sizes: bool = _model(False, "", "Sizes differ by one row at most.", click.BOOL, _check_flag)
    seed: int = _model(
        0, "N", "The same seed gives the same model.", click.IntRange(0), lambda _, n: check_count("The seed", n, 0)
    )


@dataclass(frozen=True)
class Settings(FitOptions):
    """The checked options of one fit."""

    def __post_init__(self) -> None:
        apply_checks(self)
        if self.metric == "cosine" and self.scale:
            raise OptionError("scale cannot be combined with the cosine metric, which normalises whole rows.")
        if self.equal_sizes and (self.size_min is not None or self.size_max is not None):
            raise OptionError("--equal-sizes sets both bounds itself, so give it without --size-min and --size-max.")

    @property
    def is_bounded(self) -> bool:
        return asks_for_bounds(self)

    @property
    def has_auto_init(self) -> bool:
        return isinstance(self.init, str) and self.init == "auto"

    @property
    def starts_as_given(self) -> bool:
        """Whether `init` is an array of centres."""
        from dkmeans.model import Model

        return self.has_centres and not isinstance(self.init, Model)

    @property
    def has_centres(self) -> bool:
        """Whether `init` is an array or a model, and not a way to find centres."""
        return not (isinstance(self.init, str) or callable(self.init))

    @property
    def restarts(self) -> int:
        return 1 if self.has_centres else self.n_init

    def describe(self) -> dict[str, Any]:
        """The settings as JSON values."""
        values = {name: getattr(self, name) for name in options_of(Settings)}
        return values | {"init": self.init if isinstance(self.init, str) else "given", "tol": float(self.tol)}
