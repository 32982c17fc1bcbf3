"""`dkmeans compile` leaves nothing for a later run to compile."""

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

import dkmeans.kernels
from dkmeans.kernels.numba_internals import _FileCache


def all_kernels():
    modules = (import_module(each.name) for each in walk_packages(dkmeans.kernels.__path__, "dkmeans.kernels."))
    values = (value for module in modules for value in vars(module).values())
    return {value for value in values if isinstance(getattr(value, "_cache", None), _FileCache)}


def test_it_calls_every_kernel():
    script = f"""
from dkmeans.cli.commands import dkmeans
from {__name__} import all_kernels

dkmeans.main(["compile", "--quiet"], standalone_mode=False)
print(*(f"{{kernel.__module__}}.{{kernel.__name__}}" for kernel in all_kernels() if not kernel.overloads))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert all_kernels() and not done.stdout.split(), "Add a job that calls these to dkmeans/jobs/compiling.py."


def test_it_refuses_a_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "file")}
    done = subprocess.run([sys.executable, "-m", "dkmeans", "compile"], env=environment, capture_output=True, text=True)
    assert done.returncode == 5 and "set NUMBA_CACHE_DIR" in done.stderr
