import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dkmeans.errors import OptionError
from dkmeans.jobs.config import load_job
from tests.jobs.clusters import Cluster
from tests.jobs.processes import Run, dkmeans, label_table_of, summary_of
from tests.test_docs import examples

ROOT = Path(__file__).parents[2]
BASE = 'input = "a.csv"\noutput = "out"\n'


def load(folder, text, **overrides):
    (folder / "job.toml").write_text(text)
    return load_job(folder / "job.toml", overrides)


def test_paths_are_relative_to_the_file_and_take_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("DAY", "monday")
    text = 'input = "in/${DAY}$$.zarr"\noutput = "s3://b/$DAY"\nk = 3\nweights = "w.npy"\ntruth = "km/h"\ninit = "m"'
    job = load(tmp_path, text)
    assert (job.input, job.output) == (f"{tmp_path}/in/monday$.zarr", "s3://b/monday")
    assert (job.weights, job.truth, job.init) == (f"{tmp_path}/w.npy", "km/h", f"{tmp_path}/m")


def test_values_take_either_toml_or_command_line_form(tmp_path):
    text = 'command = "sweep"\nk = [4, "1:2"]\nmax-iter = 7\nn_init = "2"\ncolumns = ["a,b", 3]\nreport = false'
    job = load(tmp_path, "\ufeff" + BASE + text)
    assert (job.k, job.max_iter, job.n_init, job.columns, job.report) == ((1, 2, 4), 7, 2, ("a,b", "3"), False)


def test_the_command_line_overrides_the_file(tmp_path):
    job = load(tmp_path, BASE + 'k = 3\nscheduler = "$NOT_SET_ANYWHERE"', k=(5,), workers=2, output="here")
    assert (job.k, job.workers, job.scheduler, job.output) == ((5,), 2, None, "here")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("k = 3\nmetrc = 'cosine'", "did you mean 'metric'"),
        ("n_clusters = 3", "did you mean 'k'"),
        ("[fit]\nk = 3", "no section"),
        ("k = 3\nn_init = 2.5", "bad value for 'n_init'"),
        ("k = true", "bad value for 'k'"),
        ("k = 3\nseed = [1]", "single value"),
        ("k = 3\nn_init = 2\nn-init = 3", "twice"),
        ("k = 3\nprevious = '$NOT_SET_ANYWHERE/x'", "NOT_SET_ANYWHERE is not set"),
        ("k = 3\ncommand = 'cluster'", "bad value for 'command'"),
        ("k = 3\nmodel = 'm'", "predict job does not take -k"),
        ("k = ", "not valid TOML"),
        ("", "needs -k"),
    ],
)
def test_a_bad_file_gets_one_sentence(tmp_path, text, words):
    with pytest.raises(OptionError, match=words):
        load(tmp_path, BASE + text)


def test_the_demo_example(tmp_path):
    (config := tmp_path / "configs/demo.toml").parent.mkdir()
    config.write_text((ROOT / "configs/demo.toml").read_text())
    generate = next(line for line in config.read_text().splitlines() if "dkmeans generate" in line)
    dkmeans(*shlex.split(generate.replace("2000000", "2000"))[2:], cwd=tmp_path)
    dkmeans("run", config, "--no-report")
    summary = summary_of(tmp_path / "demo-output/result")
    assert (summary["best_k"], summary["adjusted_rand"]) == (8, 1)


def test_the_nightly_example_follows_on_from_its_own_result(tmp_path):
    def night(seed):
        random = np.random.default_rng(seed)
        groups = random.permutation(np.arange(200) % 5)
        rows = np.array([[5, 1, 90], [300, 1, 50], [9, 40, 900], [200, 30, 4000], [20, 90, 9000]])[groups]
        lines = (f"{i:04},{a},{b},{c}\n" for i, (a, b, c) in enumerate(rows + random.random((200, 3))))
        (tmp_path / "customers.csv").write_text("customer_id,days_since_order,orders,spend\n" + "".join(lines))
        run = dkmeans("run", ROOT / "configs/nightly-segments.toml", "--no-report", env={"DATA": tmp_path})
        assert run.out == run.err == ""
        labels = np.loadtxt(tmp_path / "segments/labels.csv", delimiter=",", skiprows=1, usecols=1)
        return set(zip(groups, labels, strict=True))

    first = night(1)
    assert len(first) == 5 and night(2) == first
    summary = summary_of(tmp_path / "segments")
    assert [row["status"] for row in summary["drift"]] == ["kept"] * 5
    dkmeans("run", ROOT / "configs/nightly-segments.toml", "--no-report", env={"DATA": tmp_path})
    assert summary_of(tmp_path / "segments") == summary


def test_the_weekly_and_nightly_examples_as_the_manual_runs_them(tmp_path):
    [crontab] = examples("docs/scheduling.md", "crontab")
    fit, label = (ROOT / "configs" / name for name in re.findall(r"dkmeans run /etc/dkmeans/(\S+)", crontab))
    centres = np.array([[2, 1, 0], [30, 3, 0], [9, 40, 20], [20, 30, 400], [60, 90, 90]])
    environment = {"DATA": tmp_path}

    def visits(day, cents=1):
        rows = centres[np.arange(500) % 5] + np.random.default_rng(day).random((500, 3))
        columns = dict(zip(["minutes", "pages", "spend"], (rows * [1, 1, cents]).T, strict=True))
        (folder := tmp_path / f"visits/day={day}").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"visit_id": np.arange(500) + 500 * day, **columns}), folder / "0.parquet")

    def night(*jobs):
        for job in jobs:
            run = dkmeans("run", job, "--no-report", env=environment)
            assert run.out == run.err == ""
        return summary_of(tmp_path / "visit-labels")["files_labelled"], label_table_of(tmp_path / "visit-labels")

    visits(1)
    _, first = night(fit, label)
    assert first.column_names == ["visit_id", "cluster", "distance", "day"]
    visits(2, cents=100)
    Run("run", label, "--no-report", env=environment).expect(6, "'spend'")
    visits(2)
    assert night(label)[0] == 1
    visits(3)
    labelled, table = night(fit, label)
    assert labelled == 3 and table["cluster"].to_pylist() == first["cluster"].to_pylist() * 3


def test_the_embeddings_example_on_a_cluster_and_s3(tmp_path, s3):
    from dkmeans import storage

    random = np.random.default_rng(0)
    for part in range(2):
        vectors = (np.eye(16)[np.arange(400) % 4] + random.normal(0, 0.02, (400, 16))).astype("f2")
        table = {"id": np.arange(400) + 400 * part, "vector": pa.FixedSizeListArray.from_arrays(vectors.ravel(), 16)}
        with storage.open_file(f"{s3}/embeddings/{part}.parquet", "wb") as file:
            pq.write_table(pa.table(table), file)
    with Cluster(tmp_path) as cluster:
        cluster.add_worker()
        environment = {"CORPUS": s3, "SCHEDULER": cluster.address}
        dkmeans("run", ROOT / "configs/embeddings-cluster.toml", "-k", 4, env=environment)
    with storage.open_file(f"{s3}/topics/labels.parquet") as file:
        labels = pq.read_table(file).to_pydict()
    assert labels["id"] == list(range(800))
    assert len(set(labels["cluster"])) == 4 and labels["cluster"] == labels["cluster"][:4] * 200
