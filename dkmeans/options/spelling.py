"""Messages name options as the command line does. This respells them for Python's callers."""

import re
from collections.abc import Iterable

from dkmeans.options.declaration import options_of
from dkmeans.options.fitting import Settings
from dkmeans.options.reading import ReadOptions

_KEYWORDS = {*options_of(Settings), *options_of(ReadOptions)}
_ONLY_FOR_OPEN = set(options_of(ReadOptions)) - {"memory"}

# As `repr` quotes text. An apostrophe follows a letter, and so opens nothing.
_QUOTED = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")(?!\w)"""
# A bare word after an option is its value if it cannot be English, or if it ends the clause.
_NOT_ENGLISH = r"(?:\d|\w+[_/=]|\w+[.,]\w)(?:\S*\w)?"
_LAST_WORD = r"(?!(?:instead|too|again|either|alone|first)\b)\w(?:\S*\w)?(?=[.,;:)]*$|[.,;:)] | (?:or|and) --)"
_CHOICE = r"(?:skip|mean|error|none|standard|minmax|cosine|euclidean)\b"
_VALUE = f"{_QUOTED}|-?{_NOT_ENGLISH}|{_CHOICE}|{_LAST_WORD}"
_OPTION = rf"(?<![^\s(])--(?P<option>[a-z]+(?:-[a-z]+)*)(?=[.,;:)]*(?:\s|$))(?: (?!--)(?P<value>{_VALUE}))?"


def for_python(message: str, names: Iterable[str] = (), is_from_open: bool = False) -> str:
    """The message with `--missing skip` as `missing="skip"`, and a bare `--feature-dims` as `feature_dims=`.

    Users' own text stays as it is: whatever is in quotes, and the `names` of their inputs.
    """
    if "--" not in message:
        return message
    for_open: dict[str, None] = {}

    def respell(match: re.Match[str]) -> str:
        keyword = (match["option"] or "").replace("-", "_")
        if keyword not in _KEYWORDS:
            return match[0]
        if keyword in _ONLY_FOR_OPEN and not is_from_open:
            for_open[f"{keyword}="] = None
        return f"{keyword}={_literal(match['value'] or '')}"

    own = [re.escape(name) for name in sorted(names, key=len, reverse=True) if "--" in name]
    message = re.sub("|".join([*own, _QUOTED, _OPTION]), respell, message)
    return f"{message} (dkmeans.open takes {' and '.join(for_open)}.)" if for_open else message


def _literal(value: str) -> str:
    is_python_already = not value or value[0] in "'\"" or re.fullmatch(r"-?\d+(\.\d+)?", value)
    return value if is_python_already else f'"{value}"'
