"""The worked examples of docs/data.md, run as they stand."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/data.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "title",
    [
        "An analyst's spreadsheet",
        "From a mixed table to segments",
        "An engineer's embeddings",
        "A scientist's cube",
        "A satellite scene",
        "Weather regimes",
        "A photograph in 16 colours",
    ],
)
def test_a_worked_example(title, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    section = PAGE.partition(f"## {title}\n")[2].partition("\n## ")[0]
    blocks = re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL)
    assert [language for language, _ in blocks] == ["python", "sh", "python"] and "assert" in blocks[-1][1]
    names = {}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        else:
            for line in code.splitlines():
                subprocess.run([sys.executable, "-m", *shlex.split(line)], check=True)
