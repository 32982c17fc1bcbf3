"""A store that appears whole, or not at all."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dkmeans import storage
from dkmeans.errors import ResultError, RetryableError
from dkmeans.readers.zarr.chunks import MARK
from dkmeans.results.publication import put_in_place
from dkmeans.results.stores import attributes_of, consolidate, create_group
from dkmeans.storage.folders import Folder, open_folder

_ROOT = "zarr.json"


def _top_level(location: str) -> set[str]:
    return {name.partition("/")[0] for name in open_folder(location).files()}


@contextmanager
def building(location: storage.PathLike, kind: str, *, replace: bool) -> Iterator[str]:
    """A place to build a store in, which moves to `location` when the block ends well.

    Only a store of the same `kind` that holds nothing but what we put in it is ever replaced.
    """
    name, location = storage.display(location), storage.resolve_output(location)
    if not storage.is_url(location):
        location = os.path.realpath(location)
    with storage.writing(name):
        present, attributes = _top_level(location), attributes_of(location)
    if present and (attributes.get(MARK) != kind or present - {".DS_Store", *attributes.get("members", ())}):
        raise ResultError(f"{name} already holds something other than a dkmeans {kind} store; choose another place.")
    if present and not replace:
        raise ResultError(f"{name} already exists; replace it with --overwrite, or choose another place.")
    draft = f"{location}.{uuid.uuid4().hex[:8]}.partial"
    try:
        with storage.writing(name):
            yield draft
        create_group(draft, kind, {"members": sorted(_top_level(draft))})
        consolidate(draft)
        if not storage.is_url(location):
            _rename_into_place(draft, location)
            return
    except BaseException:
        storage.remove(draft)
        raise
    try:
        _copy_into_place(open_folder(draft), open_folder(location), kind, present)
    except OSError as error:  # The old store may be gone, so the draft stays.
        raise RetryableError(f"{storage.reason(error)}. The new store stands whole at {draft}.") from None
    storage.remove(draft)


def _rename_into_place(draft: str, location: str) -> None:
    """On a disk a store, unlike a result, has its folder to itself, so all its files can move in one step."""
    old = Path(f"{draft}.old")
    if Path(location).exists():
        Path(location).rename(old)
    try:
        Path(draft).rename(location)
    except BaseException:
        if old.exists():
            old.rename(location)
        raise
    storage.remove(old)


def _copy_into_place(draft: Folder, target: Folder, kind: str, old: set[str]) -> None:
    """An object store cannot rename. Until the copy is whole its root does not open, but marks the place as ours."""
    new = set(draft.files())
    members = sorted(old | {name.partition("/")[0] for name in new})
    root = json.dumps({"zarr_format": 3, "node_type": "unfinished", "attributes": {MARK: kind, "members": members}})
    put_in_place(draft, target, _ROOT, new - {_ROOT}, stale_folders=old - {_ROOT}, placeholder=root)
