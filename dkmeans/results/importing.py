"""Any input, streamed into a well-chunked, checksummed store that keeps its names, ids and grid."""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray

from dkmeans import storage
from dkmeans.errors import NoRowsError, OptionError
from dkmeans.options.reading import ReadOptions
from dkmeans.readers import finding, opening
from dkmeans.readers.boxes import boxes, run_shape
from dkmeans.readers.columns.encoding import with_logs
from dkmeans.readers.cubes.feature_weights import checked_weights
from dkmeans.readers.rows import cut, mask_nodata, natural_edges, read_rows, with_nodata
from dkmeans.readers.source import ReadAgain, Records, Rows, Source
from dkmeans.readers.zarr.chunks import ArrayHandle
from dkmeans.readers.zarr.imported import feature_dim
from dkmeans.results import stores
from dkmeans.results.building import building
from dkmeans.results.chunk_files import write_chunk
from dkmeans.results.id_arrays import IdArrays
from dkmeans.threads import for_each, in_order

_UNKNOWN_ROWS = 1 << 40
"""The length of an array until its text has been parsed: more rows than any input has."""
_RUNTIME_BYTES = 300 * 10**6
"""The process with its libraries, and the chunks that are being compressed."""
_ID_RUN_ROWS, _ID_RUN_BYTES = 1 << 16, 2 << 20  # No more than a chunk of ids.
_Runs = dict[str, Any]
"""For each array its next rows: a NumPy array of numbers, or an Arrow array of text."""
_Write = tuple[ArrayHandle, Any, list[Any]]
"""An array, the box of one of its chunks, and the runs of rows that fill it."""


def import_store(inputs: Any, output: storage.PathLike, *, overwrite: bool = False, **reading: Any) -> Source:
    """Write `inputs`, read with the options of `open`, as a Zarr group, and return that as an opened input."""
    paths = finding.as_paths(inputs)
    target = storage.resolve(output)
    for location in map(storage.resolve, paths or ()):
        if f"{location}/".startswith(f"{target}/") or f"{target}/".startswith(f"{location}/"):
            raise OptionError(f"The store {storage.display(output)} must lie apart from the input.")
    with building(output, "data", replace=overwrite) as draft:
        beside = None if storage.is_url(draft) else f"{draft}/scratch"
        options = replace(ReadOptions(**reading), scratch=reading.get("scratch") or beside, is_read_once=True)
        if options.memory is None:
            _keep_freed_memory()
        found = finding.find(paths) if paths else None
        if found and found.format.is_parsed:
            source = _import_text(found, options, draft)
        else:
            source = opening.open_with(inputs, options)
            source = source.unencoded or source  # A category is stored as one column of codes.
            if source.sparsity:
                raise OptionError(f"{source.name} is sparse, and a store of ours would be dense; cluster it as it is.")
            check_unchanged = source.watch()
            _import_source(source, options, draft)
            check_unchanged()
        if beside:
            storage.remove(beside)
        stores.create_group(draft, "data", _attributes(source))
    return replace(opening.open_with(output, ReadOptions()), notes=source.notes, warnings=source.warnings)


def _keep_freed_memory() -> None:
    """Have glibc reuse the memory of batches and chunks. Fresh pages for each cost a tenth of a CSV's import.

    It returns free memory to the system once there is twice as much as the largest block that was ever freed, up to
    blocks of 32 MiB; see mallopt(3). So one such block is freed here, untouched. Other allocators are not affected.
    """
    np.empty(30 << 20, np.uint8)


def _attributes(source: Source) -> dict[str, Any]:
    return {
        "feature_names": source.feature_names and list(source.feature_names),
        "truth_names": source.truth_names and list(source.truth_names),
        "feature_weights": None if source.feature_weights is None else source.feature_weights.tolist(),
        "has_nodata": source.has_nodata,
        "reading": dict(source.reading),
        "ids": list(source.records.ids) if source.records else [],
        "kept": list(source.records.kept) if source.records else [],
        "table": source.records and ("parquet" if source.records.parquet else "csv"),
        **(source.records.origins() if source.records else {}),
    }


class _Appender:
    """Gathers runs of rows into whole chunks of one array."""

    def __init__(
        self, group: zarr.Group, draft: str, dims: Sequence[str], grid: Sequence[int], attributes: Any, name: str
    ) -> None:
        self.group, self.draft, self.name, self.dims, self.grid = group, draft, name, dims, tuple(grid)
        self.attributes = attributes
        self.array: ArrayHandle | None = None
        self.held: list[Any] = []
        self.start = 0

    def _create(self, grid: Sequence[int], like: NDArray[Any], chunks: Sequence[int]) -> ArrayHandle:
        dims = self.dims[: len(grid) + like.ndim - 1]
        shape, dtype = (*grid, *like.shape[1:]), like.dtype
        array = stores.create_array(self.group, self.name, shape, dtype, chunks, dims, attributes=self.attributes)
        return ArrayHandle.of(array, self.draft)

    def add(self, rows: Any, row_bytes: int) -> Iterator[_Write]:
        """The writes that these rows complete."""
        if self.array is None:
            self.like = rows[:0].copy() if isinstance(rows, np.ndarray) else np.empty(0, np.dtypes.StringDType())
            cells = stores.chunk_rows(math.prod(self.grid), max(32, row_bytes))
            self.array = self._create(self.grid, self.like, (*run_shape(self.grid, cells), *self.like.shape[1:]))
        while len(rows):
            corner = np.unravel_index(self.start, self.grid)
            size = math.prod(
                min(c, g - int(at)) for c, g, at in zip(self.array.chunks, self.grid, corner, strict=False)
            )
            wanted = size - sum(map(len, self.held))
            self.held.append(rows[:wanted])
            if len(rows) >= wanted:
                yield from self.flush()
            rows = rows[wanted:]

    def flush(self) -> Iterator[_Write]:
        if self.array and self.held:
            held, count = self.held, sum(map(len, self.held))
            (box,) = boxes(self.start, self.start + count, self.grid)
            self.held, self.start = [], self.start + count
            yield self.array, (*box, *(slice(0, size) for size in self.like.shape[1:])), held

    def trim(self, dims: Sequence[str]) -> None:
        """Give an array of unknown length its real one. Zarr's resize would visit every chunk that it drops."""
        assert self.array
        self.dims = dims
        storage.remove(storage.join(self.draft, self.name, "zarr.json"))
        self._create((self.start,), self.like, self.array.chunks)


def _write(
    stream: Callable[[], Iterator[_Runs]],
    create: Callable[[str], _Appender],
    options: ReadOptions,
    row_bytes: Mapping[str, int],
) -> Iterable[_Appender]:
    """Append each run of rows to the array of its name, compressing chunks on several threads.

    The `stream` may end in `ReadAgain`. `row_bytes` has the size of a row for arrays of text, which do not tell it.
    """
    appenders: dict[str, _Appender] = {}

    def writes() -> Iterator[_Write]:
        for runs in stream():
            for name, rows in runs.items():
                yield from appenders.setdefault(name, create(name)).add(rows, row_bytes.get(name, rows[:1].nbytes))
        for appender in appenders.values():
            yield from appender.flush()

    while True:
        with suppress(ReadAgain):
            for_each(lambda job: write_chunk(*job), writes(), options.parallelism)
            return appenders.values()
        for name, appender in appenders.items():
            storage.remove(storage.join(appender.draft, name))
        appenders.clear()


def _import_text(found: finding.InputFiles, options: ReadOptions, draft: str) -> Source:
    """Text goes straight from the parser to the store, so its length is known only at the end."""
    from dkmeans.readers.tables.parsing import TableParser

    parser = TableParser(found.format.load_opener(), found.locations, found.name, options)
    ids = IdArrays(may_be_whole=True)

    def stream() -> Iterator[_Runs]:
        for runs, id_columns in parser.batches():
            if options.nodata is not None:
                runs["data"] = mask_nodata(runs["data"], options.nodata)
            yield runs | ids.convert(parser.carried, id_columns)

    group = stores.create_group(draft, "data")
    create = partial(_Appender, group, draft, ["row", "feature"], [_UNKNOWN_ROWS], None)
    appenders = _write(stream, create, options, ids.row_bytes)
    found.check_unchanged()
    source = with_logs(parser.describe(Records(), np.empty((0, 0))), options)
    if options.feature_weights is not None:
        source = replace(source, data=np.empty((0, len(source.feature_names or ()))))
        source = replace(source, feature_weights=checked_weights(opening.attach_feature_weights(source, options)))
    for appender in appenders:
        appender.trim(["row", feature_dim(_attributes(source))])
    return with_nodata(found.account_for(source, options), options.nodata)


def _import_source(source: Source, options: ReadOptions, draft: str) -> None:
    group = stores.create_group(draft, "data")
    if not source.rows:
        raise NoRowsError(f"{source.name} has no rows of data.")
    grid = source.grid if source.grid and len(source.grid.dims) > 1 else None
    dims, shape = (grid.dims, grid.shape) if grid else (("row",), (source.rows,))
    attributes = stores.write_coordinates(grid, draft) if grid else None
    create = partial(_Appender, group, draft, [*dims, feature_dim(_attributes(source))], shape, attributes)
    records = source.records or Records()
    ids = IdArrays(may_be_whole=False, as_text=records.kept)

    def stream() -> Iterator[_Runs]:
        # Ids are decoded by this thread alone, so they go beside the data, which keeps the other threads busy.
        data = ({"data": run} for run in _runs(source.data, options))
        numbered = heapq.merge(_numbered(data), _numbered(_id_runs(records, ids)), key=itemgetter(0))
        yield from (runs for _, runs in numbered)
        for name, rows in (("weights", source.weights), ("truth", source.truth)):
            if rows is not None:
                yield from ({name: run} for run in _runs(rows, options))

    _write(stream, create, options, ids.row_bytes)


def _numbered(stream: Iterator[_Runs]) -> Iterator[tuple[int, _Runs]]:
    """Each run with the number of rows before it."""
    start = 0
    for runs in stream:
        yield start, runs
        start += max(map(len, runs.values()))


def _id_runs(records: Records, ids: IdArrays) -> Iterator[_Runs]:
    if records.columns:
        from dkmeans.readers.arrow import rebatched

        for table in rebatched(records.batches(), _ID_RUN_ROWS, _ID_RUN_BYTES):
            yield ids.convert(records.columns, table.columns)


def _runs(rows: Rows, options: ReadOptions) -> Iterator[NDArray[Any]]:
    """The rows in order, read in parallel between their own edges if several such reads fit the memory."""
    count, row_bytes = rows.shape[0], max(1, math.prod(rows.shape[1:]) * rows.dtype.itemsize)
    step = stores.chunk_rows(count, row_bytes)
    edges = cut(count, natural_edges(rows), step)
    longest = int(np.diff(edges).max()) * row_bytes
    peak = longest * getattr(rows, "overhead", 2) + getattr(rows, "reserve", 0)
    if options.memory and longest > options.max_read_bytes:
        if options.memory < (needed := _RUNTIME_BYTES + peak):
            raise OptionError(
                f"A memory budget of {options.memory / 1e6:,.0f}MB is too small for input that is decoded in chunks of "
                f"{longest / 1e6:,.0f}MB; {math.ceil(needed / 1e7) * 10}MB would do."
            )
        return (run for span in pairwise(edges) for run in _in_copies(rows, *span, step))
    # Six times the limit on one read is 3/8 of the budget. Two more runs are with the writer.
    threads = max(1, min(options.parallelism, int(6 * options.max_read_bytes // peak) - 2))
    return in_order(lambda span: read_rows(rows, *span), pairwise(edges), threads)


def _in_copies(rows: Rows, start: int, stop: int, step: int) -> Iterator[NDArray[Any]]:
    """One long read in short runs. Views would keep it in memory while the next is read."""
    values = read_rows(rows, start, stop)
    for at in range(0, len(values), step):
        yield values[at : at + step].copy()
