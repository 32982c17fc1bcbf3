"""What each column of a table is used for, by the options, by what its file declares, and by its values."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dkmeans.errors import DataError, OptionError
from dkmeans.options.reading import ReadOptions, is_name
from dkmeans.readers.columns.distinct import HEAD_VALUES
from dkmeans.readers.columns.evidence import FEW_VALUES, Column, words_of
from dkmeans.readers.names import kept_columns, listing, pick, pick_all

_DATE_NAME = re.compile(r"(.* )?(date|datum|day|dob|timestamp|joined|created|updated|since|at|on)|date .*")
_RECENT_DAYS = (32_874, 49_310)  # The years 1990 to 2034, as spreadsheets number their days.
_CODE_NAME = re.compile(r"(.* )?(zip|zip ?code|post ?code|postal code|(tele)?phone( number| no)?|fax|ssn|isbn|barcode)")
_FRACTION = r"[-+]?[\d,]+\.\d+"
_WITH_UNIT = re.compile(
    rf"\s*(?:[-+]?[\d.,]+ ?([^\d\s.,/:-][^\d]{{0,5}})|([A-Z]{{3}} |np\.float\d+\(){_FRACTION}\)?|{_FRACTION}(D)[-+]\d+)"
)
"""A number with a unit after it, with a currency's code before it, or as NumPy or Fortran prints it."""


@dataclass(frozen=True)
class Roles:
    features: list[str]
    ids: list[str]
    weights: str | None
    truth: str | None
    known_as: dict[str, str]
    """For each feature, its name in the model if there is one, and else its own."""
    notes: list[str] = field(compare=False)
    warnings: list[str] = field(compare=False)
    has_header: bool
    categories: list[str]
    """The features that are to be categories whatever they hold."""
    kept: list[str]
    """The columns that `--keep` copies into the labels."""

    @cached_property
    def as_numbers(self) -> list[str]:
        """The columns whose values are needed as numbers: the features, and then any weights."""
        return [*self.features, *filter(None, [self.weights])]

    @property
    def as_text(self) -> list[str]:
        return [*self.ids, *self.kept, *filter(None, [self.truth])]

    @property
    def reading(self) -> dict[str, Any]:
        header = {} if self.has_header else {"header": "none"}
        return {"columns": list(self.known_as.values()), "id": self.ids, **header}


def unsettled(columns: Sequence[Column]) -> list[Column]:
    """The columns that must still be given the next rows. Once there are none, the roles are final.

    Beside a column that is named as an id and is distinct, no column of names can become the id.
    """
    has_key = any(column.count >= HEAD_VALUES and _is_key(column) for column in columns)
    return [c for c in columns if not c.is_settled and not (has_key and c.kind == "text" and not c.marked_as)]


def choose_roles(columns: Sequence[Column], options: ReadOptions, name: str, has_header: bool = True) -> Roles:
    by_name = {column.name: column for column in columns}
    names = list(by_name)
    own = [column.name for column in columns if column.marked_as not in ("partition", "index")]
    weights, truth = (
        pick(value, own if value == "last" else names, "column", name) if is_name(value) else None
        for value in (options.weights, options.truth)
    )
    ids = pick_all(options.id, names, "column", name)
    if options.columns is not None:
        features = pick_all(options.columns, names, "column", name)
    else:
        features = _like_the_model(columns, options, name, has_header)
    categories = pick_all(options.categories, names, "column", name)
    taken = {*features, *categories, *ids, weights, truth}
    learned = options.learned("id") or ()
    # Partition keys with no other role go back with the labels by way of the files' names.
    free = [c for c in columns if c.name not in taken and (c.marked_as != "partition" or c.name in learned)]
    if options.id is None:
        ids = _default_ids(free, learned)
    warnings: list[str] = []
    if not features:
        candidates = [column for column in free if column.name not in ids and not _is_marked_id(column)]
        if not categories or any(column.kind in ("number", "vector") for column in candidates):
            features = _default_features(candidates, columns, name, bool(ids))
        taken.update(features)
        warnings = [doubt for column in candidates if (doubt := _doubt(column, column.name in taken))]
        if options.id is None:
            _refuse_serial_numbers([by_name[feature] for feature in features], columns[0], name)
            warnings += _doubts_of_ids(free) if all(by_name[feature].kind != "vector" for feature in features) else []
    features += (column for column in categories if column not in features)
    known_as = _model_names([by_name[feature] for feature in features], options) or features
    if known_as is not features and list(map(_folded, known_as)) != list(map(_folded, features)):
        warnings.append(f"The columns of {name} were matched to the model's features by position.")
    taken.update(ids)
    left = [column.name for column in free if column.name not in taken and (column.is_named or column.count)]
    notes = _notes({"Features": features, "Id": ids, "Weights": [weights], "Known classes": [truth], "Left out": left})
    if left and not options.like:
        notes[-1] += " To cluster by text or dates too, list all the features with --columns, or add --categories."
    everything = [c.name for c in columns if c.marked_as != "partition" and (c.is_named or c.count)]
    kept = [column for column in kept_columns(options, names, everything, name) if column not in ids]
    notes += _notes({"Kept beside the labels": kept})
    model_names = dict(zip(features, known_as, strict=True))
    return Roles(features, ids, weights, truth, model_names, notes, warnings, has_header, categories, kept)


def _notes(roles: Mapping[str, Sequence[Any]]) -> list[str]:
    return [f"{role}: {listing(columns)}." for role, columns in roles.items() if any(columns)]


def _is_marked_id(column: Column) -> bool:
    """Whether its file or its name makes it an id."""
    if column.kind in ("vector", "empty"):
        return False
    if column.marked_as == "key":
        return column.is_distinct
    return column.is_whole if column.marked_as == "position" else column.marked_as is not None


def _is_key(column: Column) -> bool:
    """Whether it is named as an id and tells the rows apart, so that their names are not needed."""
    return column.marked_as == "id" and (column.begins_distinct if column.count >= HEAD_VALUES else column.is_distinct)


def _default_ids(free: Sequence[Column], learned: Sequence[str]) -> list[str]:
    # In a short, wide table some features count the rows by chance.
    ids = {c.name for c in free if c.counts_rows and (c.count >= FEW_VALUES or c is free[0])}
    ids.update(c.name for c in free if c.name in learned or _is_marked_id(c))
    if not any(_is_key(c) or (c.name in ids and c.holds_names) for c in free):
        ids.update([c.name for c in free if c.holds_names and not _carries_text(c)][:1])
    return [column.name for column in free if column.name in ids]


def _refuse_serial_numbers(features: Sequence[Column], first: Column, name: str) -> None:
    """Whole numbers with no name of their own may number the rows, even out of order, or may be a feature."""
    whole = [column for column in features if column.kind == "number" and column.is_whole]
    for column in whole if len(features) > 1 else ():
        is_long = column.count >= FEW_VALUES
        if column.may_be_row_names:
            is_coordinate = any(other.name == "Y" and 10 * other.high > column.high for other in whole)
            is_shuffled_count = column.low == 1 and column.high == column.count > 3
            is_serial = column.is_distinct and (is_long or is_shuffled_count) and not is_coordinate
        else:
            stands_out = column is first and all(column.high > 10 * other.high for other in whole[1:])
            is_serial = not column.is_named and is_long and (column.rises or (stands_out and column.is_distinct))
        if is_serial:
            raise DataError(
                f"{column.name!r} of {name} may be a serial number, such as a saved row name, or a feature; "
                f"give --id {column.name!r} if it is an id, or else list the features with --columns."
            )


def _folded(name: str) -> str:
    return re.sub(r"[\s_]", "", name).casefold()


def _like_the_model(columns: Sequence[Column], options: ReadOptions, name: str, has_header: bool) -> list[str]:
    """The model's features in this table; none if one of the two has no names to go by."""
    wanted = options.learned("columns") or (options.like and options.like.feature_names) or ()
    if not wanted or has_header == (options.learned("header") == "none"):
        return []
    names = [column.name for column in columns]
    known = {_folded(present): present for present in names} | {present: present for present in names}
    if lacking := [feature for feature in wanted if feature not in known and _folded(feature) not in known]:
        raise DataError(f"{name} lacks the model's columns {listing(lacking)}; it has {listing(names)}.")
    return [known.get(feature) or known[_folded(feature)] for feature in wanted]


def _model_names(features: Sequence[Column], options: ReadOptions) -> list[str]:
    """The model's names for these features, if it has as many under other names."""
    expected = list((options.like and options.like.feature_names) or ())
    is_fit = len(expected) == len(features) and all(column.kind != "vector" for column in features)
    return expected if is_fit and sorted(expected) != sorted(column.name for column in features) else []


def _default_features(free: Sequence[Column], columns: Sequence[Column], name: str, has_id: bool) -> list[str]:
    if len(columns) == 1 and columns[0].kind == "text" and columns[0].examples:
        raise DataError(
            f"{name} has no numeric column: each row is one cell of text, such as {columns[0].examples[0][:60]!r}; "
            "give its --delimiter, or remove any quotes around whole rows."
        )
    vectors = [column.name for column in free if column.kind == "vector"]
    if len(vectors) > 1:
        raise OptionError(f"{name} has the list columns {listing(vectors)}; choose with --columns {vectors[0]}.")
    features = vectors or [column.name for column in free if column.kind == "number"]
    if not features:
        seen = [column.name for column in free if column.count]
        raise DataError(
            f"{name} has no numeric column to cluster{' besides its id' if has_id else ''}"
            + (f", only {listing(seen, 6)}" if seen else "")
            + "; if it was misread, see --columns, --header and --delimiter."
        )
    return features


def _doubt(column: Column, is_feature: bool) -> str | None:
    """Why the user may have wanted the opposite for this column."""
    if is_feature and column.kind == "number":
        is_long = column.count >= FEW_VALUES
        are_recent_days = is_long and _RECENT_DAYS[0] <= column.low <= column.high <= _RECENT_DAYS[1]
        if are_recent_days or (column.low > 20_000 and _DATE_NAME.fullmatch(words_of(column.name))):
            return f"The column {column.name!r} is a feature, but looks like dates; see --columns."
        is_named_so = column.is_whole and (column.marked_as == "key" or _CODE_NAME.fullmatch(words_of(column.name)))
        if (is_long and column.rises) or is_named_so:
            return f"The column {column.name!r} is a feature, but looks like ids; see --id."
    if not is_feature and _carries_text(column):
        return f"The column {column.name!r} was left out: its numbers carry text, as in {column.examples[0]!r}."
    if not is_feature and column.examples and all(re.fullmatch(_FRACTION, text) for text in column.examples):
        return f"The column {column.name!r} was left out: its numbers are stored as text; see --columns."
    return None


def _doubts_of_ids(columns: Sequence[Column]) -> list[str]:
    names = [column.name for column in columns if column.marked_as == "id" and _holds_fractions(column)]
    return [f"The column {name!r} is an id by its name, but holds fractions; see --columns." for name in names]


def _holds_fractions(column: Column) -> bool:
    """A text file's ids are read as text, whatever they hold."""
    if column.kind == "number":
        return not column.is_whole
    return 2 * sum(bool(re.fullmatch(r"-?\d+[.,]0*[1-9]\d*", text)) for text in column.examples) > len(column.examples)


def _carries_text(column: Column) -> bool:
    """Whether its first cells are numbers that all have the same text attached."""
    units = {match and match.groups() for match in map(_WITH_UNIT.fullmatch, column.examples)}
    return len(units) == 1 and None not in units
