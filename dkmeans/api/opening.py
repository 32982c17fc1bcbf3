"""`dkmeans.open`, whose keywords and their help come from `ReadOptions`."""

from inspect import Parameter, cleandoc, signature
from typing import Any

import numpy as np

from dkmeans.api.calls import public
from dkmeans.options.declaration import options_of
from dkmeans.options.reading import ReadOptions, parse_size
from dkmeans.readers.names import check_width
from dkmeans.readers.opening import open_with
from dkmeans.readers.source import Source

_KEYWORDS = options_of(ReadOptions)


@public
def open(source: Any, **options: Any) -> Source:
    """Open an array, a frame, an xarray object, or a path, URL, glob or list of them, as rows to cluster.

    A column or dimension is given by name, by position counted from 1, or as "last". `weights` and `truth` may also
    be a path, or one value for each row. Rows that hold `nodata` are skipped.

    Parameters
    ----------
    """
    if options.get("memory") is not None:
        options["memory"] = parse_size(options["memory"])
    if hasattr(options.get("like"), "_current_model"):
        options["like"] = options["like"]._current_model()
    return open_input(source, **options)


def open_input(source: Any, **options: Any) -> Source:
    """`open`, for use within another public call."""
    is_plain = type(source) is np.ndarray and source.ndim == 2 and source.dtype.char in "fd" and source.dtype.isnative
    for name, value in options.items():
        if name not in _KEYWORDS:
            raise TypeError(f"open() got an unexpected keyword argument {name!r}")
        if value is not None and _KEYWORDS[name].role == "reading":
            is_plain = False
    like = options.get("like")
    if is_plain and (like is None or (not like.reading and like.centers.shape[1] == source.shape[1])):
        check_width(source.shape[1], "X")
        return Source(source)  # The short way, on which the speed of a one-row `predict` depends.
    return open_with(source, ReadOptions(**options))


_parameters = [signature(open).parameters["source"]]
_parameters += (signature(ReadOptions).parameters[name].replace(kind=Parameter.KEYWORD_ONLY) for name in _KEYWORDS)
open.__signature__ = signature(open).replace(parameters=_parameters)  # type: ignore[attr-defined]
open.__doc__ = cleandoc(open.__doc__ or "")
open.__doc__ += "".join(f"\n{name} : {each.python_help or each.help}" for name, each in _KEYWORDS.items())
