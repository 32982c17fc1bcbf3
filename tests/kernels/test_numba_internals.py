"""What the kernels use of Numba's private interface still does what they need, and the kernels' cache is found."""

import ctypes
import os
import resource
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite import binding

import dkmeans
from dkmeans.kernels import jit, numba_internals


def first(values):
    return values[0]


def test_the_options_leave_out_allocation_and_entry_points():
    with pytest.raises(Exception, match="NRT"):
        numba.njit(lambda: np.zeros(3).sum(), **numba_internals.NO_RUNTIME)()
    options = {**numba_internals.NO_C_ENTRY, **numba_internals.NO_PYTHON_ENTRY}
    compiled = numba.njit("float64(float64[::1])", **options)(first)
    code = compiled.inspect_llvm(compiled.signatures[0])
    assert "cpython" not in code and "@cfunc" not in code


def test_a_helper_is_inlined_and_has_no_machine_code_of_its_own():
    helper = jit.helper(first)
    caller = numba.njit(lambda values: helper(values), pipeline_class=numba_internals.KernelCompiler)
    assert [caller(np.full(1, 7, kind)) for kind in ("i2", "f8")] == [7, 7]
    for compiled in helper.overloads.values():
        assert not compiled.library.get_pointer_to_function(compiled.fndesc.mangled_name)
    defined = caller.overloads[caller.signatures[0]].library.get_defined_functions()
    assert helper.overloads and not any("first" in function.name for function in defined)


def test_each_signature_and_closure_is_cached_apart(tmp_path):
    def run(factor, kind):
        compiled = numba_internals.cached_in(tmp_path, numba.njit(lambda values: values[0] * factor))
        return compiled(np.full(1, 7, kind)), sum(compiled.stats.cache_hits.values())

    for hits in 0, 1:
        assert [run(2, "i8"), run(3, "i8"), run(3, "f8")] == [(14, hits), (21, hits), (21, hits)]


def as_kernel(folder):
    compiled = numba_internals.cached_in(folder, numba.njit(first))
    assert compiled(np.full(1, 7.0)) == 7
    return sum(compiled.stats.cache_hits.values())


def as_routine(folder):
    uncompiled = numba_internals.uncompiled_cfunc(first, "float64(CPointer(float64))", {})
    compiled = numba_internals.cached_in(folder, uncompiled)
    compiled.compile()
    assert compiled.ctypes(ctypes.pointer(ctypes.c_double(7))) == 7
    return compiled.cache_hits


@pytest.mark.parametrize("count_hits", [as_kernel, as_routine])
@pytest.mark.parametrize("length", [0, 40])
def test_a_damaged_cache_is_compiled_anew_and_mended(tmp_path, count_hits, length):
    count_hits(tmp_path)
    [file] = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:length])
    assert [count_hits(tmp_path), count_hits(tmp_path)] == [0, 1]


@pytest.mark.parametrize("count_hits", [as_kernel, as_routine])
def test_a_cache_with_no_room_costs_only_the_compilation(tmp_path, count_hits):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        hits = [count_hits(tmp_path), count_hits(tmp_path)]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert hits == [0, 0] and not any(tmp_path.iterdir())
    assert [count_hits(tmp_path), count_hits(tmp_path)] == [0, 1]


@pytest.mark.parametrize("count_hits", [as_kernel, as_routine])
def test_a_cache_that_another_user_filled_is_read_where_it_cannot_be_written(count_hits):
    user = os.geteuid()
    with tempfile.TemporaryDirectory() as folder:  # Only its owner may enter pytest's own.
        count_hits(Path(folder))
        Path(folder).chmod(0o555)
        os.seteuid(user or 65534)  # Root ignores permissions.
        try:
            assert count_hits(Path(folder)) == 1
        finally:
            os.seteuid(user)


def test_the_listener_hears_only_its_own_package():
    heard = []
    numba_internals.CompileListener("own", lambda: heard.append("before"), lambda: heard.append("after"))
    for module in "own.module", "owner.module":
        function = lambda: 1  # noqa: E731
        function.__module__ = module
        numba.njit(function)()
    assert heard == ["before", "after"]


def test_the_processor_is_the_one_that_numba_compiles_for():
    compiled_for = numba.njit(first).targetctx.codegen().magic_tuple()
    assert compiled_for[1:] == (numba_internals.CPU_NAME or binding.get_host_cpu_name(), numba_internals.CPU_FEATURES)


def test_the_cache_is_found_after_a_fit():
    dkmeans.KMeans(2, random_state=0).fit(np.arange(20.0).reshape(10, 2))
    assert jit.is_compiled()
