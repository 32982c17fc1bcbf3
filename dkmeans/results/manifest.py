"""What `predict --update` keeps of each input file, so that a later run need open neither the file nor its labels."""

import json
from collections import Counter
from typing import Any, NamedTuple, TypeAlias

from dkmeans.storage.folders import Folder
from dkmeans.storage.result_names import MANIFEST

Counts: TypeAlias = Counter[tuple[int, str | None]]
"""Rows by their centre's position and the name of their known class, if they have one."""


def counts_as_json(counts: Counts) -> list[Any]:
    return [[*pair, rows] for pair, rows in counts.items()]


def counts_from_json(values: list[Any]) -> Counts:
    return Counter({(position, name): rows for position, name, rows in values})


class LabelledFile(NamedTuple):
    size: int
    version: str
    """Both as in `storage.File`, when it was labelled."""
    number: int
    """Its place among the parts of the labels table."""
    part: str | None = None
    """Where its labels are, within the result; nowhere if it has no rows."""
    rows: int = 0
    inertia: float = 0.0


class Layout(NamedTuple):
    """The choices that were made when every file was read, which hold for the files that come later."""

    ids: list[str] | None
    """None if the input has no named columns."""
    id_schema: str
    """Arrow's schema of the columns that are copied to the labels table, serialised, in hexadecimal."""
    ids_repeat: bool
    keys: list[str]
    """Both as in `Records`."""
    key_types: dict[str, str]
    """Of every partition key, whatever its role."""
    feature_names: list[str]
    learned: dict[str, Any]
    """What the files so far have shown of how they are written, such as a decimal mark, as in `Source.reading`."""


class Manifest(NamedTuple):
    key: str
    """A digest of all that decides a row's label."""
    layout: Layout
    files: dict[str, LabelledFile]
    """By their names within the input."""
    counts: Counts
    """Of all of them together. Each part holds its own."""

    @classmethod
    def read(cls, result: Folder) -> "Manifest | None":
        """None if it is missing, damaged or of another form, since labelling every file again is always right."""
        try:
            stored = json.loads(result.read(MANIFEST) or b"")
            files = {name: LabelledFile(*fields) for name, fields in stored["files"].items()}
            return cls(stored["key"], Layout(**stored["layout"]), files, counts_from_json(stored["counts"]))
        except (ValueError, LookupError, TypeError, AttributeError):
            return None

    def write(self, result: Folder) -> None:
        stored = self._asdict() | {"layout": self.layout._asdict(), "counts": counts_as_json(self.counts)}
        result.write(MANIFEST, json.dumps(stored))
