"""Failures: a passing one of the storage becomes a RetryableError, and one that bad input causes a DataError.

A request is repeated by one layer only: by the store's client library where that does so, and otherwise by `retry`.
"""

import errno
import ftplib
import lzma
import os
import socket
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, TypeVar

from dkmeans.errors import DataError, OptionError, RetryableError
from dkmeans.storage.locations import PathLike, display, open_file

T = TypeVar("T")
Errors = tuple[type[Exception], ...]

PAUSES = (0.1, 0.4, 1.6, 4.0)
"""Seconds between our own attempts at one operation: six in all, to outlast a hiccup but report an outage soon."""
BAD_BYTES: Errors = (ValueError, RuntimeError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
"""What zipfile and the decompressors of Python, numcodecs and zarrs raise for damaged bytes."""
BAD_METADATA: Errors = (*BAD_BYTES, TypeError, LookupError, AttributeError, AssertionError, ArithmeticError)
"""zarr-python uses JSON metadata without checking its shape first, so damage shows as any of these."""

_LASTING = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)
_BAD_PATH = (errno.ENAMETOOLONG, errno.ELOOP)

_NETWORK_LIBRARIES = ("botocore", "aiobotocore", "aiohttp", "requests", "gcsfs", "google", "azure", "ftplib")
_REFUSALS = (401, 403, 404, 410)
_STALE_SIGNATURES = ("RequestTimeTooSkewed", "RequestExpired", "AuthenticationFailed", "InvalidAuthenticationInfo")
"""Refusals by S3 and Azure that a new token or a corrected clock will end. S3 answers an expired token with 400."""
_SELF_RETRYING = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss")
_CUT_SHORT = ("ClientPayloadError", "IncompleteReadError", "ResponseStreamingError", "AioReadTimeoutError")
"""A download that breaks off does so after botocore has returned, so it is the one failure that it does not repeat."""


def _library(error: BaseException) -> str:
    return type(error).__module__.partition(".")[0]


def _network_cause(error: BaseException | None) -> BaseException | None:
    """The client's own error. fsspec's file systems wrap it, some in FileNotFoundError whatever the server said."""
    while error is not None and _library(error) not in _NETWORK_LIBRARIES:
        error = error.__cause__
    return error


def _status(error: BaseException) -> int | None:
    """The HTTP status, wherever this library keeps it; None if no answer came."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    found = [getattr(owner, name, None) for owner in (error, response) for name in ("status", "status_code")]
    found += [vars(error).get("code")]
    return next((int(str(status)) for status in found if str(status).isdigit()), None)


def is_transient(error: BaseException) -> bool:
    """Whether an error comes from the storage or the network, rather than from what is stored or asked."""
    if isinstance(error, RetryableError | FileExistsError):
        return False
    if cause := _network_cause(error):
        if isinstance(cause, ftplib.Error):
            return not isinstance(cause, ftplib.error_perm)
        if "Credentials" in type(cause).__name__ or type(cause).__name__ == "ParamValidationError":
            return False
        code, status = s3_code(error) or getattr(cause, "error_code", None), _status(cause)
        return status not in _REFUSALS or code in _STALE_SIGNATURES or (status, _library(cause)) == (401, "gcsfs")
    # A damaged archive makes zipfile seek before its start.
    if isinstance(error, _LASTING) or getattr(error, "errno", None) in (errno.EINVAL, *_BAD_PATH):
        return False
    # Decoders raise OSError too, but with no error number.
    is_numbered = isinstance(error, OSError) and bool(error.errno)
    return is_numbered or isinstance(error, ConnectionError | TimeoutError)


def _is_ours_to_repeat(error: BaseException, location: PathLike) -> bool:
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return False
    scheme, is_url, _ = os.fspath(location).partition("://")
    if is_url and scheme in _SELF_RETRYING:
        return scheme.startswith("s3") and type(error).__name__ in _CUT_SHORT
    return True


def retry(action: Callable[[], T], location: PathLike) -> T:
    """Do something repeatable to a location. If the storage goes on failing, raise RetryableError."""
    pauses = iter(PAUSES)
    while True:
        try:
            return action()
        except Exception as error:
            if "Credentials" in type(error).__name__:
                raise PermissionError(f"The environment holds no credentials for {display(location)}.") from None
            if getattr(error, "errno", None) in _BAD_PATH:
                raise OptionError(f"{display(location)} cannot be a path: {reason(error)}.") from None
            if not is_transient(error):
                # Only s3fs gives every refusal as Python's own error.
                is_refusal = _library(error) in _NETWORK_LIBRARIES or str(error).startswith("Forbidden: ")
                if is_refusal and not isinstance(error, _LASTING):
                    raise PermissionError(reason(error)) from None
                raise
            if not _is_ours_to_repeat(error, location) or (pause := next(pauses, None)) is None:
                words = reason(_network_cause(error) or error)
                raise RetryableError(f"Storage failed at {display(location)}: {words}.") from None
            time.sleep(pause)


def unless_absent(action: Callable[[], T]) -> T | None:
    """None if the file is not there, as opposed to its server being down."""
    try:
        return action()
    except FileNotFoundError as error:
        if is_transient(error):
            raise
        return None


def s3_code(error: BaseException) -> str | None:
    """The server's own name for an error that s3fs has translated."""
    response = getattr(_network_cause(error), "response", None)
    return response.get("Error", {}).get("Code") if isinstance(response, dict) else None


@contextmanager
def writing(location: PathLike) -> Iterator[None]:
    """Around the first write to a place. No retry will bring a bucket into being."""
    try:
        yield
    except FileNotFoundError as error:
        if s3_code(error) != "NoSuchBucket":
            raise
        raise OptionError(f"The bucket of {display(location)} does not exist; create it, or name another.") from None


def reason(error: BaseException) -> str:
    """A library's error as one printable line."""
    lines = display(getattr(error, "strerror", None) or error).strip().splitlines() or [type(error).__name__]
    return "".join(letter for letter in lines[0][:300] if letter.isprintable()).rstrip(".")


@contextmanager
def blaming(what: str, errors: Errors) -> Iterator[None]:
    """Around a library's decoding call: turn the `errors` that bad input causes into a DataError that begins `what`.

    A lasting refusal by the storage, and a panic in a Rust decoder, count too. Anything else is a bug, and passes.
    """
    try:
        yield
    except (DataError, OptionError, RetryableError, MemoryError):
        raise
    except BaseException as error:
        is_named = isinstance(error, (OSError, *errors)) or type(error).__name__ == "PanicException"
        if is_transient(error) or not (is_named or _network_cause(error)):
            raise
        raise DataError(f"{what}: {reason(error)}.") from None


def fetch(action: Callable[[], T], location: str, errors: Errors = ()) -> T:
    """Read, with retries and `blaming`, from a location that was there when the input was opened."""

    def attempt() -> T:
        with blaming(f"{display(location)} cannot be read", errors):
            try:
                return action()
            except FileNotFoundError as error:
                if is_transient(error):
                    raise
                raise DataError(
                    f"{display(location)} is not there for the process on {socket.gethostname()}: it was removed, or "
                    "this worker has no view of it. Every worker must see the input and the result folder at the same "
                    "path or URL."
                ) from None

    return retry(attempt, location)


def parse_file(location: str, parse: Callable[[IO[bytes]], T], errors: Errors = BAD_BYTES) -> T:
    """Fetch what `parse` makes of an open file. Blocks are small, so that a header costs no large download."""

    def attempt() -> T:
        with open_file(location, block_size=1 << 16) as file:
            return parse(file)

    return fetch(attempt, location, errors)
