"""A job: a command with all its options."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import click

from dkmeans.errors import OptionError
from dkmeans.limits import MAX_CLUSTERS
from dkmeans.options.declaration import COUNT, FITTING, option, options_of, spell
from dkmeans.options.fitting import FitOptions
from dkmeans.options.reading import InputOptions


def parse_ks(text: str) -> tuple[int, ...] | Literal["auto"]:
    """Read `auto`, `8`, `2:20` (both ends included), `2:64:2`, or several of those numbers and ranges with commas."""
    if text == "auto":
        return "auto"
    ks: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d+)(?::(\d+)(?::([1-9]\d*))?)?\s*", part)
        if not match:
            raise OptionError(f"{text!r} is not a number, a range such as 2:20 or 2:64:2, a list, or auto.")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if not 1 <= first <= last <= MAX_CLUSTERS:
            raise OptionError(f"K must be from 1 to {MAX_CLUSTERS:,}, and a range must rise; {part!r} does not fit.")
        ks.update(range(first, last + 1, step))
    return tuple(sorted(ks))


def _parse_ratio(text: str) -> float:
    if not (ratio := float(click.FLOAT(text))) > 0:
        raise OptionError(f"{text} is not a ratio above 0.")
    return ratio


_path = partial(option, "place", "", is_path=lambda value: True)
_running = partial(option, "running")
_flag = partial(_running, False, "", parse=click.BOOL)
_SECONDS = click.IntRange(1, 10**6)  # Eleven days is ample, and a timer overflows on a huge number.


@dataclass(frozen=True)
class _Task:
    """What a job is to do. A class of its own, so that these come before the inherited options."""

    command: str
    model: str = _path("MODEL", "A saved model or a result folder.", commands=("predict",))
    input: str = _path("INPUT", "A store, table, folder or glob; a path or URL.")
    output: str = _path("RESULT", "The result folder; a path or URL.", short="-o")
    previous: str = _path("RESULT", "Keep that result's cluster numbers.", commands=FITTING)
    k: tuple[int, ...] | Literal["auto"] | None = option(
        "model", None, "K", "Clusters: 8 or auto; for a sweep 2:20, 2:64:2 or 8,16,32.", parse_ks, commands=FITTING
    )


@dataclass(frozen=True)
class Job(InputOptions, FitOptions, _Task):
    """One fit, sweep or prediction. Beside what it inherits, it has the options that say how it runs."""

    report: bool = option("model", True, "", "Write report.html.", click.BOOL)
    nearest: int | None = option("model", None, "N", "Also write each row's N nearest centres.", COUNT)
    update: bool = _flag("Label only the new and changed files of a folder or glob.", commands=("predict",))
    max_drift: float | None = _running(
        None, "RATIO", "Exit 6, and publish nothing, if fit_ratio is above this.", _parse_ratio, commands=("predict",)
    )
    workers: int | None = _running(None, "N", "Run on a local cluster of N processes.", COUNT)
    scheduler: str | None = _running(None, "ADDRESS", "Run on a running Dask cluster, tcp:// or tls://.")
    cluster_timeout: int = _running(60, "SECONDS", "How long a cluster may be silent or empty.", _SECONDS)
    lease: int = _running(30, "SECONDS", "How long a dead run keeps a result folder on S3.", _SECONDS)
    checkpoint_every: int | None = _running(
        None, "SECONDS", "By default, as often as costs 2% of the time.", click.IntRange(0, _SECONDS.max)
    )
    overwrite: bool = _flag("Run anew, and replace the result that is there once the new one is complete.")
    dry_run: bool = _flag("Print the plan and write nothing.")
    quiet: bool = _flag("Print only warnings and errors.")
    json: bool = _flag("Print the summary as JSON, and nothing else, on standard output.")

    def __post_init__(self) -> None:
        for name in ("input", "output", "model" if self.command == "predict" else "k"):
            if not getattr(self, name):
                raise OptionError(f"A {self.command} job needs {spell(name)}.")
        for name, each in OPTIONS.items():
            if self.command not in each.commands and getattr(self, name) != each.default:
                raise OptionError(f"A {self.command} job does not take {spell(name)}.")
        if self.command == "fit" and isinstance(self.k, tuple) and len(self.k) > 1:
            raise OptionError("A fit takes one K, or auto; to compare several, use sweep.")
        if self.workers and self.scheduler:
            raise OptionError("Give --workers or --scheduler, not both.")

    @property
    def sweeps(self) -> bool:
        return self.command == "sweep" or self.k == "auto"

    def given(self, role: str) -> dict[str, Any]:
        """The options of one role that differ from their defaults."""
        return {
            name: getattr(self, name)
            for name, each in OPTIONS.items()
            if each.role == role and getattr(self, name) != each.default
        }


OPTIONS = options_of(Job)
