"""What the processor that Numba compiles for can do."""

from llvmlite import binding

from dkmeans.kernels.numba_internals import CPU_FEATURES, CPU_NAME

FEATURES = frozenset(name[1:] for name in CPU_FEATURES.split(",") if name.startswith("+"))
NAME = f"{binding.get_process_triple()} {CPU_NAME or binding.get_host_cpu_name()} {sorted(FEATURES)}"

AVX512 = {"avx512f", "avx512bw", "avx512vl"} <= FEATURES
AVX2 = {"avx2", "fma"} <= FEATURES
VNNI = ("avx512vnni" if AVX512 else "avxvnni") in FEATURES
X86 = binding.get_process_triple().startswith("x86")

REGISTER = 16 if AVX512 else 8 if AVX2 else 4
"""32-bit lanes in a vector register."""
SPAN = REGISTER * (2 if X86 and not AVX512 else 4)
"""Rows scored at once: with four centres, their accumulators take half of the registers."""
