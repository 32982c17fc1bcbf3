"""Imported by the fork server alone: what each worker would otherwise load for itself."""

import atexit
import gc
import os
from importlib import import_module

gc.disable()  # Nothing that an import makes is garbage.
for name in "distributed", "pandas", "dkmeans.jobs.clustering":  # Dask's workers import pandas to report its version.
    import_module(name)
import_module("dkmeans.kernels.numba_internals").load_compiler()
gc.freeze()  # A collection would write to each object, and so copy the pages that the workers share.
gc.enable()
# The server holds the job's standard output open, and has nothing to save as it ends.
atexit.register(os._exit, 0)
