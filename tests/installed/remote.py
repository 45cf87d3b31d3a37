"""Reads a store over TLS, in an environment that has dlstore's dependencies and nothing else."""

import os
import ssl
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from dlstore import ArenaDataset, Writer


class Ranges(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        whole = self.server.content
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        part = whole[first : last + 1]
        self.send_response_only(206)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(whole)}")
        self.send_header("Content-Length", len(part))
        self.send_header("ETag", '"1"')
        self.end_headers()
        self.wfile.write(part)


def serve(folder, content):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out certificate.pem "
    command += "-subj /CN=dlstore -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "certificate.pem", folder / "key.pem")
    server = ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
    server.socket, server.content = context.wrap_socket(server.socket, server_side=True), content
    server.handle_error = lambda *_: None  # the reader hangs up as it pleases
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"https://127.0.0.1:{server.server_port}/records.dls"


def error_of(url, **options):
    try:
        ArenaDataset(url, **options)
    except (OSError, ImportError) as error:
        return str(error)
    raise AssertionError(f"{url} was opened")


with tempfile.TemporaryDirectory() as scratch:
    folder, records = Path(scratch), [bytes([i]) * 5000 for i in range(100)]
    with Writer(folder / "records.dls") as writer:
        writer.extend(records)
    url = serve(folder, (folder / "records.dls").read_bytes())
    os.environ.update(DLSTORE_CACHE=str(folder / "cache"), no_proxy="*")
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        os.environ.pop(name, None)

    assert "certificate" in error_of(url), error_of(url)
    os.environ["SSL_CERT_FILE"] = str(folder / "certificate.pem")
    with ArenaDataset(url) as dataset:
        assert list(map(bytes, dataset)) == records
    nowhere = {"endpoint_url": "http://127.0.0.1:1", "anon": True}
    assert "pip install 'dlstore[s3]'" in error_of("s3://bucket/a.dls", storage_options=nowhere)

print("A store is read over TLS, and only from a server that is trusted.")
