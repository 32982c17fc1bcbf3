"""The wheel is whole, declares what it imports, and runs where nothing but the result can be written."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def imported_by(source):
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def project_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.fixture
def read_only_install(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    site = tmp_path / "site"
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    modes = {path: path.stat().st_mode for path in [site, *site.rglob("*")]}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    yield site
    for path, mode in modes.items():
        path.chmod(mode)


def test_the_dependencies_are_the_packages_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    modules = {module for source in ROOT.glob("dkmeans/**/*.py") for module in imported_by(source)}
    providers = packages_distributions()
    imported = {project_name(providers[module][0]) for module in modules - sys.stdlib_module_names - {"dkmeans"}}
    loaded_by_fsspec = {"s3fs"}
    declared = project["dependencies"] + project["optional-dependencies"]["geo"]
    assert {project_name(requirement) for requirement in declared} == imported | loaded_by_fsspec


def test_the_first_run_needs_no_writable_install_or_cache(read_only_install, tmp_path):
    # Root ignores permissions, but nobody can make a folder under a file.
    blocked = tmp_path / "file"
    blocked.touch()
    ours = ("NUMBA_", "XDG_", "MPL")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    environment |= {"HOME": str(blocked), "PYTHONPATH": str(read_only_install), "PYTHONDONTWRITEBYTECODE": "1"}
    (tmp_path / "rows.csv").write_text("x,y\n" + "".join(f"{row % 3 * 50}.5,{row % 7}.25\n" for row in range(300)))
    installed = files_in(read_only_install)

    def python(*arguments):
        done = subprocess.run(
            [sys.executable, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    assert python("-c", "import dkmeans; print(dkmeans.__file__)").stdout.startswith(str(read_only_install))
    fit = python("-m", "dkmeans", "fit", "rows.csv", "-k", "3", "-o", "result", "--json")

    assert json.loads(fit.stdout)["cluster_sizes"] == [100, 100, 100]
    assert fit.stderr.count("Compiling") == 1
    assert "</html>" in (tmp_path / "result/report.html").read_text(encoding="utf-8")
    assert files_in(read_only_install) == installed
