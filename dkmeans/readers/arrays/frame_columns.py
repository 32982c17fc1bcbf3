"""The roles of a frame's columns. Nothing is guessed from their values."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dkmeans.errors import DataError
from dkmeans.machine import has_cluster, spare_memory
from dkmeans.options.reading import CUBE_OPTIONS, GRID_OPTIONS, ReadOptions
from dkmeans.readers.arrays.batches import Widths
from dkmeans.readers.columns.coding import Coding, choose_kinds
from dkmeans.readers.names import kept_columns, listing, named_roles, pick, pick_all


class FrameColumns(NamedTuple):
    features: list[str]
    ids: list[str]
    weights: str | None
    truth: str | None
    categories: list[str]
    kept: list[str]

    @property
    def carried(self) -> list[str]:
        """The columns that go back with the labels."""
        return [*self.ids, *self.kept]

    def coding(self, examples_of: Callable[[str], Sequence[str] | None], options: ReadOptions) -> Coding:
        features = dict(zip(self.features, self.features, strict=True))
        return Coding(choose_kinds(features, self.categories, examples_of, options), "X", options)

    def reading(self, widths: Widths) -> dict[str, Any]:
        """A vector's column is stored, since its features do not have its name."""
        return ({"id": self.ids} if self.ids else {}) | ({"columns": self.features} if any(widths.values()) else {})


def choose_columns(
    names: Sequence[str],
    options: ReadOptions,
    is_vector: Callable[[str], bool],
    *,
    declared_ids: Sequence[str] = (),
    is_named: bool = True,
) -> FrameColumns:
    """The features are `columns`, or the model's, or else every column that has no other role."""
    options.refuse((*GRID_OPTIONS, *CUBE_OPTIONS), "a frame")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"X has several columns called {repeated[0]!r}.")
    ids = pick_all(options.id, names, "column", "X")
    extras = {role: pick(name, names, "column", "X") for role, name in named_roles(options).items()}
    categories = pick_all(options.categories, names, "column", "X")
    if options.columns is not None:
        features = pick_all(options.columns, names, "column", "X")
    elif options.like and options.like.feature_names and is_named:
        features = _like_the_model(names, options.like.feature_names)
    else:
        taken = {*ids, *declared_ids, *extras.values(), *categories}
        features = [name for name in names if name not in taken]
        if len(features) > 1 and (vector := next(filter(is_vector, features), None)):
            others = [name for name in features if name != vector]
            raise DataError(
                f"X has the vectors {vector!r} beside {listing(others, 6)}; "
                f"say which are features, as in dkmeans.open(X, columns={vector!r})."
            )
    features += (name for name in categories if name not in features)
    if options.id is None:
        ids = [name for name in declared_ids if name not in features and name not in extras.values()]
    kept = [name for name in kept_columns(options, names, names, "X") if name not in ids]
    return FrameColumns(features, ids, extras.get("weights"), extras.get("truth"), categories, kept)


def _like_the_model(names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """The feature `v[3]` is a column of that name, or else an element of the column `v`."""
    present = set(names)
    columns = dict.fromkeys(name if name in present else name.rpartition("[")[0] or name for name in wanted)
    if lacking := [name for name in columns if name not in present]:
        raise DataError(f"X lacks the model's features {listing(lacking)}.")
    return list(columns)


def is_too_large_to_copy(size: int, options: ReadOptions) -> bool:
    """On a cluster the budget is the workers', and a reader would bring the whole frame to each of their tasks."""
    return size > options.max_read_bytes and not has_cluster() and bool(options.memory or size > spare_memory())


def not_numeric(name: Any, why: str) -> DataError:
    return DataError(
        f"The column {name!r} of X is not numeric ({why}); drop it, or choose with dkmeans.open(X, columns=...), "
        "which may name text and dates too."
    )


def place_in_frame(first: int, column: Any, row: int) -> str:
    return f"row {first + row}, column {column!r} of X"
