"""How a column, sheet, array or dimension is named in an option, and listed in a message."""

import difflib
from collections.abc import Sequence
from typing import Any

from dkmeans.errors import DataError, OptionError
from dkmeans.limits import MAX_FEATURES
from dkmeans.options.reading import Names, ReadOptions, is_name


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
    by_folded = {name.casefold(): name for name in names[:5000]}  # difflib is slow on more.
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


def kept_columns(options: ReadOptions, names: Sequence[str], everything: Sequence[str], owner: str) -> list[str]:
    """Those of `names` that `keep` asks for; "all" stands for `everything`."""
    is_all = options.keep in ("all", ("all",)) and "all" not in names
    return list(everything) if is_all else pick_all(options.keep, names, "column", owner)


def named_roles(options: ReadOptions) -> dict[str, Any]:
    """Those of the weights and the truth that are given by a name or a position, rather than as values."""
    return {role: value for role in ("weights", "truth") if is_name(value := getattr(options, role))}


def check_width(features: int, name: str) -> None:
    if features > MAX_FEATURES:
        raise DataError(f"{name} has {features:,} features, and the limit is {MAX_FEATURES:,}.")
