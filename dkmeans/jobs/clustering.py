"""What a fit, a sweep and a prediction compute, and the parts of the result that they write."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dkmeans.engine.context import Context, Progress
from dkmeans.errors import OptionError
from dkmeans.fit import renumbering
from dkmeans.fit.driver import Solution, build_model, solve
from dkmeans.fit.labelling import measure_model
from dkmeans.fit.measure import Probe, measure
from dkmeans.fit.problem import Problem
from dkmeans.fit.runner import Run, needs_of
from dkmeans.jobs.inputs import Inputs
from dkmeans.jobs.job import Job
from dkmeans.jobs.labelling import LabelProbe
from dkmeans.jobs.summary import command_line, summarise, summarise_sweep
from dkmeans.model import Model
from dkmeans.readers.source import Source
from dkmeans.results.labels import LabelWriter, label_map
from dkmeans.results.models import save_model
from dkmeans.results.publication import MODEL, REPORT
from dkmeans.scoring.agreement import ContingencyProbe
from dkmeans.storage.folders import Folder

if TYPE_CHECKING:
    from dkmeans.scoring.sweep import SweepResult


@dataclass
class Clustering:
    job: Job
    inputs: Inputs
    source: Source
    context: Context

    def plan(self) -> dict[str, Any]:
        if model := self.inputs.model:
            needs = needs_of(self.source, [len(model.centers)])._replace(passes_once=True)
        with Run(self.source, self.context, needs) if model else self._dataset() as run:
            plan = run.plan
        return {
            "command": self.job.command,
            "input": self.source.name,
            "rows": self.source.rows,
            "features": self.source.features,
            "blocks": plan.blocks,
            "block_rows": plan.block_rows,
            "threads": plan.threads,
            "workers": plan.workers if self.job.workers or self.job.scheduler else None,
            "memory": plan.memory,
            "cached": "nothing" if model else plan.keeps,
        }

    def write(self, folder: Folder, on_accepted: Callable[[], None]) -> dict[str, Any]:
        """Write the result's parts, and give its summary. `on_accepted` is called once the options have passed."""
        if model := self.inputs.model:
            on_accepted()
            return self._predict(folder, model)
        previous = self.inputs.previous(self.source)
        with self._dataset() as data:
            if previous and data.plan.memory:
                renumbering.check_room(previous, max(self._ks()), data.plan.memory)
            on_accepted()
            return self._fit(folder, data, previous)

    def _ks(self) -> Sequence[int]:
        if self.job.k == "auto":
            from dkmeans.scoring.sweep import first_auto_ks

            return first_auto_ks(self.source.rows)
        return self.job.k or ()

    def _dataset(self) -> Problem:
        settings, wants_sample = self.inputs.settings(self.source), self.job.report or self.job.sweeps
        return Problem(self.source, settings, self.context, self._ks(), wants_sample)

    def _solve(self, data: Problem) -> tuple[Solution, SweepResult | None]:
        if not self.job.sweeps:
            [solution] = solve(data, self._ks()).values()
            if not solution.converged:
                data.warnings.append(f"The fit had not converged after {solution.n_iter} iterations; raise --max-iter.")
            return solution, None
        from dkmeans.scoring.sweep import auto_sweep, run_sweep

        sweep = auto_sweep(data) if self.job.k == "auto" else run_sweep(data, self._ks())
        best = sweep.models[sweep.best_k]
        return Solution(best.centers, best.n_iter, best.converged, best.shifts, best.trail, best.tolerance), sweep

    def _fit(self, folder: Folder, data: Problem, previous: renumbering.Previous | None) -> dict[str, Any]:
        solution, sweep = self._solve(data)
        numbering = renumbering.renumber(solution.centers, previous, data.space)
        trail = solution.trail[:, numbering.order] if len(solution.trail) else solution.trail
        solution = replace(solution, centers=solution.centers[numbering.order], trail=trail)

        for_report: Sequence[Probe] = ()
        if self.job.report:
            from dkmeans.report.page import render, report_probes

            for_report = report_probes(data)
        writer = self._writer(folder, data.edges)
        probes = [LabelProbe(writer, numbering.ids), *for_report, *self._truth_probes()]
        [measured] = measure(data, [solution.centers], probes, name="label")
        model = numbering.stamp(build_model(data, solution, measured))
        if sweep:
            model = replace(model, others={k: m.centers for k, m in sweep.models.items() if k != sweep.best_k})
        self._finish(folder, writer, model)

        summary = summarise(self.job, self.source, model, measured, data.reads, data.warnings)
        summary |= {"next_cluster_id": numbering.next_id, **(summarise_sweep(sweep) if sweep else {})}
        if previous:
            summary["drift"] = renumbering.drift(model, previous)
        if self.job.report:
            self.context.observe(Progress("report"))
            picture = label_map(self.source, folder.location)
            folder.write(REPORT, render(data, model, measured, summary, sweep, command_line(self.job), picture))
            summary["reads"] = round(float(data.reads), 3)
        return summary

    def _predict(self, folder: Folder, model: Model) -> dict[str, Any]:
        writers: list[LabelWriter] = []

        def make_probes(edges: Sequence[int]) -> list[Probe]:
            writers.append(self._writer(folder, edges))
            return [LabelProbe(writers[0], model.cluster_ids), *self._truth_probes()]

        measured, reads = measure_model(self.source, _with_missing(model, self.job.missing), self.context, make_probes)
        self._finish(folder, writers[0], model)
        return summarise(self.job, self.source, model, measured, reads, ())

    def _writer(self, folder: Folder, edges: Sequence[int]) -> LabelWriter:
        if not folder.children() and self.context.journal.recall("label"):
            self.context.journal.record("label", {})  # Somebody has deleted the labels that it counts as written.
        return LabelWriter(self.source, folder.location, edges)

    def _truth_probes(self) -> list[Probe]:
        return [] if self.source.truth is None else [ContingencyProbe(self.source.truth_names is not None)]

    def _finish(self, folder: Folder, writer: LabelWriter, model: Model) -> None:
        self.context.observe(Progress("write"))
        writer.close()
        (folder / MODEL).destroy()  # A killed run may have left half of one.
        save_model(model, (folder / MODEL).location)


def _with_missing(model: Model, missing: str) -> Model:
    """The model, with another rule for missing values than it was fitted with; "auto" leaves its own."""
    if missing in ("auto", model.options.get("missing")):
        return model
    if missing == "mean":
        raise OptionError("This model holds no column means; fit it with --missing mean, or give --missing skip.")
    space = replace(model.space, fill=np.full_like(model.space.fill, np.nan))
    return replace(model, space=space, options={**model.options, "missing": missing})
