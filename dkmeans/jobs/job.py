"""A job's options, each defined once for the command line and the config file.

`dkmeans --help` imports this module, so it imports nothing heavy.
"""

# ruff: noqa: RUF009 (the helpers return dataclass fields)

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, TypeAlias

import click

from dkmeans.errors import OptionError
from dkmeans.limits import MAX_CLUSTERS

Names: TypeAlias = str | tuple[str, ...]

COMMANDS = ("fit", "sweep", "predict")
FITTING = ("fit", "sweep")
COUNT = click.IntRange(min=1)


def parse_ks(text: str) -> tuple[int, ...] | Literal["auto"]:
    """Read `auto`, `8`, `2:20` (both ends included), `2:64:2`, or several of those numbers and ranges with commas."""
    if text == "auto":
        return "auto"
    ks: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)(?::(\d+)(?::([1-9]\d*))?)?\s*", part)
        if not match:
            raise OptionError(f"{text!r} is not a number, a range such as 2:20 or 2:64:2, a list, or auto.")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if not 1 <= first <= last <= MAX_CLUSTERS:
            raise OptionError(f"K must be from 1 to {MAX_CLUSTERS:,}, and a range must rise; {part!r} does not fit.")
        ks.update(range(first, last + 1, step))
    return tuple(sorted(ks))


def parse_names(value: str | Sequence[str]) -> Names:
    """Text is split at its commas later, once the input's own names are known. A config file can give a list."""
    return value if isinstance(value, str) else tuple(value)


def parse_memory(text: str) -> int:
    from dkmeans.options.sizes import parse_size

    return parse_size(text)


def parse_header(text: str) -> int | str:
    return "none" if text == "none" else int(COUNT(text))


@dataclass(frozen=True)
class Option:
    help: str
    type: click.ParamType[Any] | Callable[[Any], Any]
    metavar: str | None
    role: Literal["place", "model", "reading", "running"]
    """"model" and "reading" options decide the result. "running" options decide only how it is reached."""
    commands: tuple[str, ...] = COMMANDS
    short: str | None = None
    is_path: bool = False


def _option(default: Any, type: Any, metavar: str | None, role: Any, help: str, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(help, type, metavar, role, **more)})


def _model(default: Any, type: Any, metavar: str, help: str, **more: Any) -> Any:
    return _option(default, type, metavar, "model", help, commands=FITTING, **more)


def _reading(metavar: str, help: str, type: Any = click.STRING) -> Any:
    return _option(None, type, metavar, "reading", help)


def _running(type: Any, metavar: str, help: str, default: Any = None) -> Any:
    return _option(default, type, metavar, "running", help)


def _flag(help: str) -> Any:
    return _running(click.BOOL, "", help, default=False)


def _path(metavar: str, help: str, **more: Any) -> Any:
    return _option("", click.STRING, metavar, "place", help, is_path=True, **more)


_SECONDS = click.IntRange(1, 10**6)


@dataclass(frozen=True)
class Job:
    """One fit, sweep or prediction."""

    command: str

    model: str = _path("MODEL", "A saved model or a result folder.", commands=("predict",))
    input: str = _path("INPUT", "A store, table, folder or glob; a path or URL.")
    output: str = _path("RESULT", "The result folder; a path or URL.", short="-o")
    previous: str = _path("RESULT", "Keep that result's cluster numbers.", commands=FITTING)

    k: tuple[int, ...] | Literal["auto"] | None = _model(
        None, parse_ks, "K", "Clusters: 8 or auto; for a sweep 2:20, 2:64:2 or 8,16,32.", short="-k"
    )
    init: str = _model("auto", click.STRING, "START", "auto, k-means++, random, a .npy file, a model or a result.")
    n_init: int = _model(1, COUNT, "N", "Restarts; the best is kept.")
    max_iter: int = _model(300, COUNT, "N", "The most iterations on all rows.")
    tol: float = _model(1e-4, click.FLOAT, "X", "Stop when the centres move less than this, relative to the variance.")
    metric: str = _model("euclidean", click.STRING, "NAME", "euclidean or cosine.")
    scale: str | None = _model(None, click.STRING, "NAME", "Scale each column: standard or minmax.")
    missing: str = _option(
        "auto", click.STRING, "NAME", "model", "error, skip or mean; auto skips only declared nodata."
    )
    seed: int = _model(0, click.IntRange(min=0), "N", "The same seed gives the same model.")
    report: bool = _option(True, click.BOOL, "", "model", "Write report.html.")

    columns: Names | None = _reading("A,B", "The feature columns of a table.", parse_names)
    id: Names | None = _reading("COL", "The columns that identify a row.", parse_names)
    weights: str | None = _reading("COL", "The column or array of row weights.")
    truth: str | None = _reading("COL", "The column or array of known classes, to score against.")
    sheet: str | None = _reading("NAME", "The sheet of a workbook.")
    header: int | str | None = _reading("ROW", "The header's row, counted from 1, or none.", parse_header)
    delimiter: str | None = _reading("CHAR", "What separates the columns of a text table.")
    decimal: str | None = _reading("CHAR", "The decimal mark of a text table.")
    encoding: str | None = _reading("NAME", "The encoding of a text table.")
    array: str | None = _reading("PATH", "The array, within a Zarr group.")
    variables: Names | None = _reading("A,B", "The variables of a cube that make up a row.", parse_names)
    feature_dims: Names | None = _reading("DIM", "The dimensions of a cube that make up a row.", parse_names)
    nodata: float | None = _reading("VALUE", "The value that marks no data.", click.FLOAT)

    memory: int | None = _running(parse_memory, "SIZE", "Cap on peak memory, such as 2GB.")
    threads: int | None = _running(COUNT, "N", "Threads here, or in each of --workers; by default every core is used.")
    workers: int | None = _running(COUNT, "N", "Run on a local cluster of N processes.")
    scheduler: str | None = _running(click.STRING, "ADDRESS", "Run on a running Dask cluster, tcp:// or tls://.")
    cluster_timeout: int = _running(_SECONDS, "SECONDS", "How long a cluster may be silent or empty.", 60)
    lease: int = _running(_SECONDS, "SECONDS", "How long a dead run keeps a result folder on S3.", 30)
    checkpoint_every: int | None = _running(
        click.IntRange(0, 10**6), "SECONDS", "By default, as often as costs 2% of the time."
    )
    overwrite: bool = _flag("Replace another job's result, once the new one is complete.")
    dry_run: bool = _flag("Print the plan and write nothing.")
    quiet: bool = _flag("Print only warnings and errors.")
    json: bool = _flag("Print the summary as JSON, and nothing else, on standard output.")

    def __post_init__(self) -> None:
        needed = {"fit": ("k",), "sweep": ("k",), "predict": ("model",)}[self.command]
        for name in ("input", "output", *needed):
            if not getattr(self, name):
                raise OptionError(f"A {self.command} job needs {spell(name)}.")
        for name, option, default in options():
            if self.command not in option.commands and getattr(self, name) != default:
                raise OptionError(f"A {self.command} job does not take {spell(name)}.")
        if self.command == "fit" and isinstance(self.k, tuple) and len(self.k) > 1:
            raise OptionError("A fit takes one K, or auto; to compare several, use sweep.")
        if self.workers and self.scheduler:
            raise OptionError("Give --workers or --scheduler, not both.")

    @property
    def sweeps(self) -> bool:
        return self.command == "sweep" or self.k == "auto"

    def given(self, role: str) -> dict[str, Any]:
        """The options of one role that differ from their defaults."""
        return {
            name: getattr(self, name)
            for name, option, default in options()
            if option.role == role and getattr(self, name) != default
        }


def options() -> Iterator[tuple[str, Option, Any]]:
    """Each option's name, definition and default."""
    return ((each.name, each.metadata["option"], each.default) for each in fields(Job) if each.metadata)


def spell(name: str) -> str:
    return "-k" if name == "k" else "--" + name.replace("_", "-")
