"""The options that say how an input is read."""
# ruff: noqa: RUF009 (the helpers return dataclass fields)

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeAlias

import click

from dkmeans.errors import OptionError
from dkmeans.options.declaration import COUNT, FITTING, apply_checks, option, options_of, spell
from dkmeans.threads import streaming_threads

if TYPE_CHECKING:
    from dkmeans.model import Model
    from dkmeans.storage import PathLike

Names: TypeAlias = "str | int | Sequence[str | int] | None"


def is_name(value: Any) -> bool:
    return isinstance(value, str | Integral)


def names_file(value: str) -> bool:
    """Whether `--weights` or `--truth` names an array stored apart from the input, rather than a part of it."""
    return re.search(r"://|\.(npy|zarr|zip|csv|txt|parquet)(/|$)", value) is not None


def parse_names(value: str | Sequence[str]) -> Names:
    """Text is split at its commas later, once the input's own names are known. A job file can give a list."""
    return value if isinstance(value, str) else tuple(value)


def parse_size(size: str | float) -> int:
    from dask.utils import parse_bytes

    if isinstance(size, bool) or not isinstance(size, str | Real):
        raise TypeError(f"memory must be a number of bytes or a size such as '2GB', not {size!r}.")
    try:
        count = int(parse_bytes(size))
    except (ValueError, OverflowError):
        count = 0
    if count <= 1:
        raise OptionError(f"Cannot read {size!r} as an amount of memory; write it as 700MB or 2GB.")
    return count


def _parse_header(text: str) -> int | str:
    return "none" if text == "none" else int(COUNT(text))


def _one_of(choices: Sequence[Any], name: str, value: Any) -> Any:
    if value is not None and value not in choices:
        raise OptionError(f"{spell(name)} must be {' or '.join(map(repr, choices))}, not {value!r}.")
    return value


_TOTALS = ("keep", "drop")
_reading, _running, _python = (partial(option, role, None) for role in ("reading", "running", "python"))
_table, _text, _cube = (partial(_reading, only_for=kind) for kind in ("table", "text", "cube"))


@dataclass(frozen=True)
class InputOptions:
    """The declarations that `ReadOptions` and a job share."""

    columns: Names = _table("A,B", "The feature columns of a table: numbers, text or dates.", parse_names)
    categories: Names = _table("A,B", "More features: columns to take as categories.", parse_names, commands=FITTING)
    log: Names = _table("A,B", "Features to take the logarithm of, such as money.", parse_names, commands=FITTING)
    keep: Names = _table("A,B|all", "Columns to copy into the labels table.", parse_names)
    id: Names = _table("COL", "The columns that identify a row.", parse_names)
    weights: Any = _reading("COL", "The column or array of row weights, or cos(LATITUDE).", is_path=names_file)
    feature_weights: Any = _reading(
        "A=2,B=0.5",
        "What multiplies each feature's squared difference; also an array's name, or cos(LATITUDE).",
        commands=FITTING,
        is_path=names_file,
        python_help="What multiplies each feature's squared difference: by name, one for each, or a DataArray.",
    )
    truth: Any = _reading("COL", "The column or array of known classes, to score against.", is_path=names_file)
    sheet: str | int | None = _table("NAME", "The sheet of a workbook.")
    header: str | int | None = _table("ROW", "The header's row, counted from 1, or none.", _parse_header)
    totals: str | None = _table(
        "keep|drop", "Whether a table's last row is data or totals.", click.Choice(_TOTALS), partial(_one_of, _TOTALS)
    )
    na: Names = _table("A,B", "More texts that stand for a missing value, such as - or #DIV/0!.", parse_names)
    delimiter: str | None = _text("CHAR", "What separates the columns of a text table.")
    decimal: str | None = _text("CHAR", "The decimal mark of a text table.", check=partial(_one_of, (".", ",")))
    encoding: str | None = _text("NAME", "The encoding of a text table.")
    array: str | None = _cube("PATH", "The array, within a Zarr group or a NetCDF or HDF5 file.")
    variables: Names = _cube("A,B", "The variables or bands of a cube that make up a row.", parse_names)
    feature_dims: Names = _cube("DIM", "The dimensions of a cube that make up a row.", parse_names)
    first_index: int | None = _reading(
        "0|1", "What the indices of an svmlight file count from.", click.IntRange(0, 1), partial(_one_of, (0, 1))
    )
    nodata: float | None = _reading(
        "VALUE", "The value that marks no data.", click.FLOAT, lambda _, value: None if value is None else float(value)
    )
    memory: int | None = _running(
        "SIZE", "Cap on peak memory, such as 2GB.", parse_size, python_help="The bytes within which to open and cut it."
    )
    threads: int | None = _running(
        "N",
        "Threads here, or in each of --workers; by default every core is used.",
        COUNT,
        python_help="How many may parse at once; by default one for each core.",
    )


def _only_for(*kinds: str) -> tuple[str, ...]:
    return tuple(name for name, each in options_of(InputOptions).items() if each.only_for in kinds)


TEXT_OPTIONS, TABLE_OPTIONS, CUBE_OPTIONS = _only_for("text"), _only_for("table", "text"), _only_for("cube")
GRID_OPTIONS = ("sheet", "header", "totals", "na", *TEXT_OPTIONS)
"""Those for a grid of cells, which a table with named and typed columns has no use for."""


@dataclass(frozen=True)
class ReadOptions(InputOptions):
    """All that a reader is told. Its options are the keywords of `dkmeans.open`."""

    like: Model | None = _python("", "A model whose features to find in this input.")
    scratch: PathLike | None = _python(
        "", "Where large text is parsed to, which workers must see; by default the temporary folder."
    )
    is_read_once: bool = False  # As in an import, which gains nothing from a decoded copy.

    def __post_init__(self) -> None:
        apply_checks(self)

    def refuse(self, names: Sequence[str], what: str) -> None:
        """Raise if one of these options is given, since `what` kind of input has no use for it."""
        for name in names:
            if getattr(self, name) is not None:
                raise OptionError(f"{spell(name)} does not apply to {what}.")

    def learned(self, name: str) -> Any:
        """The value of an option when the model `like` was fitted."""
        return self.like.reading.get(name) if self.like else None

    @property
    def max_read_bytes(self) -> int:
        """The most bytes of rows to decode at once: a small share of the budget, since several threads do so."""
        return max(8 << 20, self.memory // 16) if self.memory else 256 << 20

    @property
    def parallelism(self) -> int:
        """How many threads may parse or copy at once, at about 64 MB each beside 256 MB for the runtime."""
        most = self.threads or streaming_threads()
        return min(most, max(1, (self.memory >> 26) - 4)) if self.memory else most
