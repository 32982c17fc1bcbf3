"""The file formats. To add one, write its opener in a package beside this file, and give it a row in `FORMATS`."""

import pkgutil
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from dkmeans import storage
from dkmeans.errors import DataError


class Format(NamedTuple):
    name: str
    extensions: str
    """A regular expression for the end of a file's name."""
    magic: tuple[bytes, ...]
    """What a file may begin with, in up to 8 bytes."""
    opener: str
    """A function `(locations, name, options) -> Source`. It is imported on first use, with its libraries,
    and calls `options.refuse` for the options that it has no use for."""
    is_parsed: bool = False
    """Whether it is read only from start to end. Then the opener gives the `Table` of one file to a `TableParser`."""

    def load_opener(self) -> Callable[..., Any]:
        opener: Callable[..., Any] = pkgutil.resolve_name(f"dkmeans.readers.{self.opener}")
        return opener


ZARR = Format("zarr", "", (), "zarr.groups:open_store")
"""Not a file but a folder or an archive, which is known by the metadata in it."""
TEXT = Format("text", r"\.(csv|tsv|tab|txt|dat|data|psv)(\.(gz|bz2|xz|zip))?", (), "tables.text:open_text", True)
_ZIP, _OLE = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
FORMATS = (
    Format("npy", r"\.npy", (b"\x93NUMPY",), "arrays.inputs:open_npy"),
    Format("parquet", r"\.(parquet|parq|pq)", (b"PAR1",), "parquet.files:open_parquet"),
    Format("workbook", r"\.(xlsx|xlsm|xlsb|xls|ods)", (_ZIP, _OLE), "tables.workbooks:open_workbook", True),
    TEXT,
)


def by_extension(location: str) -> Format | None:
    plain = storage.display(location).lower()
    return next((format for format in FORMATS if re.search(format.extensions + "$", plain)), None)


def by_content(location: str) -> Format:
    """Binary formats are known by their first bytes, whatever the file is called."""
    start, shown = storage.parse_file(location, lambda file: file.read(8)), storage.display(location)
    for format in FORMATS:
        # Zipped text and arrays begin as a workbook does.
        if start.startswith(format.magic) and not (format.is_parsed and location.lower().endswith((".zip", ".npz"))):
            return format
    if start.startswith((b"\x89HDF", b"CDF\x01", b"CDF\x02", b"II*\x00", b"MM\x00*")):
        raise DataError(
            f"{shown} is NetCDF, HDF5 or TIFF; open it with xarray and pass that to dkmeans.open, or save it as Zarr."
        )
    if re.search(r"\.(json|jsonl|ndjson|feather|arrow|pkl|pickle)(\.gz)?$", location, re.IGNORECASE):
        raise DataError(f"{shown} is in a format that dkmeans does not read; save it as Parquet.")
    if start.startswith(b"\x1f\x8b") and not shown.lower().endswith(".gz"):
        raise DataError(f"{shown} is compressed with gzip; add .gz to its name.")
    if location.lower().endswith(".npz"):
        raise DataError(f"{shown} is an .npz archive; save the array by itself as .npy.")
    # A damaged file is left to its own reader to refuse, but exports often call text ".xls".
    return named if (named := by_extension(location)) and not named.is_parsed else TEXT
