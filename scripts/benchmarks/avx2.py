"""The nine workloads with every program held to AVX2."""

import platform

from benchmarks.harness.race import race
from benchmarks.harness.workloads import SPEED

AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "FAISS_SIMD_LEVEL": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def run(bench):
    if platform.machine() == "x86_64":
        race(bench, "avx2", "Thirty iterations on AVX2 alone", SPEED, env=AVX2_ONLY)
    else:
        print("\nSkipped: this is not an x86-64 processor.")
