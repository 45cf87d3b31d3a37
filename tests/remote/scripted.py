"""A web server that misbehaves on request, in ways that real ones do but not when asked."""

import contextlib
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Handler(BaseHTTPRequestHandler):
    """A script gets one, and returns True if it has answered. It may change `body` and `extra`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, file = self.server, self.server.root / urlsplit(self.path).path[1:]
        server.requests.append(self.headers)
        if not file.is_file():
            return server.script(self) or self.answer(404)
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "bytes=0-0"))
        with open(file, "rb") as opened:
            self.start = opened.seek(int(wanted[1]))
            self.body = opened.read(int(wanted[2]) + 1 - self.start)
        status, last = file.stat(), self.start + len(self.body) - 1
        self.extra = {
            "Content-Range": f"bytes {self.start}-{last}/{status.st_size}",
            "ETag": f'"{status.st_mtime_ns}"',
        }
        return server.script(self) or self.answer(206, self.body, self.extra)

    def answer(self, status, body=b"", headers=(), sent=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:sent])
        return True

    def cut(self):
        self.close_connection = True
        return self.answer(206, self.body, self.extra, len(self.body) // 2)

    def stall(self):
        self.cut()
        return self.server.has_ended.wait() or True

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        pass  # a client may hang up at any time


@contextlib.contextmanager
def scripted(root):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.root, server.requests, server.has_ended = root, [], threading.Event()
        server.script = lambda request: None
        server.url = f"http://127.0.0.1:{server.server_port}/"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.has_ended.set()
            server.shutdown()
