import json
import os
import pty
import shlex
import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from dkmeans.cli.progress import Log
from dkmeans.engine.context import Progress
from tests.jobs.processes import At, Run, array_of, dkmeans, names_in, summary_of

GROUPS = np.arange(300) % 3
POINTS = np.random.default_rng(0).normal(size=(300, 2)) + 10 * GROUPS[:, None]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (f"{i:04},{x},{y},{'abc'[group]}\n" for i, ((x, y), group) in enumerate(zip(POINTS, GROUPS, strict=True)))
    (tmp_path / "shops.csv").write_text("ShopID,east,north,kind\n" + "".join(lines))
    np.save("points.npy", POINTS)
    np.save("holes.npy", np.where(np.arange(300)[:, None] == 5, np.nan, POINTS))
    return tmp_path


def imported_by(*arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "dkmeans", *arguments], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr[-2000:]
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in run.stderr.splitlines()}


@pytest.mark.parametrize("temporary", ["short", "too long for a socket's name" * 5])
def test_workers_start_whatever_the_working_and_temporary_folders(folder, temporary):
    (folder / "distributed.py").write_text("open('imported', 'w')")
    (folder / temporary).mkdir()
    command = [sys.executable, "-P", "-m", "dkmeans", "fit", "points.npy", "-k", "3", "-o", "r", "--workers", "1"]
    subprocess.run([*command, "--no-report"], env=os.environ | {"TMPDIR": str(folder / temporary)}, check=True)
    assert summary_of(folder / "r")["cluster_sizes"] == [100] * 3 and not (folder / "imported").exists()


def test_commands_import_only_what_they_use(folder):
    assert not imported_by("--help") & {"numpy", "dask", "zarr", "numba", "rich", "fsspec"}
    fit = imported_by("fit", "shops.csv", "-k", "3", "-o", "r", "--no-report")
    assert not fit & {"sklearn", "distributed", "matplotlib", "rich", "xarray", "s3fs"}


def test_fit_tells_its_choices_and_writes_every_part(folder):
    run = dkmeans("fit", "shops.csv", "-k", 3, "-o", "r", "--truth", "last", "--scale", "standard")
    assert "ShopID" in run.err and "east" in run.err and "\x1b" not in run.err
    assert "adjusted Rand 1.0000" in run.out and run.out.endswith("Report: r/report.html\n")
    assert names_in("r") == {"summary.json", "clusters.csv", "model.zarr", "labels.zarr", "labels.csv", "report.html"}
    summary = summary_of("r")
    wanted = {"format_version": 1, "k": 3, "rows": 300, "rows_skipped": 0, "features": 2, "converged": True, "seed": 0}
    assert (
        wanted | {"cluster_sizes": [100] * 3, "adjusted_rand": 1, "nmi": 1, "warnings": []}
    ).items() <= summary.items()
    assert summary["inertia"] == pytest.approx((array_of("r", "distances") ** 2).sum())
    assert (folder / "r/labels.csv").read_text().splitlines()[1].strip('"').startswith("0000")
    assert (
        "dkmeans fit shops.csv -k 3 -o r --seed 0 --scale standard --truth last"
        in (folder / "r/report.html").read_text()
    )


def test_a_negative_class_is_a_class(folder):
    np.save("classes.npy", np.where(GROUPS == 0, 1, -1))
    dkmeans("fit", "points.npy", "-k", 3, "-o", "r", "--truth", "classes.npy")
    assert summary_of("r")["adjusted_rand"] == pytest.approx(adjusted_rand_score(GROUPS == 0, GROUPS))


@pytest.mark.parametrize("command", ["sweep -k 1:5", "fit -k auto"])
def test_a_sweep_prints_its_table_and_keeps_the_best(folder, command):
    from dkmeans.results.models import load_model

    run = dkmeans(*command.split(), "points.npy", "-o", "r", "--no-report")
    [best] = [line.split() for line in run.out.splitlines() if line.endswith("best, elbow")]
    summary = summary_of("r")
    assert best[0] == "3" and float(best[1]) == pytest.approx(summary["inertia"])
    assert (summary["k"], summary["best_k"], summary["structure"]) == (3, 3, "clear")
    assert set(load_model("r").others) == {row["k"] for row in summary["table"]} - {3}


def test_predict_repeats_a_fit_and_can_skip_what_the_fit_would_refuse(folder):
    dkmeans("fit", "points.npy", "-k", 3, "-o", "r", "--no-report")
    Run("predict", "r", "holes.npy", "-o", "p").expect(3, "row 5", "missing")
    run = dkmeans("predict", "r/model.zarr", "holes.npy", "-o", "p", "--missing", "skip", "--json", "--quiet")
    assert json.loads(run.out) == summary_of("p") and run.err == "" and summary_of("p")["rows_skipped"] == 1
    assert (array_of("p", "labels") == np.where(np.arange(300) == 5, -1, array_of("r", "labels"))).all()


def test_init_takes_a_file_of_centres_and_new_centres_are_a_new_job(folder):
    for start in (POINTS[:3], POINTS[2::-1]):
        np.save("start.npy", start)
        dkmeans("fit", "points.npy", "-k", 3, "-o", "r", "--init", "start.npy", "--no-report", "--overwrite")
        assert np.abs(array_of("r", "centers") - start).max() < 3


def test_an_imported_table_keeps_its_ids_and_clusters_alike(folder):
    assert "300 rows of 2 features" in dkmeans("import", "shops.csv", "-o", "shops.zarr").out
    Run("import", "shops.csv", "-o", "shops.zarr").expect(4, "--overwrite")
    for source in ("shops.csv", "shops.zarr"):
        dkmeans("fit", source, "-k", 3, "-o", f"{source}-r", "--no-report")
    assert (folder / "shops.csv-r/labels.csv").read_text() == (folder / "shops.zarr-r/labels.csv").read_text()


def test_a_dry_run_prints_the_plan_and_writes_nothing(folder):
    (folder / "job.toml").write_text('input = "shops.csv"\noutput = "r"\nk = 3\nmemory = "2GB"')
    plan = dict(line.split(":", 1) for line in dkmeans("run", "job.toml", "--dry-run").out.splitlines())
    assert (plan["rows"].strip(), plan["memory"].strip(), plan["would"].strip()) == ("300", "2,000 MB", "start")
    assert plan["blocks"] and plan["cached"] and not (folder / "r").exists()


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [
        ("fit points.npy -o r", 2, "needs -k"),
        ("fit points.npy -k 0 -o r", 2, "K must be"),
        ("fit points.npy -k 2:5 -o r", 2, "use sweep"),
        ("fit points.npy -k 3 -o r --metric taxicab", 2, "'cosine'"),
        ("fit points.npy -k 3 -o r --metrik cosine", 2, "--metric"),
        ("fit points.npy -k 3 -o r --metric cosine --scale standard", 2, "cannot be combined"),
        ("fit points.npy -k 3 -o r --memory lots", 2, "--memory"),
        ("fit points.npy -k 3 -o r --memory 10MB", 2, "MB"),
        ("fit points.npy -k 3 -o r --init kmeans++", 2, "k-means++"),
        ("fit points.npy -k 3 -o r --workers 2 --scheduler tcp://127.0.0.1:1", 2, "not both"),
        ("fit shops.csv -k 3 -o r --columns east,nort", 2, "'north'"),
        ("run absent.toml", 2, "absent.toml"),
        ("fit absent.csv -k 3 -o r", 3, "does not exist"),
        ("fit 'ab\x1b[2J\nsent.csv' -k 3 -o r", 3, r"ab\x1b[2J\nsent.csv"),
        ("fit points.npy -k 301 -o r", 3, "300"),
        ("fit holes.npy -k 3 -o r/deep", 3, "row 5"),
        ("predict points.npy points.npy -o r", 3, "model"),
    ],
)
def test_bad_input_gets_one_sentence_and_leaves_nothing(folder, line, code, words):
    run = Run(*shlex.split(line), *(["--quiet"] if "-o" in line else [])).expect(code, words)
    assert len(run.err.splitlines()) == 1 and not run.out and not (folder / "r").exists()


def test_init_matches_a_models_features_by_name(folder):
    np.savetxt("a.csv", POINTS * [1, -1], delimiter=",", header="x,y", comments="")
    np.savetxt("b.csv", (POINTS * [1, -1])[:, ::-1], delimiter=",", header="y,x", comments="")
    dkmeans("fit", "a.csv", "-k", 3, "-o", "a", "--no-report")
    run = dkmeans("fit", "b.csv", "-k", 3, "-o", "b", "--no-report", "--init", "a", "--max-iter", 1)
    assert (array_of("a", "labels") == array_of("b", "labels")).all() and "warning" not in run.err


def test_a_fit_that_runs_out_of_iterations_warns_even_when_quiet(folder):
    run = dkmeans(*shlex.split("fit points.npy -k 9 -o r --init random --max-iter 1 --no-report --quiet"))
    assert run.err.startswith("dkmeans: warning: ") and not summary_of("r")["converged"]


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /dev/full.")
def test_a_log_that_cannot_be_written_changes_no_exit_code(folder):
    assert Run("fit", "points.npy", "-k", 3, "-o", "r", "--no-report", terminal="/dev/full").wait() == 0
    assert Run("fit", "points.npy", "-k", 4, "-o", "r", terminal="/dev/full").wait() == 4


def test_a_bug_exits_1_with_its_traceback(folder):
    run = Run("fit", "points.npy", "-k", 3, "-o", "r", hooks=[At("label", {}.popitem)])
    assert run.wait() == 1 and "Traceback" in run.err and "summary.json" not in names_in("r")


def test_a_terminal_gets_a_live_line(folder):
    ours, theirs = pty.openpty()
    shown = bytearray()

    def read():
        with suppress(OSError):  # How Linux says that the other end is closed.
            while chunk := os.read(ours, 4096):
                shown.extend(chunk)

    (reader := threading.Thread(target=read)).start()
    run = Run("fit", "shops.csv", "-k", 3, "-o", "r", "--no-report", terminal=os.ttyname(theirs), env={"TERM": "xterm"})
    code = run.wait()
    os.close(theirs)
    reader.join()
    os.close(ours)
    assert code == 0 and b"ShopID" in shown and b"label" in shown and b"\x1b[2K" in shown


def test_log_lines_give_the_stage_iteration_shift_rate_and_time_left(capsys, monkeypatch):
    monkeypatch.setattr("dkmeans.api.progress.monotonic", iter(range(0, 100, 10)).__next__)
    monkeypatch.setattr("dkmeans.cli.progress.LINE_EVERY", 0)
    resumed = [Progress("iterate", done, 9000, 4, 0.25, 0.001) for done in (2000, 3000)]
    log = Log()
    for progress in [Progress("compile")] * 2 + resumed + [Progress("grow", done, 32) for done in (0, 2)]:
        log.observe(progress)
    compiling, begun, iterating, _, growing = capsys.readouterr().err.splitlines()
    assert "kept for later runs" in compiling
    assert begun.endswith("iterate: iteration 4, shift 0.25 (stops at 0.001), 2,000 of 9,000")
    assert iterating.endswith("3,000 of 9,000, 100 rows/s, about 60 s left")
    assert growing.endswith("grow: step 3 of 32, about 2 min left")
