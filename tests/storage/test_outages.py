"""Servers that fail or refuse, seen through each store's real client. All are on loopback, with made-up keys."""

import asyncio
import base64
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec.config
import numpy as np
import pytest
import zarr

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError, RetryableError
from tests.readers.helpers import whole
from tests.s3 import use_s3_server

ROWS = np.arange(80.0).reshape(40, 2)
AZURE = "abfss://container@account.dfs.core.windows.net"


class Server(BaseHTTPRequestHandler):
    """Gives the files of `folder`, unless `answer` is a status and an error's name, or "cut" for half a body."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server, path = self.server, self.server.folder / self.path.partition("?")[0].removeprefix("/bucket").lstrip("/")
        server.requests.append(f"{self.command} {self.path}")
        status, code = (200, "") if path.is_file() else (404, "NoSuchKey")
        status, code = server.answer if isinstance(server.answer, tuple) else (status, code)
        body = (
            path.read_bytes() if status == 200 else f"<Error><Code>{code}</Code><Message>No</Message></Error>".encode()
        )
        if "/storage/v1/" in self.path:
            body = json.dumps({"error": {"code": status, "message": code}}).encode()
        self.send_response(status)
        for header in {"Content-Length": len(body), "x-ms-error-code": code, "Connection": "close"}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if server.answer == "cut" else body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    async def hurried(seconds, *rest, sleep=asyncio.sleep):
        await sleep(min(seconds, 0.001), *rest)

    monkeypatch.setattr(asyncio, "sleep", hurried)
    monkeypatch.setattr(storage.faults, "PAUSES", (0,) * len(storage.faults.PAUSES))
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.folder, server.answer, server.requests = tmp_path, None, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def root(request, server, monkeypatch):
    """The server's URL for one kind of client."""
    if request.param == "s3":
        use_s3_server(server.url, monkeypatch)
        return "s3://bucket"
    if request.param == "gcs":
        monkeypatch.setenv("GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT", "false")  # That client has endpoints of its own.
        import gcsfs

        assert gcsfs.GCSFileSystem is gcsfs.core.GCSFileSystem
        monkeypatch.setitem(fsspec.config.conf, "gs", {"token": "anon", "project": "none", "endpoint_url": server.url})
        return "gs://bucket"
    if request.param == "azure":
        for name in [name for name in os.environ if name.startswith("AZURE_")]:
            monkeypatch.delenv(name)
        key = base64.b64encode(b"made up").decode()
        connection = f"AccountName=account;AccountKey={key};BlobEndpoint={server.url}/account"
        monkeypatch.setitem(fsspec.config.conf, "abfs", {"connection_string": connection, "anon": False})
        return AZURE
    return server.url


def read_chunk(root):
    """As a task reads one, less the decoding."""
    filesystem, path = storage.filesystem(location := f"{root}/rows.zarr/c/0/0")
    return storage.fetch(lambda: filesystem.cat_file(path), location)


@pytest.mark.parametrize(
    ("root", "answer", "attempts"),
    [
        ("http", (503, ""), 5),
        ("http", (429, ""), 5),
        ("http", "cut", 5),
        ("s3", (500, "InternalError"), 5),
        ("s3", (503, "SlowDown"), 5),
        ("s3", "cut", 5),
        ("s3", (400, "ExpiredToken"), 1),
        ("s3", (403, "RequestTimeTooSkewed"), 1),
        ("gcs", (503, "Backend Error"), 6),
        ("gcs", (502, "Bad Gateway"), 6),
        ("gcs", (429, "Too many"), 6),
        ("gcs", (401, "Invalid Credentials"), 6),
        ("azure", (503, "ServerBusy"), 4),
        ("azure", (401, "InvalidAuthenticationInfo"), 1),
        ("azure", (403, "AuthenticationFailed"), 1),
    ],
    indirect=["root"],
)
def test_a_passing_fault_is_retried_by_one_layer_and_is_never_bad_data(server, root, answer, attempts):
    zarr.create_array(server.folder / "rows.zarr", data=ROWS)
    server.answer = answer
    with pytest.raises(RetryableError, match="Storage failed"):
        read_chunk(root)
    assert len(server.requests) == attempts
    if answer != "cut":
        for name in ("rows.zarr", "rows.csv"):
            with pytest.raises(RetryableError, match="Storage failed"):
                dkmeans.open(f"{root}/{name}")


@pytest.mark.parametrize(
    ("root", "code"),
    [("http", ""), ("s3", "AccessDenied"), ("gcs", "No"), ("azure", "AuthorizationPermissionMismatch")],
    indirect=["root"],
)
def test_a_refusal_is_not_worth_a_retry(server, root, code):
    server.answer = 403, code
    with pytest.raises(DataError, match="cannot be read"):
        read_chunk(root)
    assert len(server.requests) == 1
    with pytest.raises(DataError):
        dkmeans.open(f"{root}/rows.csv")


@pytest.mark.parametrize("root", ["s3", "http"], indirect=True)
def test_a_chunk_costs_one_request(server, root):
    from dkmeans.readers.zarr.chunks import ArrayHandle

    zarr.create_array(server.folder / "rows.zarr", data=ROWS, chunks=(10, 2))
    handle = ArrayHandle.of(zarr.open_array(storage.store(f"{root}/rows.zarr"), mode="r"), root)
    assert np.array_equal(handle.read((slice(0, 40), slice(0, 2))), ROWS)
    assert len([request for request in server.requests if "/c/" in request]) == 4


def test_a_web_server_that_fails_after_a_file_was_opened_has_not_lost_it(server):
    np.save(server.folder / "rows.npy", ROWS)
    source = dkmeans.open(f"{server.url}/rows.npy")
    server.answer = 503, ""
    for use in (lambda: whole(source.data), source.fingerprint, lambda: storage.parse_file(source.name, np.load)):
        with pytest.raises(RetryableError):
            use()


@pytest.mark.parametrize("root", ["azure"], indirect=True)
def test_an_azure_url_keeps_its_container(root, monkeypatch):
    assert storage.resolve(f"{root}/days/") == storage.display(f"{root}/days?sig=secret") == f"{root}/days"
    assert storage.display("abfss://name:secret@account/x") == "abfss://account/x"
    filesystem, path = storage.filesystem(f"{root}/days")
    listing = {f"{path}/1.csv": {"type": "file", "size": 1, "last_modified": "noon"}}
    monkeypatch.setattr(filesystem, "info", lambda path: {"type": "directory"})
    monkeypatch.setattr(filesystem, "find", lambda path, **_: listing)
    assert storage.files(f"{root}/days") == [storage.File(f"{root}/days/1.csv", 1, "noon")]
