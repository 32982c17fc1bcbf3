import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from dkmeans.cli.commands import dkmeans


@pytest.fixture
def report(tmp_path):
    """Run a command on an array, a frame or a path, and give the path of its report."""

    def run(rows, command, *options, output="result"):
        path = rows
        if isinstance(rows, pd.DataFrame):
            rows.to_csv(path := tmp_path / "rows.csv", index=False)
        elif isinstance(rows, np.ndarray):
            np.save(path := tmp_path / "rows.npy", rows)
        words = [command, path, "-o", tmp_path / output, "--quiet", *options]
        done = CliRunner().invoke(dkmeans, [str(word) for word in words], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return tmp_path / output / "report.html"

    return run


@pytest.fixture
def flowers():
    """Three groups, with names that are markup or not Latin."""
    kinds = np.arange(300) % 3
    values = np.random.default_rng(0).normal(size=(300, 2)) + 10 * kinds[:, None]
    frame = pd.DataFrame(values, columns=["花弁の長さ", '"><img src=x onerror=alert(1)>_{{ 7 * 7 }}'])
    return frame.assign(kind=np.array(["アヤメ", "</bdi><script>alert(1)</script>", "ورد"])[kinds])
