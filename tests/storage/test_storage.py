import errno
import socket
import threading
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import zarr

import dkmeans
from dkmeans import storage
from dkmeans.errors import DataError, OptionError, RetryableError
from dkmeans.readers import finding, npy
from tests.readers import test_parquet
from tests.readers.helpers import whole
from tests.readers.tables import test_saved_files
from tests.s3 import use_s3_server


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(storage.faults, "PAUSES", (0, 0, 0))
    monkeypatch.setattr("botocore.retryhandler.delay_exponential", lambda **_: 0)


def failing(errors):
    def action():
        if errors:
            raise errors.pop()
        return "done"

    return action


def test_only_passing_errors_are_retried():
    assert storage.retry(failing([OSError(errno.EIO, "I/O"), ConnectionResetError(), TimeoutError()]), "x") == "done"
    with pytest.raises(RetryableError, match="Storage failed at x: I/O"):
        storage.retry(failing([OSError(errno.EIO, "I/O")] * 4), "x")
    with pytest.raises(RetryableError, match="No space"):
        storage.retry(failing([OSError(errno.ENOSPC, "No space")]), "x")
    with pytest.raises(FileNotFoundError):
        storage.retry(failing([FileNotFoundError(errno.ENOENT, "gone")]), "x")


def test_no_name_or_message_holds_a_credential():
    url = "s3://key:se/cr@et@bucket/x.csv?X-Amz-Signature=secret"
    assert storage.display(url) == "s3://bucket/x.csv"
    assert storage.display("s3://bucket/day@2024/part-?.csv") == "s3://bucket/day@2024/part-?.csv"
    with pytest.raises(RetryableError) as caught:
        storage.retry(failing([ConnectionError(f"No answer from {url}")] * 4), url)
    with pytest.raises(OptionError, match="environment") as refused:
        dkmeans.open(url)
    assert not any(word in str(error.value) for word in ("se/cr", "secret", "key") for error in (caught, refused))


@contextmanager
def unsteady(endpoint, monkeypatch):
    """A proxy before the S3 server that answers every ninth read with an error."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    failures = []

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            failures.append(len(failures) % 9 == 4)
            request = urllib.request.Request(endpoint + self.path, headers=dict(self.headers), method=self.command)
            if failures[-1]:
                return self.send_error(502)
            try:
                answer = direct.open(request)
            except urllib.error.HTTPError as error:
                answer = error
            with answer:
                self.send_response_only(answer.status)
                for header in answer.headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(answer.read())

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        use_s3_server(f"http://127.0.0.1:{server.server_port}", monkeypatch)
        yield
        server.shutdown()
    assert sum(failures) > 3


def test_every_format_is_read_through_passing_faults(s3, s3_endpoint, monkeypatch):
    values = test_saved_files.VALUES
    zarr.create_array(storage.store(f"{s3}/x.zarr", writable=True), data=values, chunks=(30, 2))
    npy.save(f"{s3}/x.npy", values)
    with storage.open_file(f"{s3}/x.csv", "wb") as file:
        file.write(test_saved_files.as_text().encode())
    test_parquet.save_parts(f"{s3}/parts")
    with unsteady(s3_endpoint, monkeypatch):
        for name in ("x.zarr", "x.npy", "x.csv"):
            source = dkmeans.open(f"{s3}/{name}")
            np.testing.assert_array_equal(whole(source.data), values)
            assert not source.warnings
        np.testing.assert_array_equal(dkmeans.open(f"{s3}/parts").data.read(0, 300), test_parquet.VECTORS)


def test_a_dead_server_is_worth_a_retry_and_a_missing_key_is_not(s3, monkeypatch):
    with pytest.raises(DataError, match="does not exist"):
        dkmeans.open(f"{s3}/x.csv")
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        use_s3_server(f"http://127.0.0.1:{unheard.getsockname()[1]}", monkeypatch)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        with pytest.raises(RetryableError, match="Storage failed"):
            dkmeans.open(f"{s3}/x.csv")


def test_a_fingerprint_follows_the_data_and_not_a_result_beside_it(tmp_path):
    (tmp_path / "a.csv").write_text("x\n1\n")
    before = finding.fingerprint(tmp_path)
    for name in ("out/model.zarr/zarr.json", "out/labels.csv", "new/work/job-1/result/labels.parquet", ".DS_Store"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("")
    assert finding.fingerprint(tmp_path) == before
    (tmp_path / "b.csv").write_text("x\n2\n")
    assert finding.fingerprint(tmp_path) != before


def test_data_beside_a_saved_model_or_in_a_folder_like_ours_is_read(tmp_path):
    for name in ("may/a.csv", "june/a.csv", "june/model.zarr/zarr.json", "work/job-ads/a.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x\n1.5\n")
    assert dkmeans.open(tmp_path).rows == 3


def test_a_path_that_cannot_exist_is_refused_and_not_retried(tmp_path):
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    for name in ("x" * 300, "loop"):
        with pytest.raises(OptionError, match="cannot be a path"):
            storage.files(tmp_path / name)
