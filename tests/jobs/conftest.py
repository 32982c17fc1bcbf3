from types import SimpleNamespace

import pytest

from tests.jobs.killing import make_rows, write_store
from tests.jobs.processes import contents_of, dkmeans


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    """Where a result folder can go."""
    return f"{tmp_path if request.param == 'disk' else request.getfixturevalue('s3')}/result"


@pytest.fixture(scope="session")
def job(tmp_path_factory):
    """A fit of several blocks and iterations, less its `-o`, and what it gives when nothing disturbs it."""
    folder = tmp_path_factory.mktemp("job")
    store = write_store(folder / "rows.zarr", make_rows(300_000))
    arguments = ["fit", store, "-k", 8, "--no-report"]
    dkmeans(*arguments, "-o", result := folder / "result")
    return SimpleNamespace(store=store, arguments=arguments, result=result, contents=contents_of(result))


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return write_store(tmp_path_factory.mktemp("small") / "rows.zarr", make_rows(500))
