"""Requests that S3 carries out only if an object is as the caller last saw it."""

from collections.abc import Callable
from typing import Any

from dkmeans import storage

_UNMET = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_NOT_UNDERSTOOD = ("NotImplemented", "InvalidArgument", "InvalidRequest")


class NoConditionsError(OSError):
    """The server refuses this kind of condition."""


def if_unchanged(request: Callable[..., Any], etag: str | None, location: str) -> Any:
    """The answer to `request(**condition)`, or None if the object's ETag is not `etag`. With none, it must not exist.

    The standard puts an ETag in quotes, and some servers match it only without them, so both are tried.
    """
    spellings = dict.fromkeys([etag, etag.strip('"')]) if etag else ()
    conditions = [{"IfMatch": spelling} for spelling in spellings] or [{"IfNoneMatch": "*"}]

    def attempt() -> Any:
        refusals = 0
        for condition in conditions:
            try:
                return request(**condition)
            except OSError as error:
                if storage.s3_code(error) not in (*_UNMET, *_NOT_UNDERSTOOD):
                    raise
                refusals += storage.s3_code(error) in _NOT_UNDERSTOOD
        if refusals == len(conditions):
            raise NoConditionsError
        return None

    return storage.retry(attempt, location)
