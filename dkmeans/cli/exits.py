"""How a run ends: signals, one sentence for each failure, and the exit code."""

import errno
import gc
import logging
import os
import re
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from typing import NoReturn

import click

from dkmeans.errors import DataError, DriftError, OptionError, ResultError, RetryableError
from dkmeans.threads import SharedWork

BUG, BAD_OPTIONS, BAD_DATA, FOLDER_TAKEN, RETRY, DRIFT = 1, 2, 3, 4, 5, 6
_FAILURES = {  # The first kind that fits gives the exit code and the message.
    OptionError: (BAD_OPTIONS, "{}"),
    DataError: (BAD_DATA, "{}"),
    ResultError: (FOLDER_TAKEN, "{}"),
    DriftError: (DRIFT, "{}"),
    RetryableError: (RETRY, "{}"),
    OSError: (RETRY, "Storage failed, and the same command will resume once it works: {}"),
    MemoryError: (RETRY, "The machine ran out of memory; give a lower --memory, and the run will resume."),
}
_GRACE = 10.0  # Seconds from a signal to the exit, however long a task would take: schedulers soon send SIGKILL.
_LINGER = 0.5  # Seconds that a failed run waits for its threads, one of which may hang on dead storage.

_signals: list[int] = []


class Stopped(KeyboardInterrupt):
    """SIGINT or SIGTERM has come."""


def raise_if_stopped() -> None:
    """Python drops an exception that a signal raises inside a finaliser or a callback from C; this raises it again."""
    if _signals:
        raise Stopped


def printable(text: str) -> str:
    """The text with control characters escaped: names from the data must not steer a terminal or forge a log line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: repr(match[0])[1:-1], text)


def tell(text: str) -> None:
    """One line on standard error. A full disk or a closed pipe there must not change how the job ends."""
    try:
        click.echo(printable(text), err=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def run_to_exit(command: Callable[[], object]) -> NoReturn:
    """Run a command, explain any failure, and exit with its code."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    # Imports make a million objects that never die; looking through them again and again costs a tenth of a small run.
    gc.set_threshold(100_000)
    debugging = bool(os.environ.get("DKMEANS_DEBUG"))
    if not debugging:
        logging.disable()  # Dask and asyncio log pages of tracebacks about a fault that we put in a sentence.
    code = 0
    try:
        with SharedWork():
            command()
    except SystemExit:
        raise
    except BaseException as error:
        if debugging:
            _trace(error)
        code = _explain(error)
        _exit_after(_LINGER, code)
    gc.freeze()
    sys.exit(code)


def _stop(number: int, frame: object) -> None:
    if _signals:
        os._exit(128 + _signals[0])
    _signals.append(number)
    _exit_after(_GRACE, 128 + number)
    raise Stopped


def _exit_after(seconds: float, code: int) -> None:
    timer = threading.Timer(seconds, os._exit, [code])
    timer.daemon = True
    timer.start()


def _explain(error: BaseException) -> int:
    if _signals:  # Libraries wrap an interruption in errors of their own.
        _say(f"stopped by {signal.Signals(_signals[0]).name}; the same command will go on from here.")
        return 128 + _signals[0]
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
        return BAD_OPTIONS
    if isinstance(error, click.ClickException):
        _say(f"error: {error.format_message()}")
        return BAD_OPTIONS
    if isinstance(error, OSError) and error.errno in (errno.ENAMETOOLONG, errno.ELOOP):  # No retry can help.
        _say(f"error: {error.strerror}: {error.filename}")
        return BAD_OPTIONS
    for kind, (code, words) in _FAILURES.items():
        if isinstance(error, kind):
            _say(f"error: {words.format(error)}")
            return code
    _trace(error)
    _say("error: This is a bug in dkmeans; please report it with the lines above.")
    return BUG


def _trace(error: BaseException) -> None:
    for line in "".join(traceback.format_exception(error)).splitlines():
        _say(line, prefix="")


def _say(text: str, prefix: str = "dkmeans: ") -> None:
    """Tell without credentials: people paste errors into public reports, and a library's may hold a signed URL."""
    from dkmeans import storage

    tell(prefix + storage.display(text))
