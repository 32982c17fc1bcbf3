"""Every use of Numba that its public interface does not cover. A test fails if a release changes one of them."""

import hashlib
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import codegen, compiler, config, event, serialize, sigutils
from numba.core.caching import NullCache
from numba.core.ccallback import CFunc
from numba.core.registry import cpu_target
from numba.core.typed_passes import NopythonRewrites

NO_RUNTIME = {"_nrt": False}
"""Compile with no allocation, and so no reference counts on arrays, which slow fits of narrow rows by over a tenth."""
NO_C_ENTRY, NO_PYTHON_ENTRY = {"no_cfunc_wrapper": True}, {"no_cpython_wrapper": True}
"""Options that spare compiling an entry point which nobody would call."""
CPU_NAME: str | None = config.CPU_NAME
CPU_FEATURES: str = config.CPU_FEATURES if config.CPU_FEATURES is not None else codegen.get_host_cpu_features()


class _Library(codegen.JITCodeLibrary):  # type: ignore[misc]
    """A function's LLVM code, optimised once. Numba's two earlier rounds serve to prune reference counts."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _InlinedLibrary(_Library):
    """Code that is optimised, and turned into machine code, only as a part of its callers."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Compiler(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's own, less its search for array expressions, which code that cannot allocate does not have."""

    def define_pipelines(self) -> list[Any]:
        pipeline = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [each for each in pipeline.passes if each[0] is not NopythonRewrites]
        pipeline.finalize()
        return [pipeline]


class KernelCompiler(_Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    # CPython keeps frames in chunks of 16 kB, and maps and unmaps one whenever a call crosses a chunk's end. In the
    # compiler's deep recursion that takes up to a quarter of its time. This frame gets a chunk with 512 kB to spare.
    compile_extra.__code__ = compile_extra.__code__.replace(co_stacksize=2**16)


class HelperCompiler(_Compiler):
    """For a function that is always inlined, of which Numba would also make machine code that nobody runs."""

    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _InlinedLibrary(context.codegen(), function.__qualname__)
        compiled = super().compile_extra(function)
        entry_point: Any = {}.update  # Callers find the code by this, which must be a distinct built-in function.
        context.insert_user_function(entry_point, compiled.fndesc, [compiled.library])
        return compiled._replace(entry_point=entry_point)


class _FileCache(NullCache):  # type: ignore[misc]
    """One file for each compiled form of a function. A damaged file or a full disk costs only a compilation.

    Numba's own cache will not read a folder that it cannot write, and has an index that two writers can mix up.
    """

    def __init__(self, folder: Path, function: Any) -> None:
        self._folder, self._function = folder, function

    def _path(self, signature: Any) -> Path:
        function = self._function
        closure = serialize.dumps([cell.cell_contents for cell in function.__closure__ or ()])
        identity = function.__module__, function.__qualname__, function.__code__.co_firstlineno, closure, signature
        digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
        return self._folder / f"{function.__module__.rpartition('.')[2]}-{function.__name__}-{digest}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(Exception):  # Unpickling damaged bytes can raise anything.
            return compiler.CompileResult._rebuild(context, *pickle.loads(self._path(signature).read_bytes()))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        assert not compiled.library.has_dynamic_globals, "Code that holds this process's addresses cannot be kept."
        draft = self._folder / f"{uuid.uuid4().hex}.tmp"
        with suppress(OSError):
            try:
                self._folder.mkdir(parents=True, exist_ok=True)
                draft.write_bytes(serialize.dumps(compiled._reduce()))
                draft.replace(self._path(signature))
            finally:
                draft.unlink(missing_ok=True)


def cached_in(folder: Path, function: Any) -> Any:
    """Have a function that Numba has yet to compile kept in `folder`, which must be of its source and target alone."""
    function._cache = _FileCache(folder, function.__wrapped__)
    return function


def uncompiled_cfunc(function: Callable[..., Any], signature: Any, options: dict[str, Any]) -> Any:
    """As `numba.cfunc`, which compiles before a cache can be chosen."""
    return CFunc(function, sigutils.normalize_signature(signature), {}, options, pipeline_class=KernelCompiler)


class CompileListener(event.Listener):  # type: ignore[misc]
    """Calls `before` and `after` around each compilation of a function of `package`, on one thread at a time."""

    def __init__(self, package: str, before: Callable[[], None], after: Callable[[], None]) -> None:
        self._prefix, self._before, self._after = f"{package}.", before, after
        event.register("numba:compile", self)

    def on_start(self, compiling: Any) -> None:
        if str(compiling.data["dispatcher"].py_func.__module__).startswith(self._prefix):
            self._before()

    def on_end(self, compiling: Any) -> None:
        if str(compiling.data["dispatcher"].py_func.__module__).startswith(self._prefix):
            self._after()


def load_compiler() -> None:
    """Make the imports and the tables that Numba otherwise makes at a process's first call of a kernel."""
    cpu_target.target_context.refresh()


def sole_entry_point(dispatcher: Any) -> Any:
    """What runs a function with no check of its arguments' types; None unless it is compiled for just one set."""
    compiled = list(dict.values(dispatcher.overloads))  # An OrderedDict's own `values` hashes each signature.
    return compiled[0].entry_point if len(compiled) == 1 else None
