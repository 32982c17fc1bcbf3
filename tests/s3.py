"""A real S3 server on loopback, with dummy keys."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid

import pytest


@pytest.fixture(scope="session")
def s3_endpoint():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 120
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                assert server.poll() is None and time.monotonic() < deadline, "The S3 server did not start."
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def use_s3_server(endpoint, monkeypatch):
    """Point this process, and those that it starts, at a server, with dummy keys."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    forget_s3_clients()


def forget_s3_clients():
    """A client keeps the endpoint that it first found in the environment."""
    import s3fs

    for kind in (s3fs.S3FileSystem, *s3fs.S3FileSystem.__subclasses__()):
        kind.clear_instance_cache()


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """The URL of a new, empty bucket."""
    use_s3_server(s3_endpoint, monkeypatch)
    bucket = f"bucket-{uuid.uuid4().hex[:12]}"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(urllib.request.Request(f"{s3_endpoint}/{bucket}", method="PUT")).close()
    yield f"s3://{bucket}"
    forget_s3_clients()
