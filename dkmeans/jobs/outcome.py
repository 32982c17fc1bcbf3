"""What a prediction's summary means for the job. A finished job needs this too, so it imports nothing slow."""

from collections.abc import Sequence
from typing import Any

from dkmeans.errors import DriftError
from dkmeans.options.job import Job


def check_drift(job: Job, fit_ratio: float | None, warnings: Sequence[str]) -> None:
    if job.max_drift and fit_ratio is not None and fit_ratio > job.max_drift:
        refusal = f"fit_ratio is {fit_ratio:.4g}, above --max-drift {job.max_drift:g}, so nothing was published."
        raise DriftError(" ".join([refusal, *warnings]))


def with_nothing_labelled(summary: dict[str, Any], warnings: Sequence[str] = ()) -> dict[str, Any]:
    """An update's summary, as of a later run that found no new rows."""
    return summary | {
        "files_labelled": 0,
        "files_kept": summary["files_labelled"] + summary["files_kept"],
        "reads": 0.0,
        "fit_ratio": None,
        "share_changes": [],
        "columns_moved": [],
        "notes": [],
        "warnings": list(warnings),
    }
