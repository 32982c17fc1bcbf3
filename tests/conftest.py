import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["tests.s3"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def cluster_address():
    """A scheduler on loopback with two worker processes."""
    from dkmeans.engine.local_cluster import local_cluster

    with local_cluster(2, 1) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def site(tmp_path):
    """The URL at which a web server on loopback gives the test's folder."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
