"""A file of text that may be compressed, or be the one file in a zip archive."""

import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.readers.names import listing


@contextmanager
def open_unpacked(location: str) -> Iterator[IO[bytes]]:
    from fsspec.utils import infer_compression

    name = storage.display(location)
    compression = infer_compression(name)
    if compression is None and name.lower().endswith((".zst", ".lz4")):
        raise DataError(f"{name} is compressed in a way that dkmeans does not read; unpack it, or use gzip.")
    with ExitStack() as opened:

        def attempt() -> IO[bytes]:
            if compression != "zip":
                return opened.enter_context(storage.open_file(location, compression=compression))
            # fsspec would take the archive's first file and ignore the others.
            archive = zipfile.ZipFile(opened.enter_context(storage.open_file(location)))
            return opened.enter_context(archive.open(_only_member(archive, name)))

        yield storage.fetch(attempt, location, storage.BAD_BYTES)


def _only_member(archive: zipfile.ZipFile, name: str) -> str:
    """Folders and hidden files, such as the `._` files that macOS adds, do not count."""
    members = [path for path in archive.namelist() if path.rpartition("/")[2][:1] not in ("", ".")]
    if not members:
        raise DataError(f"{name} is an empty archive.")
    if len(members) > 1:
        raise DataError(f"{name} holds several files, {listing(members, 6)}; unpack it, and give the folder or a file.")
    return members[0]
