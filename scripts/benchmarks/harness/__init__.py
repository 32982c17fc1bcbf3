"""What the suites share."""

from benchmarks.harness.child import DKMEANS, best_time, run_command
from benchmarks.harness.session import Bench
from benchmarks.harness.table import Result, Table, change, geometric_mean, megabytes, ratio, seconds, show, times

__all__ = [
    "DKMEANS",
    "Bench",
    "Result",
    "Table",
    "best_time",
    "change",
    "geometric_mean",
    "megabytes",
    "ratio",
    "run_command",
    "seconds",
    "show",
    "times",
]
