"""What is declared of an option, and how a dataclass field carries it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal

import click

COMMANDS = ("fit", "sweep", "predict")
FITTING = ("fit", "sweep")
COUNT = click.IntRange(min=1)


@dataclass(frozen=True)
class Option:
    # Its heading in the help. "model" and "reading" options decide the result, "running" ones only how it is reached.
    role: Literal["place", "model", "reading", "running", "python"]
    default: Any
    metavar: str
    help: str
    parse: click.ParamType[Any] | Callable[[Any], Any] = click.STRING  # From a command line's or a job file's text.
    check: Callable[[str, Any], Any] | None = None  # From its name and a Python value to the value to keep.
    commands: tuple[str, ...] = COMMANDS
    short: str | None = None
    is_path: Callable[[Any], bool] = lambda value: False  # A job file's paths are relative to the file.
    only_for: Literal["table", "text", "cube"] | None = None  # Other inputs refuse it.
    python_help: str = ""  # Where `dkmeans.open` takes other values than the command line.


def option(*args: Any, **more: Any) -> Any:
    """A dataclass field that is the `Option` with these arguments."""
    declaration = Option(*args, **more)
    return field(default=declaration.default, metadata={"option": declaration})


@cache
def options_of(owner: Any) -> dict[str, Option]:
    """The options among a dataclass's fields, by name."""
    return {each.name: each.metadata["option"] for each in fields(owner) if each.metadata}


def apply_checks(values: Any) -> None:
    """Check each option of a frozen dataclass, and keep what its check returns."""
    for name, declaration in options_of(values.__class__).items():
        if declaration.check:
            object.__setattr__(values, name, declaration.check(name, getattr(values, name)))


def spell(name: str) -> str:
    """An option's name as the command line has it."""
    return "-k" if name == "k" else "--" + name.replace("_", "-")
