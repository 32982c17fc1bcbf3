"""Runs dkmeans in a fresh process, and holds its peak resident memory against a cap.

Each run has a new working folder, so name inputs by absolute paths and outputs by relative ones.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from dkmeans.kernels.jit import cache_folder

MB = 10**6
_PROJECT = Path(__file__).parents[1]

# Linux starts a child's peak at its parent's size, so a small process stands between the tests and the command.
_LAUNCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[2:])
with open(sys.argv[1], "w") as answer:
    print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=answer)
"""


class Run(NamedTuple):
    code: int
    out: str
    err: str
    peak: int
    """Resident bytes of the largest process."""
    folder: Path
    """Its working folder."""


def run_command(tmp_path, *words):
    """`dkmeans WORDS...`"""
    return _run_compiled(tmp_path, ["-m", "dkmeans", *words])


def run_python(tmp_path, source):
    return _run_compiled(tmp_path, ["-c", source])


def assert_within_cap(tmp_path, megabytes, *words, may_refuse=True):
    """The command succeeds within `--memory`, or is refused within it and names a size that it then succeeds within.

    Returns the run that succeeded.
    """
    run = run_command(tmp_path, *words, "--memory", f"{megabytes}MB")
    assert run.peak <= megabytes * MB, f"{run.peak / MB:.0f} MB under a cap of {megabytes} MB\n{run.err}"
    if run.code and may_refuse and (advice := re.search(r"([\d,]+) ?MB would do", run.err)):
        return assert_within_cap(tmp_path, int(advice[1].replace(",", "")), *words, may_refuse=False)
    assert run.code == 0, run.err
    return run


def _run_compiled(tmp_path, arguments):
    """A run that had to compile kernels is made again, so that the peak does not depend on the order of the tests."""
    before = _cached_kernels()
    run = _run(tmp_path, arguments)
    return run if _cached_kernels() == before else _run(tmp_path, arguments)


def _cached_kernels():
    return set(cache_folder().rglob("*.nbc"))


def _run(tmp_path, arguments):
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=tmp_path))
    answer = folder.with_suffix(".peak")
    command = [sys.executable, "-S", "-c", _LAUNCHER, answer, sys.executable, *arguments]
    environment = os.environ | {"PYTHONPATH": str(_PROJECT)}
    done = subprocess.run(list(map(str, command)), cwd=folder, env=environment, capture_output=True, text=True)
    code, peak = map(int, answer.read_text().split())
    return Run(code, done.stdout, done.stderr, peak * (1 if sys.platform == "darwin" else 1024), folder)
