"""A store that appears whole, or not at all."""

import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dkmeans import storage
from dkmeans.errors import ResultError, RetryableError
from dkmeans.readers.zarr.chunks import MARK
from dkmeans.results.stores import attributes_of, consolidate, create_group
from dkmeans.storage.folders import Folder, open_folder

_CLAIM, _DRAFT = "claim", "store"
"""In a run's folder `NAME.xxxxxxxx.partial`: a file that shows that nobody has cleared the folder, and the store."""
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
    _clear_drafts(location, spare_whole=True)
    home = f"{location}.{uuid.uuid4().hex[:8]}.partial"
    claim, draft = storage.join(home, _CLAIM), storage.join(home, _DRAFT)
    with ExitStack() as stack:
        try:
            with storage.writing(name):
                open_folder(home).write(_CLAIM, name)
                stack.enter_context(_locked(claim))
                yield draft
            create_group(draft, kind, {"members": sorted(_top_level(draft))})
            consolidate(draft)
            if not storage.exists(claim):
                raise ResultError(f"Another run has begun to write {name}, and has cleared this one's draft.")
            if not storage.is_url(location):
                _rename_into_place(draft, location)
        except BaseException:
            stack.close()
            storage.remove(home)
            raise
    if storage.is_url(location):
        try:
            _copy_into_place(open_folder(draft), open_folder(location), kind, present)
        except OSError as error:  # The old store may be gone, so the draft stays.
            raise RetryableError(f"{storage.reason(error)}. The new store stands whole at {draft}.") from None
    storage.remove(home)
    _clear_drafts(location, spare_whole=False)


@contextmanager
def _locked(claim: str) -> Iterator[bool]:
    """Hold the lock on a claim, where its place has locks. Gives False if a living run holds it."""
    from filelock import FileLock, Timeout

    with ExitStack() as stack:
        is_free = True
        try:
            if not storage.is_url(claim):
                stack.enter_context(FileLock(f"{claim}.lock", blocking=False, fallback_to_soft=False))
        except OSError as error:
            is_free = not isinstance(error, Timeout)
        yield is_free


def _clear_drafts(location: str, *, spare_whole: bool) -> None:
    """Remove what killed runs have left. A whole draft may be the only copy until a new store is in place."""
    parent, _, name = location.rpartition("/")
    if parent.endswith(":/"):  # A bucket has nothing beside it.
        return
    is_draft = re.compile(re.escape(name) + r"\.[0-9a-f]{8}\.partial(\.old)?").fullmatch
    with suppress(PermissionError):  # They are another user's, or the folder cannot be listed.
        for home in (f"{parent}/{each}" for each in open_folder(f"{parent}/").children() if is_draft(each)):
            if spare_whole and any("members" in attributes_of(at) for at in (home, f"{home}/{_DRAFT}")):
                continue
            with _locked(f"{home}/{_CLAIM}") as is_free:
                if is_free:
                    storage.remove(f"{home}/{_CLAIM}")  # First, so that a run that lives after all will know.
            if is_free:
                storage.remove(home)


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


def _copy_into_place(draft: Folder, target: Folder, kind: str, old: set[str]) -> None:
    """An object store cannot rename. Until the copy is whole its root does not open, but marks the place as ours."""
    new = set(draft.files())
    members = sorted(old | {name.partition("/")[0] for name in new})
    root = json.dumps({"zarr_format": 3, "node_type": "unfinished", "attributes": {MARK: kind, "members": members}})
    target.write(_ROOT, root)
    for name in old - {_ROOT}:
        storage.remove((target / name).location)
    target.take(draft, sorted(new - {_ROOT}))
    target.take(draft, [_ROOT])
