"""What the kernels use of Numba's private interface still does what they need, and the kernels' cache is found."""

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


def test_only_functions_decorated_meanwhile_are_cached_in_the_folder(tmp_path):
    before = numba.config.CACHE_DIR
    with numba_internals.caching_in(tmp_path):
        compiled = numba.njit(first, cache=True)
    assert before == numba.config.CACHE_DIR
    assert compiled(np.ones(1)) == 1
    assert any(tmp_path.rglob("*.nbc"))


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
