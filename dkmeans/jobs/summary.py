"""What summary.json says of a result, and the command that would repeat it."""

import shlex
from collections.abc import Sequence
from typing import Any

from dkmeans import __version__, storage
from dkmeans.fit.measure import Measured
from dkmeans.fit.missing import MissingCounts
from dkmeans.model import Model
from dkmeans.options.declaration import spell
from dkmeans.options.job import Job
from dkmeans.readers.source import Source
from dkmeans.scoring.agreement import Contingency, agreement
from dkmeans.scoring.sweep import SweepResult

_PER_CLUSTER, _PER_DRIFT = 400, 2000
"""Bytes of a cluster's number, size and change of share, and of its entry in `drift`, as values and as JSON."""


def summary_bytes(source: Source, k: int, has_drift: bool) -> int:
    """What writing the summary takes, less the room of one copy of the centres, which the passes have left by then."""
    return k * max(0, _PER_CLUSTER + _PER_DRIFT * has_drift - 8 * source.features)


def summarise(
    job: Job, source: Source, model: Model, measured: Measured, reads: float, warnings: Sequence[str]
) -> dict[str, Any]:
    return {
        "command": job.command,
        "input": source.name,
        "k": len(model.centers),
        "rows": source.rows,
        "rows_skipped": source.rows - int(measured.sizes.sum()),
        "features": source.features,
        "feature_names": source.feature_names and list(source.feature_names),
        "inertia": float(measured.inertia),
        "n_iter": int(model.n_iter),
        "converged": bool(model.converged),
        "cluster_ids": model.cluster_ids.tolist(),
        "cluster_sizes": measured.sizes.tolist(),
        **(agreement(measured.find(Contingency)) if source.truth is not None else {}),
        "reads": round(float(reads), 3),
        "seed": model.options.get("seed"),
        "notes": list(source.notes),
        "warnings": list(dict.fromkeys([*source.warnings, *warnings, *measured.find(MissingCounts).warnings(source)])),
        "dkmeans_version": __version__,
    }


def summarise_sweep(sweep: SweepResult) -> dict[str, Any]:
    return {name: getattr(sweep, name) for name in ("best_k", "elbow_k", "structure", "runners_up", "verdict", "table")}


def command_line(job: Job) -> str:
    """For a POSIX shell, with no credentials."""
    subject = [job.model, job.input] if job.model else [job.input, "-k", _ks(job.k)]
    words = ["dkmeans", job.command, *subject, "-o", job.output, *(["--update"] if job.update else [])]
    given = {"seed": "" if job.model else job.seed, **job.given("model"), **job.given("reading")}
    given["previous"] = job.previous
    for name, value in given.items():
        if isinstance(value, bool):
            words.append(spell(name if value else f"no_{name}"))
        elif name != "k" and value != "":
            words += [spell(name), ",".join(value) if isinstance(value, tuple) else str(value)]
    return shlex.join(map(storage.display, words))


def _ks(ks: Any) -> str:
    if ks == "auto":
        return "auto"
    if len(ks) > 2 and ks == tuple(range(ks[0], ks[-1] + 1, step := ks[1] - ks[0])):
        return f"{ks[0]}:{ks[-1]}" + (f":{step}" if step > 1 else "")
    return ",".join(map(str, ks))
