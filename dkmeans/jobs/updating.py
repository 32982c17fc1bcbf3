"""`predict --update`: which files need labels, how they are read like the earlier ones, and the result's totals."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import Any

import pyarrow as pa

from dkmeans import storage
from dkmeans.errors import DataError, NoRowsError, OptionError
from dkmeans.jobs.file_totals import FileTotals, summarise_counts
from dkmeans.jobs.inputs import Inputs
from dkmeans.jobs.outcome import with_nothing_labelled
from dkmeans.options.job import Job
from dkmeans.readers import finding
from dkmeans.readers.partitions import key_types
from dkmeans.readers.source import Records, Source
from dkmeans.results.label_parts import counts_in, new_part_name, write_label_parts
from dkmeans.results.manifest import Counts, LabelledFile, Layout, Manifest
from dkmeans.results.publication import ResultFolder
from dkmeans.results.row_arrays import RowArrays
from dkmeans.storage.folders import Folder
from dkmeans.storage.result_names import LABEL_TABLE
from dkmeans.threads import in_order

_LEARNED = ("decimal", "delimiter", "first_index")
"""How files are written, which some of them prove and others leave open."""


class Update:
    """One run's change to a result. Call `open`, then `write_parts` if that gave rows, and then `finish`."""

    def __init__(self, job: Job, inputs: Inputs, result: ResultFolder) -> None:
        assert inputs.model
        self._job, self._inputs, self._result, self._k = job, inputs, result, len(inputs.model.centers)
        self._found = finding.find([job.input])
        if not self._found.files:
            raise OptionError(f"--update needs a folder or a glob of files, and {self._found.name} is one Zarr store.")
        if self._found.format.is_grid:
            raise OptionError(f"--update needs a folder or a glob of tables, and {self._found.name} is a grid.")
        self._names = self._found.relative(self._found.files)
        self._files = dict(zip(self._names, self._found.files, strict=True))
        self._key_types = key_types(self._names)
        self._standing = result.summary()
        self._old = old = Manifest.read(result.folder) if self._standing else None
        known = {name: entry for name, entry in (old.files if old else {}).items() if self._is_unchanged(name, entry)}
        self._arrived = [name for name in self._names if name not in known]
        self._kept: dict[str, LabelledFile] = {}
        if old and old.key == inputs.labelling_key and old.layout.key_types == self._key_types and not job.overwrite:
            parts = set(result.folder.files(LABEL_TABLE))
            self._kept = {name: entry for name, entry in known.items() if not entry.rows or entry.part in parts}
        self._written: dict[str, LabelledFile] = {}
        self._counts: Counts = Counter()

    @property
    def to_label(self) -> list[str]:
        return [name for name in self._names if name not in self._kept]

    @property
    def kept_parts(self) -> list[str]:
        return [entry.part for entry in self._kept.values() if entry.part]

    def open(self, scratch: str) -> Source | None:
        """The files that need labels, if they have rows. If they do not fit the kept labels' columns, all need them."""
        if self._old and any(entry.rows for entry in self._kept.values()):
            self._layout = self._old.layout
            if not (source := self._open_later_files(self.to_label, scratch)):
                return None
            if fitted := _fitted_to(self._layout, source):
                self._layout = self._layout._replace(learned=self._layout.learned | _learned_from(source))
                return fitted
            self._inputs.note("The new files have other types of columns than the labels, so all are labelled again.")
        self._kept = {}
        source = self._inputs.open(scratch, self._found._replace(chosen=self._found.files))
        if not source.rows:
            raise NoRowsError(f"{source.name} has no rows of data.")
        self._layout = _layout_of(source, self._key_types)
        return source

    def open_arrivals(self, scratch: str) -> Source | None:
        """The new and changed files by themselves, where old ones are labelled too and could hide their drift."""
        return self._open_later_files(self._arrived, scratch) if self._arrived != self.to_label else None

    def write_parts(self, source: Source, draft: Folder, totals: FileTotals, arrays: Sequence[RowArrays]) -> None:
        assert source.records
        counts_of = totals.by_file(self._k, source.truth_names)
        (draft / LABEL_TABLE).destroy()  # A killed run's parts have other names.
        entries, locations = self._entries(), {}
        for position, (name, rows) in enumerate(zip(self._names, source.records.file_rows, strict=True)):
            if rows:
                part, inertia = new_part_name(entries[name].number), float(totals.inertias[position])
                self._written[name] = entries[name]._replace(part=part, rows=rows, inertia=inertia)
                self._counts.update(counts_of(position))
                locations[position] = storage.join(draft.location, part)
        storage.retry(lambda: write_label_parts(source, arrays, locations, counts_of), draft.location)

    def finish(self, draft: Folder, summary: dict[str, Any] | None) -> dict[str, Any]:
        """Write the manifest. Gives the `summary` of the rows just labelled, if any, with the totals of all rows."""
        files, counts = self._entries() | self._written, self._kept_counts() + self._counts
        Manifest(self._inputs.labelling_key, self._layout, files, counts).write(draft)
        totals = summarise_counts(counts, self._k, self._job.truth is not None)
        rows = sum(entry.rows for entry in files.values())
        return {
            **(summary or with_nothing_labelled(self._standing or {}, self._found.warnings)),
            **totals,
            "rows": rows,
            "rows_skipped": rows - sum(totals["cluster_sizes"]),
            "inertia": math.fsum(entry.inertia for entry in files.values()),
            "files_labelled": len(files) - len(self._kept),
            "files_kept": len(self._kept),
        }

    def _is_unchanged(self, name: str, entry: LabelledFile) -> bool:
        file = self._files.get(name)
        return bool(file and file.version and (file.size, file.version) == (entry.size, entry.version))

    def _open_later_files(self, names: Sequence[str], scratch: str) -> Source | None:
        if not names:
            return None
        chosen = self._found._replace(chosen=[self._files[name] for name in names])
        try:
            source = self._inputs.open(scratch, chosen, self._layout.ids, self._layout.learned)
        except NoRowsError:
            return None
        except OptionError as error:  # The options served for the earlier files, so the fault is in the new ones.
            raise DataError(f"{error} New files need the earlier ones' columns; --overwrite starts anew.") from None
        return source if source.rows else None

    def _entries(self) -> dict[str, LabelledFile]:
        """Those to be labelled have no rows yet. A changed file keeps its place, and a new one comes last."""
        numbers = {name: entry.number for name, entry in self._old.files.items()} if self._old and self._kept else {}
        following = count(max(numbers.values(), default=-1) + 1)
        return {
            name: self._kept.get(name) or LabelledFile(*file[1:], numbers[name] if name in numbers else next(following))
            for name, file in self._files.items()
        }

    def _kept_counts(self) -> Counts:
        """The old totals less those of the parts that go. Only if one of those is lost are the others opened."""
        if self._old and self._kept:
            with suppress(DataError):
                dropped = [entry.part for name, entry in self._old.files.items() if name not in self._kept]
                return self._old.counts - self._counts_in([part for part in dropped if part])
        return self._counts_in(self.kept_parts)

    def _counts_in(self, parts: Sequence[str]) -> Counts:
        total: Counts = Counter()
        for counts in in_order(counts_in, [storage.join(self._result.folder.location, part) for part in parts]):
            total.update(counts)
        return total


def _id_schema(records: Records) -> pa.Schema:
    first = next(records.batches(), None) if records.columns else None
    return pa.schema([] if first is None else zip(first.schema.names, first.schema.types, strict=True))


def _layout_of(source: Source, types: dict[str, str]) -> Layout:
    records = source.records
    assert records
    return Layout(
        ids=source.reading.get("id"),
        id_schema=_id_schema(records).serialize().to_pybytes().hex(),
        ids_repeat=records.ids_repeat,
        keys=list(records.keys),
        key_types=types,
        feature_names=list(source.feature_names or ()),
        learned=_learned_from(source),
    )


def _learned_from(source: Source) -> dict[str, Any]:
    return {name: source.reading[name] for name in _LEARNED if name in source.reading}


def _fitted_to(layout: Layout, source: Source) -> Source | None:
    """The source with the columns of the kept labels, unless those cannot hold its values."""
    records = source.records
    assert records
    schema, own = pa.ipc.read_schema(pa.py_buffer(bytes.fromhex(layout.id_schema))), _id_schema(records)
    if list(source.feature_names or ()) != layout.feature_names or own.names != schema.names:
        return None
    if not all(map(_holds, schema, own)):
        return None

    def batches() -> Iterator[pa.Table]:
        for own_ids in records.batches():
            with storage.blaming(f"The new ids in {source.name} do not fit the earlier ones' type", (pa.ArrowInvalid,)):
                table = own_ids.cast(schema)
            yield table

    keys = tuple(layout.keys)
    return replace(source, records=replace(records, batches=batches, keys=keys, ids_repeat=layout.ids_repeat))


def _holds(wide: pa.Field, other: pa.Field) -> bool:
    """Whether reading files of both types together would give the first, which is text if nothing else holds both."""
    try:
        return bool(pa.unify_schemas([pa.schema([wide]), pa.schema([other])], promote_options="permissive")[0] == wide)
    except pa.ArrowException:
        return bool(wide.type == pa.string())
