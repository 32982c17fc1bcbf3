import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import dkmeans
from dkmeans.engine.context import Context
from dkmeans.fit.driver import fit
from dkmeans.fit.problem import Problem
from dkmeans.options.fitting import Settings
from dkmeans.reports import subject
from dkmeans.reports.page import render
from tests.fit.test_sparse_rows import topics

FEATURES = 60_000


def named(rows, names=None, **options):
    names = names or [f"word{i}" for i in range(rows.shape[1])]
    return replace(dkmeans.open(rows, **options), feature_names=tuple(names))


def page_of(source, k, **options):
    with Problem(source, Settings(**options), Context(), [k]) as problem:
        model, measured, _ = fit(problem, [subject.collector_for(problem, k)])
        return render(problem, model, measured, {}, None, "")


@pytest.mark.parametrize("many", [1000, 6])
@pytest.mark.parametrize("weights", [None, np.arange(3000) % 3])
def test_each_cluster_is_named_by_its_heaviest_features_with_no_dense_copy(monkeypatch, many, weights):
    monkeypatch.setattr(subject, "MANY", many)
    page_of(named(topics(300, 100)[0], weights=None if weights is None else weights[:300]), 6)  # Imports and compiles.
    source = named(topics(3000, FEATURES)[0], weights=weights)
    tracemalloc.start()
    page = page_of(source, 6)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    lists = [re.findall(r"word(\d+)", cell) for cell in re.findall(r'<small class="heaviest">(.*)', page)]
    assert sorted([int(word) // 10 for word in words] for words in lists) == [[topic] * 8 for topic in range(6)]
    assert "Heaviest features" in page and len(page) < 10**6
    assert peak < 3000 * FEATURES / 2  # A sixteenth of the rows in float64.


def test_a_very_wide_model_saves_loads_and_prints(tmp_path):
    source = named(topics(600, FEATURES)[0])
    model = dkmeans.KMeans(6, random_state=0).fit(source)
    dkmeans.KMeans(6, init=model.cluster_centers_).fit(source).save(tmp_path / "model")
    loaded = dkmeans.load(tmp_path / "model")
    assert np.array_equal(loaded.predict(source), model.labels_) and loaded.feature_names_in_[-1] == "word59999"
    assert len(repr(loaded)) < 1000 and len(loaded._repr_html_()) < 100_000
