"""The kernels are right on every kind of processor that this one can stand in for, and agree to the bit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from dkmeans.kernels import target

AVX2 = "+avx,+avx2,+fma,+f16c,+bmi,+bmi2,+popcnt"
TARGETS = {
    "generic": ("generic", ""),
    "avx2": ("haswell", AVX2),
    "avx-vnni": ("haswell", f"{AVX2},+avxvnni"),
    "avx512": ("skylake-avx512", f"{AVX2},+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx512cd"),
}
FIT_THEN_TEST = """
import sys, pytest
from tests.kernels.test_targets import fingerprint
print(fingerprint(), flush=True)
files = ["tests/kernels/test_assign.py", "tests/kernels/test_transposing.py"]
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", "-p", "no:xdist", *files]))
"""


def fingerprint():
    import hashlib

    import numpy as np

    from dkmeans import KMeans
    from dkmeans.blocks.dense import as_block
    from dkmeans.fit.starts.search import search
    from dkmeans.model import Space

    rows = np.random.default_rng(0).integers(1000, size=(1500, 70)).astype("f4") / 7
    found = search(as_block(rows), Space.plain(70), 180, 1e8, np.random.default_rng(0))
    grown = [KMeans(180, random_state=0).fit(part).cluster_centers_.tobytes() for part in (rows, rows[:, :5])]
    return hashlib.sha256(b"".join([found.centres.tobytes(), *grown])).hexdigest()


@pytest.mark.parametrize("name", TARGETS)
def test_compiled_for_another_processor(name):
    cpu, features = TARGETS[name]
    if not {feature[1:] for feature in features.split(",") if feature} <= target.FEATURES:
        pytest.skip(f"this processor cannot run {name} code")
    environment = {**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-c", FIT_THEN_TEST], cwd=root, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.split()[0] == fingerprint()
