"""Sparse rows through scores, clusters, checkpoints and the command line."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scipy import sparse
from sklearn.metrics import silhouette_score

import dkmeans
from dkmeans.engine.context import Context
from dkmeans.fit.driver import fit
from dkmeans.fit.problem import Problem
from dkmeans.jobs.checkpoint import Checkpoint
from dkmeans.options.fitting import Settings
from dkmeans.storage.folders import open_folder
from tests.fit.test_sparse_rows import topics
from tests.readers.test_sparse import MATRIX, write_anndata

X, CLASSES = topics()


def test_the_silhouette_is_exact_for_few_rows_and_estimated_for_many():
    assert dkmeans.silhouette_score(X, CLASSES) == pytest.approx(silhouette_score(X, CLASSES), abs=1e-9)
    rows, classes = topics(12_000, 300)
    found, expected = dkmeans.silhouette_score(rows, classes), silhouette_score(rows.toarray(), classes)
    assert found == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize(("metric", "features"), [("euclidean", 50_000), ("cosine", 50_000), ("euclidean", 100)])
def test_a_sweep_finds_the_topics(metric, features):
    found = dkmeans.sweep(topics(2000, features, 4, 20)[0], range(2, 8), metric=metric, random_state=0)
    assert found.best_k == 4 and found.structure != "none"


def test_a_cluster_gives_the_same_bits(cluster_address, tmp_path):
    rows = topics(40_000, 500)[0]
    sparse.save_npz(tmp_path / "rows.npz", rows, compressed=False)
    expected = dkmeans.KMeans(9, random_state=0).fit(rows)
    with Client(cluster_address):
        for source in rows, tmp_path / "rows.npz":
            model = dkmeans.KMeans(9, random_state=0).fit(source)
            np.testing.assert_array_equal(model.cluster_centers_, expected.cluster_centers_)
            np.testing.assert_array_equal(model.labels_, expected.labels_)


def test_a_fit_resumes_from_its_checkpoint(tmp_path):
    def fitted(observe, journal):
        context = Context(observe=observe, journal=journal)
        with Problem(dkmeans.open(X), Settings(seed=0, init="random"), context, [9]) as problem:
            return fit(problem).model, problem.reads

    def interrupt(progress):
        if progress.stage == "iterate" and progress.iteration == 4:
            raise KeyboardInterrupt

    expected, reads = fitted(lambda _: None, None)
    with pytest.raises(KeyboardInterrupt), Checkpoint(open_folder(str(tmp_path)), lambda: None, 0) as journal:
        fitted(interrupt, journal)
    with Checkpoint(open_folder(str(tmp_path)), lambda: None, 0) as journal:
        assert journal.resumed
        model, fewer = fitted(lambda _: None, journal)
    assert fewer < reads
    np.testing.assert_array_equal(model.centers, expected.centers)


def test_the_command_line(tmp_path):
    def run(*words):
        subprocess.run([sys.executable, "-m", "dkmeans", *words], cwd=tmp_path, check=True)

    write_anndata(tmp_path / "cells.zarr", MATRIX)
    run("sweep", "cells.zarr", "-k", "2:4", "--truth", "kind", "-o", "fitted")
    labels = pd.read_parquet(tmp_path / "fitted/labels.parquet")
    assert labels.obs_names[7] == "cell 7" and "gene" in (tmp_path / "fitted/report.html").read_text()
    np.testing.assert_array_equal(labels.cluster, dkmeans.load(tmp_path / "fitted").predict(MATRIX))
    sparse.save_npz(tmp_path / "new.npz", MATRIX[:100])
    run("predict", "fitted", "new.npz", "--nearest", "2", "-o", "new")
    assert json.loads((tmp_path / "new/summary.json").read_text())["rows"] == 100
