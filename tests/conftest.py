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
    from dkmeans.engine.cluster import _local_cluster

    with _local_cluster(2, 1) as cluster:
        yield cluster.scheduler_address
