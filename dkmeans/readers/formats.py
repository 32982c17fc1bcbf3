"""The file formats. To add one, write its opener in a package beside this file, and give it a row in `FORMATS`."""

import importlib.util
import pkgutil
import re
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from dkmeans import storage
from dkmeans.errors import DataError, OptionError


class Format(NamedTuple):
    name: str
    extensions: str
    """A regular expression for the end of a file's name."""
    magic: bytes | None
    """A regular expression for a file's first bytes."""
    opener: str
    """A function `(locations, name, options) -> Source`. It is imported on first use, with its libraries,
    and calls `options.refuse` for the options that it has no use for."""
    is_parsed: bool = False
    """Whether it is read only from start to end. Then the opener gives the `Sheet` of one file to a `TableParser`."""
    is_grid: bool = False
    """Whether it holds a cube. Such a file is known only by its first bytes, and is never a part of a table."""
    geo_libraries: tuple[str, ...] = ()
    """The modules of the extra `geo` that it needs."""

    def load_opener(self) -> Callable[..., Any]:
        if not all(map(importlib.util.find_spec, self.geo_libraries)):
            raise OptionError(
                f"{self.name} files need the extra dkmeans[geo]; in the folder of dkmeans, run: pip install '.[geo]'"
            )
        opener: Callable[..., Any] = pkgutil.resolve_name(f"dkmeans.readers.{self.opener}")
        return opener


ZARR = Format("zarr", "", None, "zarr.groups:open_store")
"""Not a file but a folder or an archive, which is known by the metadata in it."""
TEXT = Format("text", r"\.(csv|tsv|tab|txt|dat|data|psv|vec)(\.(gz|bz2|xz|zip))?", None, "tables.text:open_text", True)
NPY = Format("npy", r"\.npy", rb"\x93NUMPY", "arrays.inputs:open_npy")
PARQUET = Format("parquet", r"\.(parquet|parq|pq)(\.(gzip|snappy|zstd))?", b"PAR1", "parquet.files:open_parquet")
NPZ = Format("npz", r"\.npz", None, "sparse.npz:open_npz")
SVMLIGHT = Format("svmlight", r"\.(svm|svmlight|libsvm)(\.(gz|bz2|xz))?", None, "sparse.svmlight:open_svmlight")
VECS = Format("vecs", r"\.[fbi]vecs", None, "arrays.vecs:open_vecs")
_ZIP_OR_OLE = rb"PK\x03\x04|\xd0\xcf\x11\xe0"
_HDF5 = rb"(.{512})?\x89HDF\r\n"  # MATLAB puts a header of its own first.
_PICTURE = (
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP|BM....\0{4}|....ftypavif|\0{3}\x0cjP  |P[56]\s(#.*?\n)*\d+\s\d+\s"
)
_grid = partial(Format, is_grid=True)
FORMATS = (
    NPY,
    NPZ,
    SVMLIGHT,
    PARQUET,
    Format("workbook", r"\.(xlsx|xlsm|xlsb|xls|ods)", _ZIP_OR_OLE, "tables.workbooks:open_workbook", True),
    TEXT,
    VECS,
    _grid("GeoTIFF", "", rb"II[*+]\0|MM\0[*+]", "grids.geotiff:open_geotiff", geo_libraries=("rasterio",)),
    _grid("NetCDF", "", rb"CDF[\x01\x02\x05]", "grids.netcdf:open_classic", geo_libraries=("netCDF4",)),
    _grid("NetCDF-4 and HDF5", "", _HDF5, "grids.netcdf:open_hdf5", geo_libraries=("h5py", "hdf5plugin", "netCDF4")),
    _grid("picture", "", _PICTURE, "grids.pictures:open_picture"),
)


class _Unread(NamedTuple):
    """A kind of file that is refused. Both patterns are regular expressions."""

    start: bytes | None
    extensions: str | None
    refusal: str


_UNREAD = (
    _Unread(rb"....ftyphei[cx]", "svg", "is a picture of a kind that dkmeans does not read; save it as PNG"),
    _Unread(rb"RIFF....(WAVE|AVI )|\0...ftyp|ID3[\x02-\x04]|fLaC|OggS\0", None, "is sound or video, not a table"),
    _Unread(rb"%PDF-|\{\\rtf", "docx?|pptx?|odt", "is a document; save its table as CSV or as a workbook"),
    _Unread(rb"SQLite format 3|.{8}DUCK", None, "is a database; export the table as Parquet or CSV"),
    _Unread(
        rb"ARROW1|FEA1|Obj\x01|ORC[\0-\x08\n\x11]|\x80[\x02-\x05]|\$FL[23]|<stata_dta>|MATLAB \d",
        "json|jsonl|ndjson|feather|arrow|pkl|pickle|orc|avro|rds|rdata|dta|sas7bdat|mat|pt|pth|safetensors",
        "is in a format that dkmeans does not read; save it as Parquet",
    ),
    _Unread(rb"7z\xbc\xaf|Rar!\x1a", "tar|tgz", "is an archive; unpack it first"),
)
_PACKED = re.compile(r"\.(gz|bz2|xz|zip|zst|lz4)$", re.IGNORECASE)
_SVMLIGHT_START = re.compile(
    rb"(#.*\n)*[-+.,\deE]*( qid:\d+)?([ \t]+(0|[1-9]\d*):[-+.\deE]+){2,}[ \t]*(\d*:?\Z|#|\r?\n)"
)
"""A first row of two values or more. Such files often have no extension, or that of a table."""
_CONTROL = re.compile(rb"[\x02-\x08\x0e-\x19]")  # Hive delimits text with 1, and UTF-16 is full of zeros.


def by_extension(location: str) -> Format | None:
    plain = storage.display(location).lower()
    return next((format for format in FORMATS if format.extensions and re.search(format.extensions + "$", plain)), None)


def by_content(location: str) -> Format:
    """Binary formats are known by their first bytes, whatever the file is called."""
    start, shown = storage.parse_file(location, lambda file: file.read(1024)), storage.display(location)
    if (named := by_extension(location)) is VECS:  # It may begin with any bytes.
        return VECS
    known = next((each for each in FORMATS if each.magic and re.match(each.magic, start, re.DOTALL)), None)
    if known and not known.is_parsed:
        return known
    if named in (NPZ, SVMLIGHT) or _SVMLIGHT_START.match(start):
        return NPZ if named == NPZ else SVMLIGHT
    for unread in _UNREAD:
        has_start = unread.start and re.match(unread.start, start, re.DOTALL)
        if has_start or (unread.extensions and re.search(rf"\.({unread.extensions})(\.gz)?$", shown.lower())):
            raise DataError(f"{shown} {unread.refusal}.")
    if known and not shown.lower().endswith(".zip"):  # Zipped text begins as a workbook does.
        return known
    if start.startswith(b"\x1f\x8b") and not shown.lower().endswith(".gz"):
        raise DataError(f"{shown} is compressed with gzip; add .gz to its name.")
    may_be_text = by_extension(location) or _PACKED.search(shown) or start.startswith((b"\xff\xfe", b"\xfe\xff"))
    if not may_be_text and len(_CONTROL.findall(start)) > len(start) // 50:  # Of random bytes, one in 13 is such.
        raise DataError(f"{shown} is a binary file of a kind that dkmeans does not read; save it as Parquet or .npy.")
    # A damaged file is left to its own reader to refuse, but exports often call text ".xls".
    return named if named and not named.is_parsed else TEXT
