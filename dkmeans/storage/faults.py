"""Failures: transient ones of the storage are retried, and those that bad input causes become a DataError."""

import errno
import lzma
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
"""Seconds between the attempts at one operation: six in all, to outlast a hiccup but report an outage soon."""
BAD_BYTES: Errors = (ValueError, RuntimeError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
"""What zipfile and the decompressors of Python, numcodecs and zarrs raise for damaged bytes."""
BAD_METADATA: Errors = (*BAD_BYTES, TypeError, LookupError, AttributeError, AssertionError, ArithmeticError)
"""zarr-python uses JSON metadata without checking its shape first, so damage shows as any of these."""

_LASTING = (FileNotFoundError, FileExistsError, PermissionError, IsADirectoryError, NotADirectoryError)
_BAD_PATH = (errno.ENAMETOOLONG, errno.ELOOP)


def _is_from_network(error: BaseException) -> bool:
    return type(error).__module__.partition(".")[0] in ("botocore", "aiobotocore", "aiohttp")


def is_transient(error: BaseException) -> bool:
    """Whether an error comes from the storage or the network, rather than from what is stored or asked."""
    if _is_from_network(error):
        return "Credentials" not in type(error).__name__ and getattr(error, "status", 500) not in (401, 403, 404)
    # A damaged archive makes zipfile seek before its start. s3fs uses the same number for a server's answers.
    is_bad_seek = getattr(error, "errno", None) == errno.EINVAL and error.__cause__ is None
    if isinstance(error, _LASTING) or is_bad_seek or getattr(error, "errno", None) in _BAD_PATH:
        return False
    # Decoders raise OSError too, but with no error number.
    return isinstance(error, ConnectionError | TimeoutError) or (isinstance(error, OSError) and bool(error.errno))


def retry(action: Callable[[], T], location: PathLike) -> T:
    """Do something repeatable to a location, backing off while the storage fails; then raise RetryableError."""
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
                raise
            full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            pause = next(pauses, None)
            if full or pause is None:
                raise RetryableError(f"Storage failed at {display(location)}: {reason(error)}.") from None
            time.sleep(pause)


def s3_code(error: BaseException) -> str | None:
    """The server's own name for an error that s3fs has translated."""
    code: str | None = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
    return code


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
        if is_transient(error) or not (is_named or _is_from_network(error)):
            raise
        raise DataError(f"{what}: {reason(error)}.") from None


def fetch(action: Callable[[], T], location: str, errors: Errors = ()) -> T:
    """Read, with retries and `blaming`, from a location that was there when the input was opened."""

    def attempt() -> T:
        with blaming(f"{display(location)} cannot be read", errors):
            try:
                return action()
            except FileNotFoundError:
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
