"""FTP, WebHDFS and odd mounts, each of which differs from S3 and a local disk in some way."""

import errno
import json
import os
import stat
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import zarr
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

import dkmeans
from dkmeans import storage
from dkmeans.errors import RetryableError
from dkmeans.storage.folders import open_folder
from tests.readers.helpers import whole

ROWS = np.arange(240.0).reshape(120, 2)


@pytest.fixture
def busy():
    """The ends of the paths for which the server is too busy."""
    return []


@pytest.fixture
def ftp(tmp_path, busy):
    class Handler(FTPHandler):
        authorizer = DummyAuthorizer()
        authorizer.add_anonymous(str(tmp_path))

        def ftp_RETR(self, path):
            return self.respond("450 Busy.") if path.endswith(tuple(busy)) else super().ftp_RETR(path)

    def serve():
        while not done.is_set():
            server.ioloop.loop(0.01, blocking=False)
        server.close_all()

    server, done = FTPServer(("127.0.0.1", 0), Handler), threading.Event()
    (thread := threading.Thread(target=serve)).start()
    yield f"ftp://127.0.0.1:{server.address[1]}"
    done.set()
    thread.join()


@pytest.fixture
def webhdfs(tmp_path, busy):
    """Only the two requests that list files."""

    def describe(path):
        kind, status = "FILE" if path.is_file() else "DIRECTORY", path.stat()
        return {"pathSuffix": path.name, "type": kind, "length": status.st_size, "modificationTime": status.st_mtime}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            name, _, query = self.path.removeprefix("/webhdfs/v1/").partition("?")
            if name.endswith(tuple(busy)):
                return self.send_error(503)
            listed = [describe(path) for path in (tmp_path / name).iterdir()] if "LISTSTATUS" in query else []
            self.send_response(200)
            self.end_headers()
            answer = {"FileStatus": describe(tmp_path / name), "FileStatuses": {"FileStatus": listed}}
            self.wfile.write(json.dumps(answer).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"webhdfs://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def day(tmp_path, monkeypatch):
    monkeypatch.setattr(storage.faults, "PAUSES", ())
    (tmp_path / "days/monday").mkdir(parents=True)
    (path := tmp_path / "days/monday/rows.csv").write_text("x\n1\n")
    return path


@pytest.mark.parametrize("server", ["ftp", "webhdfs"])
def test_a_rewrite_of_the_same_size_is_noticed(request, server, day):
    url = f"{request.getfixturevalue(server)}/days"
    [before] = storage.files(url)
    assert before.location == f"{url}/monday/rows.csv" and storage.files(url) == [before]
    os.utime(day, (1e9, 1e9))
    assert storage.digest(storage.files(url)) != storage.digest([before])


def test_a_folder_whose_listing_fails_is_not_passed_over(webhdfs, busy, day):
    busy.append("monday")
    with pytest.raises(RetryableError):
        storage.files(f"{webhdfs}/days")


def test_a_zarr_store_is_read_over_ftp_and_a_busy_server_gives_no_fill_values(ftp, busy, day, tmp_path):
    zarr.create_array(tmp_path / "rows.zarr", data=ROWS, chunks=(10, 2))
    source = dkmeans.open(f"{ftp}/rows.zarr")
    assert np.array_equal(whole(source.data), ROWS) and not source.warnings
    busy.append("c/3/0")
    with pytest.raises(RetryableError, match="Busy"):
        whole(source.data)


def test_a_mount_that_cannot_sync_a_folder_is_usable_but_a_file_must_be_synced(tmp_path, monkeypatch):
    def fsync(descriptor):
        if stat.S_IFMT(os.fstat(descriptor).st_mode) == refused:
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", fsync)
    folder, refused = open_folder(str(tmp_path)), stat.S_IFDIR
    folder.write("a", "text")
    assert folder.read("a") == b"text"
    refused = stat.S_IFREG
    with pytest.raises(OSError, match="Invalid"):
        folder.sync()
