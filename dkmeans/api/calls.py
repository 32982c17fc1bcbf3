"""The boundary of a public call: its errors and warnings are in Python's terms, and its threads end with it."""

import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from dkmeans import storage
from dkmeans.errors import ClusteringWarning, DataError, EmptyClusters, OptionError, ResultError, RetryableError
from dkmeans.options.spelling import for_python
from dkmeans.readers.source import Source
from dkmeans.threads import SharedWork

P = ParamSpec("P")
R = TypeVar("R")

_WRAPPERS = ("dkmeans.", "contextlib", "sklearn.utils._set_output")
"""Modules whose frames lie between a user's call and a warning."""


def public(function: Callable[P, R]) -> Callable[P, R]:
    """For each function and method that users call. They must not call each other, or a message is respelled twice."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            with SharedWork():
                return function(*args, **kwargs)
        except (DataError, OptionError, ResultError, RetryableError) as error:
            names = _input_names([*args, *kwargs.values()])
            error.args = (for_python(str(error), names, is_from_open=function.__name__ == "open"),)
            raise

    return call


def notes_of(source: Source) -> tuple[str, ...]:
    return tuple(for_python(note, [source.name]) for note in source.notes)


def warn(messages: Iterable[str], source: Source) -> None:
    """Raise each as a warning from the user's own line."""
    for message in messages:
        frame: FrameType | None = sys._getframe()
        level = 1
        while frame and frame.f_globals.get("__name__", "").startswith(_WRAPPERS):
            frame, level = frame.f_back, level + 1
        warnings.warn(for_python(message, [source.name]), _category(message), stacklevel=level)


def _category(message: str) -> type[Warning]:
    if not isinstance(message, EmptyClusters):
        return ClusteringWarning
    from dkmeans.api.arguments import EmptyClustersWarning  # Not at the top, since `open` needs no scikit-learn.

    return EmptyClustersWarning


def _input_names(arguments: Iterable[Any]) -> Iterator[str]:
    """Of the paths among the arguments. A message may give a path in full, so each part of it counts as a name."""
    for argument in arguments:
        if isinstance(argument, Source):
            yield argument.name
        elif isinstance(argument, str | os.PathLike):
            yield from storage.display(argument).split("/")
        elif isinstance(argument, list | tuple) and argument and isinstance(argument[0], str | os.PathLike):
            yield from _input_names(argument)
