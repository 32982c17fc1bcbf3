"""What a fit, a sweep and a prediction compute, and the parts of the result that they write."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dkmeans.engine.context import Context, Progress
from dkmeans.errors import OptionError
from dkmeans.fit import renumbering
from dkmeans.fit.checks import check_shape
from dkmeans.fit.driver import fit
from dkmeans.fit.idle_features import without_idle_features
from dkmeans.fit.labelling import Collector, LabelCollector, Labeller
from dkmeans.fit.measure import Measured, measure
from dkmeans.fit.missing import MissingCollector
from dkmeans.fit.planning.needs import needs_of
from dkmeans.fit.problem import Problem
from dkmeans.fit.runner import Runner
from dkmeans.jobs.file_totals import FileCollector, FileTotals
from dkmeans.jobs.inputs import Inputs
from dkmeans.jobs.outcome import check_drift
from dkmeans.jobs.summary import command_line, summarise, summarise_sweep, summary_bytes
from dkmeans.model import Model
from dkmeans.options.job import Job
from dkmeans.readers.source import Source
from dkmeans.reports.colours import colour
from dkmeans.reports.segments.exemplars import EXEMPLAR_BYTES, ExemplarCollector
from dkmeans.results.grids.writing import grid_files_bytes, write_grid_files
from dkmeans.results.labels import LabelWriter, label_map, nearest_bytes
from dkmeans.results.models import save_model
from dkmeans.scoring.agreement import ContingencyCollector
from dkmeans.scoring.drift import Drift, DriftCollector, compare
from dkmeans.scoring.memory import agreement_bytes, silhouette_bytes
from dkmeans.scoring.sweep import first_auto_ks, run_sweep
from dkmeans.storage.folders import Folder
from dkmeans.storage.result_names import CLUSTERS, MODEL, REPORT
from dkmeans.threads import default_threads

if TYPE_CHECKING:
    from dkmeans.jobs.updating import Update

_XARRAY = 60 * 10**6
"""Bytes that xarray and pandas, which write a grid's coordinates, take beyond the budget's allowance for libraries."""


@dataclass
class Clustering:
    job: Job
    inputs: Inputs
    source: Source
    context: Context
    update: "Update | None" = None

    def plan(self) -> dict[str, Any]:
        model = self.inputs.model
        with self._runner(model) if model else self._problem() as runner:
            plan = runner.plan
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
        self._leave_out_idle_features()
        previous = self.inputs.previous(self.source)
        with self._problem() as problem:
            on_accepted()
            return self._fit(folder, problem, previous)

    def _leave_out_idle_features(self) -> None:
        noted = len(self.source.notes)
        self.source = without_idle_features(self.source, self.job.missing, self.context)
        for note in self.source.notes[noted:]:
            self.inputs.note(note)

    def _ks(self) -> Sequence[int]:
        if self.job.k == "auto":
            return first_auto_ks(self.source.rows)
        return self.job.k or ()

    def _problem(self) -> Problem:
        settings, wants_sample = self.inputs.settings(self.source), self.job.report or self.job.sweeps
        return Problem(self.source, settings, self._context_for(self._ks()), self._ks(), wants_sample)

    def _runner(self, model: Model) -> Runner:
        ks = [len(model.centers)]
        return Runner(self.source, self._context_for(ks), needs_of(self.source, ks))

    def _context_for(self, ks: Sequence[int]) -> Context:
        """With the memory set aside that the result takes beside the passes."""
        check_shape(self.source)
        if self.context.memory is None:
            return self.context
        needed = agreement_bytes(self.source, max(ks)) + EXEMPLAR_BYTES * max(ks)
        needed += summary_bytes(self.source, max(ks), bool(self.job.previous))
        if count := self.job.nearest:
            threads = self.job.threads * (self.job.workers or 1) if self.job.threads else default_threads()
            needed += nearest_bytes(count) * max(threads, self.job.workers or 1)
        if self.job.report and not self.job.sweeps and not self.inputs.model:
            from dkmeans.reports.subject import report_bytes

            needed += report_bytes(self.source, max(ks))
        needed += grid_files_bytes(self.source, max(ks))
        # These two are taken before the last pass, so the caches cannot borrow them.
        libraries = _XARRAY if self.source.grid and "xarray" not in sys.modules else 0
        scores = silhouette_bytes(self.source, ks) if self.job.sweeps else 0
        return replace(self.context, set_aside=needed + libraries + scores, set_aside_for_result=needed)

    def _fit(self, folder: Folder, problem: Problem, previous: renumbering.Previous | None) -> dict[str, Any]:
        sweep = None
        if self.job.sweeps:
            sweep = run_sweep(problem, is_auto=self.job.k == "auto")
        writer, collectors = self._collectors(folder, problem)
        collectors.append(ExemplarCollector())
        if self.job.report:
            from dkmeans.reports.maps.timeline import timeline
            from dkmeans.reports.page import render
            from dkmeans.reports.subject import collector_for

            collectors.append(collector_for(problem, sweep.best_k if sweep else problem.ks[0]))
        model, measured, next_id = fit(problem, collectors, previous, sweep.solution if sweep else None)
        if sweep:
            model = replace(model, others={k: m.centers for k, m in sweep.models.items() if k != sweep.best_k})
            if sweep.best_k < (self.job.nearest or 0):
                problem.warnings.append(f"The best K, {sweep.best_k}, is below --nearest, whose last ranks hold -1.")
        elif not model.converged:
            problem.warnings.append(f"The fit had not converged after {model.n_iter} iterations; raise --max-iter.")
        self.context.observe(Progress("write"))
        writer.close()
        write_grid_files(self.source, model, folder, colour, self.context.scratch)
        self._write_clusters(folder, model, measured)
        write_model(model, folder)

        summary = summarise(self.job, self.source, model, measured, problem.reads, problem.warnings)
        summary |= {"next_cluster_id": next_id, **(summarise_sweep(sweep) if sweep else {})}
        if previous:
            summary["drift"] = renumbering.drift(model, previous)
        if self.job.report:
            self.context.observe(Progress("report"))
            maps = label_map(self.source, folder.location), timeline(self.source, model, folder.location)
            folder.write(
                REPORT, render(problem, model, measured, summary, sweep, command_line(self.job), *maps, writer.read)
            )
        return summary

    def _predict(self, folder: Folder, model: Model) -> dict[str, Any]:
        source, update = self.source, self.update
        with self._runner(model) as runner:
            # An update publishes no labels.zarr, which would have to be written again as history grows.
            writer, collectors = self._collectors(folder / "unpublished" if update else folder, runner)
            collectors += [FileCollector.plan(source) if update else ExemplarCollector()]
            measured, drift = self._judge(runner, model, collectors, "label")
        self.context.observe(Progress("write"))
        writer.close(partial(update.write_parts, source, folder, measured.find(FileTotals)) if update else None)
        write_grid_files(source, model, folder, colour, self.context.scratch)
        if not update:  # That has not seen the earlier rows, among which the exemplars may be.
            self._write_clusters(folder, model, measured)
        write_model(model, folder)
        summary = summarise(self.job, source, model, measured, runner.reads, drift.warnings) | drift.summary()
        if self.job.report:
            self.context.observe(Progress("report"))
            from dkmeans.reports.prediction import render

            folder.write(REPORT, render(model, drift, summary, command_line(self.job)))
        return summary

    def _write_clusters(self, folder: Folder, model: Model, measured: Measured) -> None:
        from dkmeans.reports.segments.table import write_clusters  # It brings in Arrow.

        write_clusters(self.source, model, measured, (folder / CLUSTERS).location)

    def drift_warnings(self) -> Sequence[str]:
        """Judge the rows as a prediction does, and write nothing."""
        assert self.inputs.model
        with self._runner(self.inputs.model) as runner:
            return self._judge(runner, self.inputs.model, [], None)[1].warnings

    def _judge(
        self, runner: Runner, model: Model, collectors: list[Collector[Any]], checkpoint: str | None
    ) -> tuple[Measured, Drift]:
        """Label the rows for the collectors, and raise if they have drifted further than the job allows."""
        labeller = Labeller.for_new_rows(_with_missing(model, self.job.missing), self.source)
        collectors = [*collectors, DriftCollector.plan(self.source)]
        [measured] = measure(runner, [labeller], collectors, checkpoint, is_last=True)
        drift = compare(model, measured)
        check_drift(self.job, drift.fit_ratio, drift.warnings)
        return measured, drift

    def _collectors(self, folder: Folder, runner: Runner) -> tuple[LabelWriter, list[Collector[Any]]]:
        """The writer of the labels, and what feeds it and scores them against any known classes."""
        if (journal := self.context.journal) and not folder.children() and journal.recall("label"):
            journal.record("label", None)  # Somebody has deleted the labels that it counts as written.
        writer = LabelWriter(self.source, folder.location, runner.plan.edges, self.job.nearest or 0)
        collectors: list[Collector[Any]] = [LabelCollector(writer), MissingCollector()]
        if self.source.truth is not None:
            collectors.append(ContingencyCollector(self.source.truth_names is not None))
        return writer, collectors


def write_model(model: Model, folder: Folder) -> None:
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
