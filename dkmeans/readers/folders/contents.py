"""Sorting the files of a folder or a glob into those that are read and those that are passed over, and named."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers import npy
from dkmeans.readers.folders.packed import open_unpacked
from dkmeans.readers.formats import NPY, PARQUET, TEXT, Format, by_content, by_extension
from dkmeans.storage.result_names import MODEL, PARTS, SUMMARY
from dkmeans.threads import in_order

_OUR_OWN = re.compile(r"/work/(dkmeans\.lock|job-\w+/(result|scratch|checkpoint)/)|/(model|labels)\.zarr/")
_HIDDEN = re.compile(r"/[.~]|/_(?![^/]*=[^/]*/)")  # A partition key may begin with an underscore.
_BOOKKEEPING = re.compile(r"/[.~]|/_(SUCCESS|(common_)?metadata|(committed|started)_[^/]*)$|\.crc$")
_BESIDE_A_RASTER = re.compile(r"\.(aux\.xml|tfw|tifw|wld|prj|msk|ovr)$", re.IGNORECASE)
_DOCUMENT = re.compile(r"(readme|licen[cs]e|copying|notice|citation|changelog)(\.\w+)?|.*\.(md|rst|html|ya?ml)")
_FIRST_LINE_BYTES = 1 << 20


class Contents(NamedTuple):
    data: list[storage.File]
    """In the order of a person's numbering: part-2 before part-10. They may be of several formats."""
    harmless: list[storage.File]
    """Markers, checksums, documents, rasters' side files and empty files."""
    doubtful: list[storage.File]
    """The rest that are passed over, which might have held rows."""


def sort_out(files: Sequence[storage.File], root: str) -> Contents:
    """The results of dkmeans are in none of the lists, so that a job does not depend on its earlier runs."""
    mark = f"/{MODEL}/zarr.json"
    folders = [file.location.removesuffix(mark) for file in files if file.location.endswith(mark)]
    results = {f"{folder}/{name}" for folder in folders for name in (SUMMARY, *PARTS)}
    foreign = [file for file in files if results.isdisjoint([file.location, file.location.rpartition("/")[0]])]
    paths = {file: file.location[len(root) :] for file in sorted(foreign, key=_numbered)}
    paths = {file: path for file, path in paths.items() if not _OUR_OWN.search(path)}
    harmless = {f for f, path in paths.items() if _is_empty(f) or _BOOKKEEPING.search(path) or _is_document(f)}
    harmless |= {file for file, path in paths.items() if _BESIDE_A_RASTER.search(path)}
    data = _data_among([file for file, path in paths.items() if file not in harmless and not _HIDDEN.search(path)])
    accounted = {*data, *harmless}
    return Contents(data, [f for f in paths if f in harmless], [f for f in paths if f not in accounted])


def _numbered(file: storage.File) -> list[int | str]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", file.location)]


def _name(file: storage.File) -> str:
    return file.location.rpartition("/")[2].lower()


def _is_empty(file: storage.File) -> bool:
    """A web server need not tell a file's size."""
    return not file.size and not file.location.startswith(("http://", "https://"))


def _is_document(file: storage.File) -> bool:
    return bool(_DOCUMENT.fullmatch(_name(file))) and (_name(file).endswith(".txt") or not by_extension(file.location))


def _data_among(files: list[storage.File]) -> list[storage.File]:
    """Text may be a part of the data or a description of it, which its first line shows.

    An unknown extension beside known ones, as in `a.csv.bak`, is that of a copy or of something else.
    """
    formats = {file: format for file in files if (format := by_extension(file.location))}
    unnamed = [file for file in files if file not in formats and not (formats and re.search(r"\.\w+~?$", _name(file)))]
    formats |= {file: found for file, found in zip(unnamed, in_order(format_of, unnamed), strict=True) if found}
    if not formats:
        return files
    known = [file for file in files if file in formats]
    sure = [file for file in known if not formats[file].is_parsed]
    sure = sure or [file for file in known if by_extension(file.location) and not _name(file).endswith(".txt")]
    if not sure:  # Text in .txt files and in files with no extension: the largest shows which are the data.
        is_txt = _name(max(known, key=lambda file: file.size)).endswith(".txt")
        sure = [file for file in known if _name(file).endswith(".txt") == is_txt]
    chosen, stems = set(sure), set(map(_stem, sure))
    for file in known:
        if _stem(file) not in stems and (formats[file] is not TEXT or _is_part(file, sure[0], formats[sure[0]])):
            chosen.add(file)
    return [file for file in files if file in chosen]


def _stem(file: storage.File) -> str:
    """Files that differ only in their extensions are copies of one table."""
    return re.sub(r"(\.[A-Za-z]\w*)+$", "", file.location)


@lru_cache(maxsize=1 << 16)  # A job lists its input several times. A file that has changed is another key.
def format_of(file: storage.File) -> Format | None:
    try:
        format = by_extension(file.location) or by_content(file.location)
    except DataError:
        return None
    return None if format.is_grid else format


def _is_part(text: storage.File, sample: storage.File, format: Format) -> bool:
    """Whether a text file begins with most of the sample's column names, or with as many cells, some numbers."""
    cells, names = _first_cells(text), _column_names(sample, format)
    has_numbers = any(re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell) for cell in cells)
    is_as_wide = len(cells) == len(names) and has_numbers
    return is_as_wide or 2 * len(set(names) & set(cells) - {""}) > len(names)


@lru_cache(maxsize=16)
def _column_names(file: storage.File, format: Format) -> list[str]:
    if format is PARQUET:
        import pyarrow.parquet as pq

        names = storage.parse_file(file.location, pq.read_schema).names
        return [name.lower() for name in names if not name.startswith("__")]
    if format is NPY:
        return [""] * (*npy.inspect(file.location).shape, 1, 1)[1]
    return _first_cells(file) if format is TEXT else []


@lru_cache(maxsize=64)
def _first_cells(file: storage.File) -> list[str]:
    def read_line() -> bytes:
        with open_unpacked(file.location) as opened:
            return opened.read(_FIRST_LINE_BYTES).lstrip().partition(b"\n")[0]

    line = storage.fetch(read_line, file.location, storage.BAD_BYTES).decode("utf-8-sig", "replace").strip().lower()
    return [cell.strip(' "') for cell in re.split(r"[,;\t|]" if re.search(r"[,;\t|]", line) else " +", line)]
