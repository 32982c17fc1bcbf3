"""What can go wrong, by who can mend it. The command line gives each its own exit code."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np


class OptionError(ValueError):
    """An option or a config file is wrong."""


class DataError(ValueError):
    """The input cannot be clustered as it is."""


class NoRowsError(DataError):
    """The input is well formed, but empty."""


class DriftError(Exception):
    """New rows fit the model worse than the job allows."""


class ResultError(FileExistsError):
    """The place for a result is in use, or holds something else."""


class RetryableError(OSError):
    """Storage or the cluster failed; the same job may succeed later."""


class ClusteringWarning(UserWarning):
    """The result stands, but its user should know something about it."""


class EmptyClusters(str):
    """The warning that some clusters have no rows, for which scikit-learn has a category of its own."""


def check_numeric(dtype: "np.dtype[Any]", name: str) -> None:
    if dtype.kind == "c":
        raise DataError(f"Complex data not supported: give the real and imaginary parts of {name} as features.")
    if dtype.kind not in "biuf":
        raise DataError(f"{name} must hold numbers, but its type is {dtype}.")
