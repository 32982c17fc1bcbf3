"""`dkmeans.report`: the page of a fit, for a model and rows that the caller has."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dkmeans import storage
from dkmeans.api.calls import notes_of, public
from dkmeans.engine.context import Context
from dkmeans.fit.labelling import Collector, LabelCollector, Labeller
from dkmeans.fit.measure import measure
from dkmeans.fit.problem import Problem
from dkmeans.model import Model, Space
from dkmeans.options.fitting import Settings
from dkmeans.options.spelling import for_python
from dkmeans.readers.source import Source
from dkmeans.reports.page import render
from dkmeans.reports.subject import collector_for, report_bytes
from dkmeans.scoring.agreement import Contingency, ContingencyCollector, agreement
from dkmeans.scoring.memory import agreement_bytes

if TYPE_CHECKING:
    from dkmeans.api.kmeans import KMeans


class _InModelsSpace(Problem):
    """Rows that are surveyed and sampled as for a fit, but scaled and filled in as a model says."""

    def __init__(self, source: Source, model: Model, context: Context) -> None:
        self._space = model.space
        settings = Settings(**{name: model.options[name] for name in ("metric", "scale", "missing")})
        super().__init__(source, settings, context, [min(len(model.centers), source.rows)])

    @property
    def space(self) -> Space:
        return self._space


@public
def report(model: KMeans, X: Any, path: storage.PathLike) -> None:
    """Write an HTML page about the model's clusters among the rows of `X`, replacing any file at `path`.

    `X` is anything that `predict` takes. With `dkmeans.open(X, like=model, keep=..., truth=...)`, the page also
    profiles more columns, or scores against known classes.
    """
    source, fitted = model._open_like(X), model._current_model()
    k, has_kept = len(fitted.centers), bool(source.records and source.records.kept)
    needed = report_bytes(source, k) + agreement_bytes(source, k) + 8 * source.rows * has_kept
    with _InModelsSpace(source, fitted, replace(model._context(), set_aside=needed)) as problem:
        collectors: list[Collector[Any]] = [collector_for(problem, k), *([LabelCollector(None)] * has_kept)]
        if source.truth is not None:
            collectors.append(ContingencyCollector(source.truth_names is not None))
        [measured] = measure(problem, [Labeller.for_new_rows(fitted, source)], collectors, is_last=True)
        summary = {
            "rows_skipped": source.rows - int(measured.sizes.sum()),
            "notes": notes_of(source),
            "warnings": [for_python(warning, [source.name]) for warning in problem.warnings],
            **(agreement(measured.find(Contingency)) if source.truth is not None else {}),
        }
        labels = measured.find(np.ndarray) if has_kept else np.empty(0, np.int32)
        page = render(problem, fitted, measured, summary, labels_of=lambda start, stop: labels[start:stop])
    with storage.open_file(storage.resolve_output(path), "wb") as file:
        file.write(page.encode())
