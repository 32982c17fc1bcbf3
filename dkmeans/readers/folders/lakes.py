"""Lake tables. Their folders keep replaced and deleted rows beside the live ones, and only their logs tell which."""

import re
from collections.abc import Iterable
from contextlib import suppress

from dkmeans import storage
from dkmeans.errors import DataError
from dkmeans.threads import in_order

_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_ICEBERG_VERSION = re.compile(r"(v\d+|\d{5,}-.+?)(\.gz)?\.metadata\.json(\.gz)?")


def refuse_lake_tables(files: Iterable[str]) -> None:
    """Raise if one of the files lies in such a table, however far above the input its log is."""
    folders: dict[str, None] = {}
    for folder in files:
        while (folder := folder.rpartition("/")[0]) and not folder.endswith("/") and folder not in folders:
            folders[folder] = None
    # A partition is not a table, and a web server cannot be asked what it holds.
    tops = [at for at in folders if "=" not in at.rpartition("/")[2] and not at.startswith(("http://", "https://"))]
    for folder, kind in zip(tops, in_order(_kind_of_table, tops), strict=True):
        if kind:
            raise DataError(
                f"{storage.display(folder)} is {kind} table, whose files hold replaced and deleted rows too; export "
                "it as plain Parquet, or in Python pass the Arrow data that the format's own library reads from it."
            )


def _kind_of_table(folder: str) -> str | None:
    for log, kind in _LOGS.items():
        with suppress(PermissionError):  # A user need not have access above the input.
            if storage.exists(storage.join(folder, log)):
                return kind
    fs, path = storage.filesystem(location := storage.join(folder, "metadata"))
    with suppress(PermissionError, FileNotFoundError, NotADirectoryError):
        names = storage.retry(lambda: fs.ls(path, detail=False), location)
        if any(_ICEBERG_VERSION.fullmatch(name.rpartition("/")[2]) for name in names):
            return "an Iceberg"
    return None
