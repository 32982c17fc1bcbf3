"""The labels table as a folder of Parquet parts, one for each input file."""

import json
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from dkmeans import storage
from dkmeans.readers.source import Source
from dkmeans.results.label_tables import label_tables, write_parquet
from dkmeans.results.manifest import Counts, counts_as_json, counts_from_json
from dkmeans.results.row_arrays import RowArrays
from dkmeans.storage.result_names import LABEL_TABLE

_COUNTS = "dkmeans.counts"


def new_part_name(number: int) -> str:
    """It is never used twice, so a reader that listed the old parts cannot be given a new one in place of any."""
    return f"{LABEL_TABLE}/part-{number:07d}-{uuid.uuid4().hex[:12]}.parquet"


def write_label_parts(
    source: Source, arrays: Sequence[RowArrays], locations: Mapping[int, str], counts_of: Callable[[int], Counts]
) -> None:
    """`locations` has an entry for each file with rows, by its position among the source's files, and in that order."""
    assert source.records
    tables, left = label_tables(source, arrays, lambda table: table), pa.table({})

    def next_rows(count: int) -> Iterator[pa.Table]:
        nonlocal left
        while count:
            left = left if left.num_rows else next(tables)
            head, left = left.slice(0, count), left.slice(min(count, left.num_rows))
            count -= head.num_rows
            yield head

    for position, location in locations.items():
        metadata = {_COUNTS: json.dumps(counts_as_json(counts_of(position)))}
        write_parquet(source, next_rows(source.records.file_rows[position]), location, metadata)
    next(tables, None)  # At their end they check that there were as many ids as rows.


def counts_in(location: str) -> Counts:
    """Those of one part, from its footer."""
    errors = (*storage.BAD_METADATA, pa.ArrowException)
    return storage.parse_file(
        location, lambda file: counts_from_json(json.loads(pq.read_metadata(file).metadata[_COUNTS.encode()])), errors
    )
