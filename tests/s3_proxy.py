"""A proxy on loopback that makes the S3 server misbehave."""

import http.client
import http.server
import threading
from contextlib import contextmanager

REFUSE = (500, "InternalError")


@contextmanager
def unreliable(endpoint, fault):
    """Gives the environment that leads to the proxy. `fault(request)` may wait, or change the request's headers.

    It gives None, "drop" (the server acts, and the proxy hangs up), or the status and code of an error to answer with.
    """

    class Proxy(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if isinstance(trouble := fault(self), tuple):
                content = b"" if self.command == "HEAD" else f"<Error><Code>{trouble[1]}</Code></Error>".encode()
                status, headers = trouble[0], [("Content-Length", str(len(content)))]
            else:
                upstream = http.client.HTTPConnection(endpoint.removeprefix("http://"))
                upstream.request(
                    self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"}
                )
                answer = upstream.getresponse()
                status, headers, content = answer.status, answer.getheaders(), answer.read()
                upstream.close()
            self.close_connection = True
            if trouble != "drop":
                self.send_response_only(status)
                for header in [*headers, ("Connection", "close")]:
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()
