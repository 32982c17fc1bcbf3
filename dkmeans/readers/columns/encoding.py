"""A table's columns as features, as its rows are read: a 0 or 1 for each value of a category, and logarithms."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dkmeans.blocks.sparse_rows import SparseRows
from dkmeans.errors import DataError, OptionError
from dkmeans.limits import MAX_CLASSES
from dkmeans.model import Model
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import npy
from dkmeans.readers.columns.meanings import CATEGORIES, DATES, EMPTY, ENCODED, FIRST_CODE, LOG, meanings_in
from dkmeans.readers.names import listing, pick_all
from dkmeans.readers.rows import LEFT_OUT, cut, held, is_in_memory, is_reader, natural_edges, read_rows, select_features
from dkmeans.readers.source import Rows, Source, Sparsity

_MOST_DENSE_VALUES = 64
"""Of all categories together. With more, the rows are sparse, and store one value for each column."""
_SCANNED_VALUES = 1 << 20
_FEW_VALUES = 20
"""So many are no sign of an id, however few the rows."""
_KEYS = (CATEGORIES, DATES, LOG, ENCODED)


class _Lookup(NamedTuple):
    """From what a category's column holds to a position among the values that have features; -1 for any other."""

    keys: NDArray[np.float64] | None
    """The column's numbers in order, where it holds those and not codes. NaN is the last."""
    positions: NDArray[np.int32]

    def __call__(self, column: NDArray[Any]) -> NDArray[np.int32]:
        codes = np.fmax(column - FIRST_CODE, 0) if self.keys is None else np.searchsorted(self.keys, column)
        return np.asarray(self.positions.take(codes.astype(np.intp), mode="clip"))


@dataclass(frozen=True)
class _Encoder:
    starts: NDArray[np.int32]
    """Each column's first feature, and then the number of features."""
    lookups: Mapping[int, _Lookup]
    logs: list[int]
    is_sparse: bool

    def __call__(self, rows: NDArray[Any]) -> Any:
        values, features = np.array(rows, np.float64, order="C"), int(self.starts[-1])
        values[:, self.logs] = np.sign(values[:, self.logs]) * np.log1p(np.abs(values[:, self.logs]))
        if not self.lookups:
            return values
        places = np.tile(self.starts[:-1], (len(values), 1))
        for at, lookup in self.lookups.items():
            positions = lookup(values[:, at])
            places[:, at] += np.maximum(positions, 0)
            # Only a row that is empty altogether has no code.
            values[:, at] = np.where(np.isnan(values[:, at]) & (lookup.keys is None), np.nan, positions >= 0)
        if self.is_sparse:
            return SparseRows(values.ravel(), places.ravel(), np.arange(len(values) + 1) * values.shape[1], features)
        dense = np.zeros((len(values), features))
        np.put_along_axis(dense, places, values, axis=1)
        dense[np.isnan(values).all(axis=1)] = np.nan
        return dense

    def for_dask(self, rows: NDArray[Any]) -> Any:
        return self(rows).to_scipy() if self.is_sparse else self(rows)


class EncodedReader:
    dtype = np.dtype(np.float64)

    def __init__(self, inner: Rows, encoder: _Encoder, max_read_bytes: int) -> None:
        self.inner, self.encoder, self._max_read_bytes = inner, encoder, max_read_bytes
        self.shape, self.in_memory = (inner.shape[0], int(encoder.starts[-1])), is_in_memory(inner)
        self._row_bytes = 12 * inner.shape[1] if encoder.is_sparse else 8 * self.shape[1]
        # The columns as they were read, their copy, their places, and a few arrays for one of them.
        self.overhead = 1 + (inner.shape[1] * (8 * getattr(inner, "overhead", 0) + 12) + 32) / self._row_bytes
        self.reserve = getattr(inner, "reserve", 0)

    @cached_property
    def edges(self) -> Sequence[int]:
        """Those of the columns, and more where the features between two would take over a quarter of a read's limit."""
        natural = natural_edges(self.inner)
        step = npy.rows_within(npy.EDGE_BYTES if natural is None else self._max_read_bytes // 4, self._row_bytes)
        spans = pairwise([0, self.shape[0]] if natural is None else natural.tolist())
        return [*(at for low, high in spans for at in range(low, high, step)), self.shape[0]]

    def read(self, start: int, stop: int) -> Any:
        return self.encoder(read_rows(self.inner, start, stop))


def of_columns(like: Model) -> Model:
    """The model as readers must see it, with one feature for each column."""
    columns = like.reading[ENCODED]
    reading = {key: value for key, value in like.reading.items() if key not in (ENCODED, LEFT_OUT)}
    return replace(like, feature_names=tuple(columns), centers=np.empty((0, len(columns))), reading=reading)


def with_logs(source: Source, options: ReadOptions) -> Source:
    """Note the columns whose logarithms are to be taken."""
    if options.log is None:
        return source
    logs = pick_all(options.log, source.feature_names or (), "feature", source.name)
    asked = re.split(r"\s*,\s*", options.log.strip()) if isinstance(options.log, str) else np.ravel(options.log)
    if logs != [options.log] and not set(logs) <= set(asked):  # A position would count the features, not the columns.
        raise OptionError("--log takes its columns by name.")
    if unfit := [name for name in logs if meanings_in(name, source.reading)[0].kind in ("share", "date")]:
        raise OptionError(f"--log needs numbers, and {unfit[0]!r} holds categories or dates.")
    imported = [name for name in source.reading.get(LOG, ()) if name not in logs]
    return replace(source, reading={**source.reading, LOG: [*imported, *logs]})


def _distinct(source: Source, column: str) -> tuple[NDArray[np.float64], list[str]]:
    """The numbers in a column that was read as such, as from a store, and those as a category's values."""
    rows, keys = select_features(source, [column]).data, np.empty(0, source.data.dtype)
    for span in pairwise(cut(source.rows, natural_edges(rows), max(1, _SCANNED_VALUES // source.features))):
        if len(keys := np.union1d(keys, read_rows(rows, *span))) > MAX_CLASSES:
            raise DataError(f"As a category, {column!r} has more than {MAX_CLASSES:,} values, which is the limit.")
    return keys.astype(np.float64), [str(key).removesuffix(".0") if key == key else "" for key in keys]


def _number(value: str) -> Decimal | None:
    return Decimal(value) if re.fullmatch(r"-?\d+(\.\d+)?", value) else None


def _in_order(value: str) -> tuple[bool, bool, Decimal, str]:
    """Numbers by size, then text, then the empty value."""
    return not value, (number := _number(value)) is None, number or Decimal(0), value


def _respelt(values: list[str], known: list[str]) -> list[str]:
    """A number as the model spells it, since pandas and spreadsheets make 1 of 01, and 1.5 of 1.50.

    Not so where the model or the table has it in two spellings, which then tell values apart.
    """
    theirs, ours = defaultdict[Decimal, set[str]](set), defaultdict[Decimal, set[str]](set)
    for spellings, texts in (theirs, known), (ours, values):
        for text in texts:
            if (number := _number(text)) is not None:
                spellings[number].add(text)
    spelt = {min(own): min(theirs[number]) for number, own in ours.items() if len(own) == len(theirs[number]) == 1}
    return [spelt.get(value, value) for value in values]


def _category(source: Source, column: str, known: list[str] | None) -> tuple[list[str], _Lookup, list[str]]:
    """The values that get features, which are a model's `known` ones if there is one; their lookup; and warnings."""
    by_code = source.reading.get(CATEGORIES, {}).get(column)
    keys, values = (None, by_code) if by_code else _distinct(source, column)
    values = _respelt(values, known) if known else values
    chosen, warnings = known or sorted(set(values), key=_in_order), []
    positions = {value: position for position, value in enumerate(chosen)}
    if unseen := sorted(set(values) - set(positions), key=_in_order):
        names = listing([value or EMPTY for value in unseen], 3)
        warnings.append(f"The model never saw {names} in {column!r}; such values are equally far from all known ones.")
    if not known and len(chosen) > max(_FEW_VALUES, source.rows // 2):
        warnings.append(
            f"The category {column!r} has {len(chosen):,} values in {source.rows:,} rows, too many to group by."
        )
    return chosen, _Lookup(keys, np.array([positions.get(value, -1) for value in values], np.int32)), warnings


def encode(source: Source, like: Model | None, options: ReadOptions) -> Source:
    """The features of a `source` that has one for each column: those of the model `like`, whose columns it has in their
    order, or else those that its own `reading` asks for. There, a category with no values was read as numbers."""
    wanted = like.reading if like else source.reading
    if ENCODED in source.reading or not any(key in side for key in _KEYS for side in (wanted, source.reading)):
        return source
    columns = (like and like.feature_names) or source.feature_names or ()
    if source.sparsity or (CATEGORIES in wanted and not source.feature_names):
        raise DataError(f"{source.name} must be a dense table with the columns {listing(columns)}.")
    found: dict[str, Any] = {CATEGORIES: {}, LOG: [column for column in columns if column in wanted.get(LOG, ())]}
    found[DATES] = {column: format for column, format in wanted.get(DATES, {}).items() if column in columns}
    lookups, warnings = {}, list(source.warnings)
    for at, (column, own) in enumerate(zip(columns, source.feature_names or columns, strict=True)):
        if column in wanted.get(CATEGORIES, ()):
            known = wanted[CATEGORIES][column] if like else None
            found[CATEGORIES][column], lookups[at], doubts = _category(source, own, known)
            warnings += doubts
        elif own in source.reading.get(CATEGORIES, ()):
            raise DataError(f"{own!r} is a category in {source.name}, but the model takes it as a number.")
    reading = {key: value for key, value in source.reading.items() if key not in _KEYS}
    if not any(found.values()):
        return replace(source, reading=reading)
    reading |= {key: value for key, value in found.items() if value} | {ENCODED: list(columns)}
    encoded = replace(source, reading=reading, warnings=tuple(warnings), notes=(*source.notes, *_notes(found)))
    return _with_features(replace(encoded, unencoded=source), lookups, options)


def _notes(found: Mapping[str, Any]) -> list[str]:
    counts = ", ".join(f"{name!r} ({len(values):,} values)" for name, values in found[CATEGORIES].items())
    listed = {"Categories": counts, "Dates, in days": listing(list(found[DATES])), "Logarithms": listing(found[LOG])}
    return [f"{title}: {names}." for title, names in listed.items() if names]


def _with_features(source: Source, lookups: Mapping[int, _Lookup], options: ReadOptions) -> Source:
    meanings = [meanings_in(column, source.reading) for column in source.reading[ENCODED]]
    widths, logs = list(map(len, meanings)), [at for at, own in enumerate(meanings) if own[0].kind == "log"]
    is_sparse = sum(widths[at] for at in lookups) > _MOST_DENSE_VALUES
    encoder = _Encoder(np.cumsum([0, *widths], dtype=np.int32), lookups, logs, is_sparse)
    rows: Any = source.data
    if is_reader(rows) or isinstance(rows, np.ndarray):
        rows = EncodedReader(rows, encoder, options.max_read_bytes) if lookups or logs else rows
        rows = held(rows) if isinstance(source.data, np.ndarray) and is_reader(rows) else rows
    else:
        chunks, meta = (rows.chunks[0], (sum(widths),)), encoder.for_dask(np.empty((0, len(widths))))
        rows = rows.rechunk({1: -1}).map_blocks(encoder.for_dask, meta=meta, chunks=chunks)
    ends, locate, weights = np.array([0, source.rows]), source.locate, source.feature_weights
    origins = np.repeat(np.arange(len(widths)), widths)
    return replace(
        source,
        data=rows,
        feature_names=tuple(each.feature for own in meanings for each in own),
        feature_weights=None if weights is None else weights[origins],
        sparsity=Sparsity(ends, ends * len(widths)) if is_sparse else None,
        locate=(lambda row, feature: locate(row, int(origins[feature]))) if locate else None,
    )
