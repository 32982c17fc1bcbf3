"""A zipped Zarr store, read from a path or a URL."""

import threading
import zipfile

from zarr.storage import ZipStore

from dkmeans import storage


class ZipAnywhere(ZipStore):
    """zarr's own class opens only paths, and its fsspec store cannot list an archive."""

    def __init__(self, location: str) -> None:
        super().__init__(location, mode="r")
        self.location = location

    def _sync_open(self) -> None:
        self._lock = threading.RLock()
        self._zf = zipfile.ZipFile(storage.open_file(self.location) if storage.is_url(self.location) else self.location)
        self._is_open = True


def members(location: str) -> list[zipfile.ZipInfo]:
    def read_directory() -> list[zipfile.ZipInfo]:
        with storage.open_file(location, block_size=1 << 16) as file, zipfile.ZipFile(file) as archive:
            return archive.infolist()

    return storage.fetch(read_directory, location)
