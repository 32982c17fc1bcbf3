"""The options that say how an input is read."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

from dkmeans.errors import OptionError
from dkmeans.threads import streaming_threads

if TYPE_CHECKING:
    from dkmeans.model import Model
    from dkmeans.storage import PathLike
Names: TypeAlias = "str | int | Sequence[str | int] | None"
TEXT_OPTIONS = ("delimiter", "decimal", "encoding")
TABLE_OPTIONS = ("columns", "id", "sheet", "header", *TEXT_OPTIONS)
CUBE_OPTIONS = ("array", "variables", "feature_dims")


@dataclass(frozen=True)
class ReadOptions:
    columns: Names = None
    id: Names = None
    weights: Any = None
    truth: Any = None
    sheet: str | int | None = None
    header: str | int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    array: str | None = None
    variables: Names = None
    feature_dims: Names = None
    nodata: float | None = None
    like: Model | None = None
    scratch: PathLike | None = None
    memory: int | None = None
    threads: int | None = None
    is_read_once: bool = False

    def refuse(self, names: Sequence[str], what: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise OptionError(f"--{name.replace('_', '-')} does not apply to {what}.")

    def learned(self, name: str) -> Any:
        """What the model that the input must be like was read with."""
        return self.like.reading.get(name) if self.like else None

    @property
    def allowance(self) -> int:
        """The most bytes of rows that should have to be decoded at once."""
        return max(8 << 20, self.memory // 16) if self.memory else 256 << 20

    @property
    def parallelism(self) -> int:
        """How many threads may parse or copy at once, at about 64 MB each beside the runtime."""
        most = self.threads or streaming_threads()
        return min(most, max(1, (self.memory >> 26) - 4)) if self.memory else most


def is_name(value: Any) -> bool:
    return isinstance(value, str | Integral)


def names_file(value: str) -> bool:
    """Whether `--weights` or `--truth` names an array stored apart from the input, rather than a part of it."""
    return re.search(r"://|\.(npy|zarr|zip|csv|txt|parquet)(/|$)", value) is not None
