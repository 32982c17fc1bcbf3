"""The reading options, and how a column or a dimension is named in them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

from dkmeans.errors import DataError, OptionError
from dkmeans.io.machine import thread_count
from dkmeans.limits import MAX_FEATURES

if TYPE_CHECKING:
    from dkmeans.io.storage import PathLike
    from dkmeans.model import Model

Names: TypeAlias = "str | int | Sequence[str | int] | None"

TEXT_OPTIONS = ("delimiter", "decimal", "encoding")
TABLE_OPTIONS = ("columns", "id", "sheet", "header", *TEXT_OPTIONS)
CUBE_OPTIONS = ("array", "variables", "feature_dims")


@dataclass(frozen=True)
class Options:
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
        most = self.threads or thread_count()
        return min(most, max(1, (self.memory >> 26) - 4)) if self.memory else most


def is_name(value: Any) -> bool:
    return isinstance(value, str | Integral)


def names_file(value: str) -> bool:
    """Whether `--weights` or `--truth` names an array stored apart from the input, rather than a part of it."""
    return re.search(r"://|\.(npy|zarr|zip|csv|txt|parquet)(/|$)", value) is not None


def listing(names: Sequence[str], most: int = 12) -> str:
    shown = ", ".join(map(repr, names[:most]))
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")


def pick(wanted: str | int, names: Sequence[str], kind: str, owner: str) -> str:
    """The one of `names` that is meant: by name, by position counted from 1, or as "last"."""
    text = str(wanted).strip()
    if isinstance(wanted, str) and (wanted in names or text in names):
        return wanted if wanted in names else text
    if text == "last" and names:
        return names[-1]
    if text.isdecimal() and 1 <= int(text) <= len(names):
        return names[int(text) - 1]
    by_folded = {name.casefold(): name for name in names[:5000]}
    close = difflib.get_close_matches(text.casefold(), by_folded, n=1)
    hint = f"did you mean {by_folded[close[0]]!r}?" if close else f"it has {listing(names) or 'none'}."
    raise OptionError(f"{owner} has no {kind} {wanted!r}; {hint}")


def pick_all(wanted: Names, names: Sequence[str], kind: str, owner: str) -> list[str]:
    """Those of `names` that a list means, or a string of them with commas between."""
    known = set(names)
    if isinstance(wanted, str) and wanted not in known:
        wanted = [part for part in wanted.split(",") if part]
    items: Any = [] if wanted is None else [wanted] if is_name(wanted) else wanted
    picked = [item if item in known else pick(item, names, kind, owner) for item in items]
    if len(set(picked)) < len(picked):
        raise OptionError(f"The same {kind} is named twice in {listing(picked)}.")
    return picked


def check_width(features: int, name: str) -> None:
    if features > MAX_FEATURES:
        raise DataError(f"{name} has {features:,} features, and the limit is {MAX_FEATURES:,}.")
