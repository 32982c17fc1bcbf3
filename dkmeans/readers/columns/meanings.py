"""What a table's features stand for, where they are not its numbers as they are.

A source's or a model's `reading` says so under these keys, each by column:

    "categories": {NAME: [VALUE, ...]}   by code as a reader gives them, and in the features' order once encoded
    "dates": {NAME: FORMAT}
    "log": [NAME, ...]
    "encoded": [NAME, ...]               all the columns, in order, once `encoding` has made features of them
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

CATEGORIES, DATES, LOG, ENCODED = "categories", "dates", "log", "encoded"
FIRST_CODE = 2.0**40
"""Of a category's values. No number that people use for nodata lies near it."""
EMPTY = "(empty)"


class Meaning(NamedTuple):
    column: str
    kind: Literal["number", "log", "date", "share"] = "number"
    value: str = ""
    """For a share: the value of the category that the feature is 1 for."""

    @property
    def feature(self) -> str:
        return f"log({self.column})" if self.kind == "log" else self.title

    @property
    def title(self) -> str:
        """Of a centre's figure in the input's units."""
        return f"{self.column}={self.value or EMPTY}" if self.kind == "share" else self.column

    def in_input_units(self, values: Any) -> Any:
        return np.sign(values) * np.expm1(np.abs(values)) if self.kind == "log" else values


def meanings_in(column: str, reading: Mapping[str, Any]) -> list[Meaning]:
    """Of the features that one column gives."""
    if column in reading.get(CATEGORIES, ()):
        return [Meaning(column, "share", value) for value in reading[CATEGORIES][column]]
    if column in reading.get(DATES, ()):
        return [Meaning(column, "date")]
    return [Meaning(column, "log" if column in reading.get(LOG, ()) else "number")]


def special_meanings(names: Sequence[str] | None, reading: Mapping[str, Any]) -> dict[int, Meaning]:
    """By position among the features with these `names`, for all that are not plain numbers."""
    known = {each.feature: each for column in reading.get(ENCODED, ()) for each in meanings_in(column, reading)}
    found = {at: known[name] for at, name in enumerate(names or ()) if name in known} if known else {}
    return {at: meaning for at, meaning in found.items() if meaning.kind != "number"}


def share_positions(names: Sequence[str] | None, reading: Mapping[str, Any]) -> NDArray[np.intp]:
    """Of the features that stand for the values of categories."""
    return np.array([at for at, each in special_meanings(names, reading).items() if each.kind == "share"], np.intp)
