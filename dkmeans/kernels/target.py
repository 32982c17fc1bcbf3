"""What the processor that Numba compiles for can do."""

from llvmlite import binding

from dkmeans.kernels.numba_internals import CPU_FEATURES, CPU_NAME

_SUM_OF_BYTES = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @probe(<16 x i8> %bytes) {
  %wide = sext <16 x i8> %bytes to <16 x i32>
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %wide)
  ret i32 %sum
}"""
"""A function that LLVM compiles to a dot product on any Arm processor that has one."""

TRIPLE, CPU = binding.get_process_triple(), CPU_NAME or binding.get_host_cpu_name()


def _assembly(code: str) -> str:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(CPU, CPU_FEATURES)
    return str(machine.emit_assembly(binding.parse_assembly(code)))


FEATURES = frozenset(name[1:] for name in CPU_FEATURES.split(",") if name.startswith("+"))
NAME = f"{TRIPLE} {CPU} {sorted(FEATURES)}"

AVX512 = {"avx512f", "avx512bw", "avx512vl"} <= FEATURES
AVX2 = {"avx2", "fma"} <= FEATURES
VNNI = ("avx512vnni" if AVX512 else "avxvnni") in FEATURES
X86 = TRIPLE.startswith("x86")
ARM = TRIPLE.startswith(("aarch64", "arm64"))
ARM_DOTS = ARM and "sdot" in _assembly(_SUM_OF_BYTES)
"""The features that a system lists leave these instructions out. LLVM knows them from the processor's name."""
BYTE_DOTS = VNNI or ARM_DOTS
"""Whether one instruction multiplies bytes and adds their products."""
BYTE_PRODUCTS = BYTE_DOTS or AVX2
"""Whether that is quicker in bytes than in float32, by however many instructions."""

REGISTER = 16 if AVX512 else 8 if AVX2 else 4
"""32-bit lanes in a vector register."""
SPAN = REGISTER * (2 if X86 and not AVX512 else 4)
"""Rows scored at once: with four centres, their accumulators take half of the registers."""
