"""What the processor that Numba compiles for can do."""

from llvmlite import binding
from numba.core import codegen, config

_SPECIFIED = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()
FEATURES = frozenset(name[1:] for name in _SPECIFIED.split(",") if name.startswith("+"))
NAME = f"{binding.get_process_triple()} {config.CPU_NAME or binding.get_host_cpu_name()} {sorted(FEATURES)}"

AVX512 = {"avx512f", "avx512bw", "avx512vl"} <= FEATURES
AVX2 = {"avx2", "fma"} <= FEATURES
VNNI = ("avx512vnni" if AVX512 else "avxvnni") in FEATURES
X86 = binding.get_process_triple().startswith("x86")

REGISTER = 16 if AVX512 else 8 if AVX2 else 4
"""32-bit lanes in a vector register."""
SPAN = REGISTER * (2 if X86 and not AVX512 else 4)
"""Rows scored at once: with four centres, their accumulators take half of the registers."""
