"""One run of the benchmarks: its options, a fresh process for each program, and the peers' saved results."""

import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.harness.table import Result

SCRIPTS = Path(__file__).resolve().parents[2]
BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")


class Bench:
    """`ours`, `peer` and `prepare` each call a module-level function in a new process.

    A function given to the first two returns a dict of JSON values, with its time under "seconds".
    """

    def __init__(self, *, only, data, cache, limit, save, reuse, peers_only):
        self.data = data
        self.cache = cache.resolve()
        self.peers_only = peers_only
        self.failures = 0
        self._only = only or ["*"]
        self._limit = limit
        self._save = save
        self._earlier = json.loads(reuse.read_text()) if reuse else {}
        self.cache.mkdir(parents=True, exist_ok=True)

    def wants(self, name):
        """Whether `--only` lets the row of this name run."""
        return any(fnmatch(name, pattern) for pattern in self._only)

    @contextmanager
    def scratch(self):
        """A folder on the cache's disk, removed afterwards."""
        with tempfile.TemporaryDirectory(dir=self.cache, prefix="scratch-") as folder:
            yield Path(folder)

    def prepare(self, function, *arguments):
        """Untimed work that the suite cannot do without. Gives the function's value."""
        return self._call(function, arguments, {}, 0)

    def ours(self, function, *arguments, env=None, limit=None):
        return Result() if self.peers_only else self._measure(function, arguments, env, limit)

    def peer(self, key, function, *arguments, env=None, limit=None):
        """`key` names the result in a saved file, so it must tell apart everything that changes it."""
        if key in self._earlier:
            return Result(self._earlier[key], reused=True)
        result = self._measure(function, arguments, env, limit)
        if self._save and "failed" not in result:
            saved = json.loads(self._save.read_text()) if self._save.exists() else {}
            self._save.write_text(json.dumps(saved | {key: result}, indent=1))
        return result

    def _measure(self, function, arguments, env, limit):
        limit = limit or self._limit
        try:
            return Result(self._call(function, arguments, env or {}, limit))
        except subprocess.CalledProcessError as error:
            if error.returncode == -signal.SIGALRM:
                return Result(seconds=limit, stopped=True)
            self.failures += 1
            return Result(failed=True)

    def _call(self, function, arguments, env, limit):
        inherited = {name: value for name, value in os.environ.items() if name not in BLAS_OVERRIDES}
        search_path = os.pathsep.join(filter(None, [str(SCRIPTS), inherited.get("PYTHONPATH")]))
        command = [sys.executable, "-c", "from benchmarks.harness.child import serve; serve()"]
        with self.scratch() as folder:
            answer = folder / "answer"
            child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=sys.stderr,
                env=inherited | {"PYTHONPATH": search_path} | env,
                process_group=0,
            )
            try:
                child.communicate(pickle.dumps((limit, answer, function, arguments)))
            finally:
                # Workers that outlived a stopped program would slow the next one.
                with suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
            if child.returncode:
                raise subprocess.CalledProcessError(child.returncode, function.__name__)
            return pickle.loads(answer.read_bytes())
