"""A job from a TOML file, checked by the same parsers as the command line."""

import difflib
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

import click

from dkmeans.errors import OptionError
from dkmeans.options.declaration import COMMANDS, Option
from dkmeans.options.job import OPTIONS, Job, parse_ks
from dkmeans.options.reading import parse_names

_KEYS = {"command": Option("place", None, "", "", click.Choice(COMMANDS)), **OPTIONS}


def load_job(path: Path, overrides: Mapping[str, Any]) -> Job:
    """The job that the file describes, with `overrides` from the command line in place of its values."""
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise OptionError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise OptionError(f"{path} is not valid TOML: {error}.") from error

    replaced = set(overrides)
    if replaced & {"workers", "scheduler"}:
        replaced |= {"workers", "scheduler"}
    values: dict[str, Any] = {}
    for key, value in entries.items():
        name = key.replace("-", "_")
        if name not in _KEYS:
            raise OptionError(f"{path} has the unknown key {key!r}{_hint(name, value)}")
        if name in values:
            raise OptionError(f"{path} sets {key!r} twice.")
        if name not in replaced:
            try:
                values[name] = _resolve(name, _convert(_KEYS[name], value), path.absolute().parent)
            except (click.BadParameter, ValueError) as error:
                raise OptionError(f"{path} has a bad value for {key!r}: {error}") from error
    values |= overrides
    return Job(**{"command": "predict" if "model" in values else "fit", **values})


def _hint(name: str, value: Any) -> str:
    if isinstance(value, dict):
        return "; keys stand at the top of the file, in no section."
    close = ["k"] if name in ("n_clusters", "clusters", "ks") else difflib.get_close_matches(name.lower(), _KEYS, 1)
    return f"; did you mean {close[0]!r}?" if close else "; `dkmeans run --help` lists the keys."


def _convert(option: Option, value: Any) -> Any:
    """Values go through their text, so that `n_init = 2.5` or `true` is refused rather than rounded."""
    if isinstance(value, list) and option.parse is parse_names:
        return parse_names([_text(item) for item in value])
    if isinstance(value, list) and option.parse is parse_ks:
        value = ",".join(map(_text, value))
    return option.parse(_text(value))


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        raise OptionError("it takes a single value.")
    return str(value)


def _resolve(name: str, value: Any, base: Path) -> Any:
    """Fill in environment variables, and make paths relative to the file."""
    if _KEYS[name].is_path(value):
        location = _expand(value)
        return location if not location or "://" in location else str(base / Path(location).expanduser())
    return _expand(value) if name == "scheduler" else value


def _expand(text: str) -> str:
    try:
        return Template(text).substitute({name: value for name, value in os.environ.items() if value})
    except KeyError as error:
        raise OptionError(f"the environment variable {error.args[0]} is not set.") from error
    except ValueError as error:
        raise OptionError("write a variable as $NAME or ${NAME}, and a plain dollar sign as $$.") from error
