"""Stands between a client and the S3 server on loopback, notes each request and spoils some."""

import contextlib
import http.client
import http.server
import threading
from typing import NamedTuple


class Seen(NamedTuple):
    method: str
    path: str
    length: int  # Of the answer.


def _error(code, message=""):
    return f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = self.server.fault(self)
        if fault == "throttle":
            return self.answer(503, {}, _error("SlowDown"))
        if fault == "refuse":  # As S3 does, it quotes the request.
            return self.answer(403, {}, _error("SignatureDoesNotMatch", str(self.headers)))
        if fault == "reset":
            self.close_connection = True
            return None
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as to:
            to.request(self.command, self.path, body, dict(self.headers))
            reply = to.getresponse()
            contents = reply.read()
        self.server.seen.append(Seen(self.command, self.path, len(contents)))
        if fault == "lose the answer":
            return self.answer(500, {}, _error("InternalError"))
        if fault == "flip a bit":
            contents = bytes([contents[0] ^ 1]) + contents[1:]
        return self.answer(reply.status, dict(reply.headers), contents, fault == "cut short")

    def answer(self, status, headers, contents, is_cut=False):
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        for name, value in ({"Content-Length": len(contents)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(contents[: len(contents) // 2] if is_cut else contents)
        self.close_connection |= is_cut

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = serve


class FaultyProxy(http.server.ThreadingHTTPServer):
    """`fault` takes a request, and returns None or the name of what is to go wrong with it."""

    request_queue_size = 256

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.seen, self.fault = target, [], lambda request: None
        self.port = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    def downloaded(self, part=""):
        return sum(x.length for x in self.seen if x.method == "GET" and part in x.path)
