"""Small servers on a thread: fronts that add faults to a real server, and stand-ins for the
services that have no emulator. These are written from the services' documents, and prove only that
the providers' libraries are called as intended."""

import base64
import contextlib
import hashlib
import http.client
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlsplit
from xml.etree import ElementTree
from xml.sax.saxutils import escape


class Request(NamedTuple):
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))


class Reply(NamedTuple):
    status: int
    #: Bytes, text, or something to send as JSON.
    body: object = b""
    headers: tuple = ()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, self.headers, body)
        self.server.requests.append(request._replace(body=b""))
        self.server.peers.append(self.client_address)
        if (reply := self.server.answer(request)) is None:
            self.close_connection = True
            return
        body, headers = reply.body, {}
        if isinstance(body, dict | list):
            body, headers = json.dumps(body), {"content-type": "application/json"}
        body = body.encode() if isinstance(body, str) else body
        headers |= {"content-length": len(body)} | {n.lower(): v for n, v in reply.headers}
        self.send_response_only(reply.status)
        for name in headers.keys() - {"transfer-encoding", "connection"}:
            self.send_header(name, headers[name])
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(answer, certificates=None):
    """`answer` turns a `Request` into a `Reply`, or into None to cut the connection."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if certificates:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificates.public, certificates.private)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.answer, server.requests, server.peers = answer, [], []
        server.url = f"{'https' if certificates else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def forward(request, endpoint):
    """With the same Host, so that a signature holds."""
    headers = {name: value for name, value in request.headers.items() if name != "Expect"}
    with contextlib.closing(http.client.HTTPConnection(urlsplit(endpoint).netloc)) as connection:
        connection.request(request.method, request.target, request.body, headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.read(), reply.getheaders())


class GoogleFront:
    """Adds to gcp-storage-emulator what it lacks: tokens, and the condition of an upload."""

    def __init__(self, emulator):
        self.emulator, self.tokens, self.sessions = emulator, ["dummy-token"], {}

    def __call__(self, request):
        if request.path == "/token":
            self.tokens = [f"issued-token-{self.tokens[0]}"]
            return Reply(200, {"access_token": self.tokens[0], "expires_in": 1000})
        if request.headers.get("Authorization", "").removeprefix("Bearer ") not in self.tokens:
            return Reply(401, {"error": {"message": "Invalid Credentials"}})
        absent = self.sessions.get(request.query.get("upload_id"))
        if request.method == "POST" and request.query.get("ifGenerationMatch") == "0":
            name = re.search(rb'"name": "(.*?)"', request.body)[1].decode()
            absent = f"{request.path.removeprefix('/upload')}/{quote(name, safe='')}"
        if absent and forward(Request("GET", absent, {}, b""), self.emulator).status == 200:
            return Reply(412, {"error": {"message": "A pre-condition did not hold."}})
        reply = forward(request, self.emulator)
        headers = dict(reply.headers)
        if session := headers.get("Location"):
            self.sessions[session.rpartition("upload_id=")[2]] = absent
            headers["Location"] = re.sub("//[^/]+", f"//{request.headers['Host']}", session)
        if reply.status == 400 and b"crc32c" in reply.body.lower():
            return Reply(400, {"error": {"message": "Provided CRC32C doesn't match."}})
        return reply._replace(headers=headers.items())


class Azure:
    """The container "box" of the account "acme". Of a shared key, it checks only the name."""

    KEY = base64.b64encode(b"dummy-account-key").decode()
    TIME = "Tue, 01 Dec 2026 10:00:00 GMT"

    def __init__(self):
        self.blobs, self.blocks = {}, {}

    def __call__(self, request):
        query, headers = request.query, request.headers
        _, _, container, *name = request.path.split("/", 3)
        if not self.is_allowed(request):
            return self.error(403, "AuthenticationFailed")
        if container != "box":
            return self.error(404, "ContainerNotFound")
        if not (name := "".join(name)):
            return self.listing(query)
        if query.get("comp") == "block":
            data = request.body
            if source := headers.get("x-ms-copy-source"):
                first, last = map(int, headers["x-ms-source-range"][6:].split("-"))
                asked = {"Authorization": headers.get("x-ms-copy-source-authorization", "")}
                data = self(Request("GET", source, asked, b"")).body[first : last + 1]
            digest = base64.b64encode(hashlib.md5(data).digest()).decode()
            if headers.get("Content-MD5", digest) != digest:
                return self.error(400, "Md5Mismatch")
            self.blocks[query["blockid"]] = data
            return Reply(201, headers=[("Content-MD5", digest)])
        if query.get("comp") == "blocklist":
            if headers.get("If-None-Match") == "*" and name in self.blobs:
                return self.error(409, "BlobAlreadyExists")
            data = b"".join(self.blocks[id.text] for id in ElementTree.fromstring(request.body))
            metadata = [pair for pair in headers.items() if pair[0].startswith("x-ms-meta-")]
            self.blobs[name] = data, [*metadata, ("ETag", f'"{hash(data)}"')]
            return Reply(201)
        if name not in self.blobs:
            return self.error(404, "BlobNotFound")
        if request.method == "DELETE":
            del self.blobs[name]
            return Reply(202)
        data, facts = self.blobs[name]
        if not (part := re.fullmatch(r"bytes=(\d+)-(\d+)", headers.get("Range", ""))):
            return Reply(200, data, [*facts, ("x-ms-blob-type", "BlockBlob")])
        first, last = int(part[1]), min(int(part[2]), len(data) - 1)
        where = ("Content-Range", f"bytes {first}-{last}/{len(data)}")
        return Reply(206, data[first : last + 1], [*facts, where])

    def is_allowed(self, request):
        from azure.storage.blob import generate_container_sas

        if "sig" not in (query := request.query):
            given = request.headers.get("Authorization", "")
            return given.startswith("SharedKey acme:") or given == "Bearer dummy-token"
        sas = generate_container_sas(
            "acme", "box", self.KEY, permission=query["sp"], expiry=query["se"]
        )
        may = request.method in ("GET", "HEAD") or "w" in query["sp"]
        return may and dict(parse_qsl(sas))["sig"] == query["sig"]

    def listing(self, query):
        """In pages of three."""
        prefix, items = query.get("prefix", ""), {}
        for name, (data, headers) in self.blobs.items():
            folder, slash, _ = name.removeprefix(prefix).partition("/")
            if slash and "delimiter" in query:
                item = f"<BlobPrefix><Name>{escape(prefix + folder)}/</Name></BlobPrefix>"
                items[f"{prefix}{folder}/" * name.startswith(prefix)] = item
            elif name.startswith(prefix):
                items[name] = (
                    f"<Blob><Name>{escape(name)}</Name><Properties><Etag>{headers[-1][1]}</Etag>"
                    f"<Last-Modified>{self.TIME}</Last-Modified><BlobType>BlockBlob</BlobType>"
                    f"<Content-Length>{len(data)}</Content-Length></Properties></Blob>"
                )
        names = sorted(name for name in items if name > query.get("marker", ""))
        page, marker = "".join(map(items.get, names[:3])), escape(names[2]) if names[3:] else ""
        text = f"<Prefix>{escape(prefix)}</Prefix><Blobs>{page}</Blobs>"
        text += f"<NextMarker>{marker}</NextMarker>"
        text = f'<EnumerationResults ContainerName="box">{text}</EnumerationResults>'
        return Reply(200, text, [("Content-Type", "application/xml")])

    def error(self, status, code):
        text = f"<Error><Code>{code}</Code><Message>It failed.\nRequestId:1</Message></Error>"
        return Reply(status, text, [("x-ms-error-code", code), ("Content-Type", "application/xml")])


class Hub:
    """The private data set "acme/data". Its files are served from another host, by a redirect."""

    TOKEN = "hf_dummy_token"

    def __init__(self, web):
        self.web, self.revisions = web, {}

    def commit(self, revision="main"):
        """Returns the folder for the new commit's files."""
        sha = hashlib.sha1(str(len([*self.web.root.iterdir()])).encode()).hexdigest()
        self.revisions |= {revision: sha, sha: sha}
        (self.web.root / sha).mkdir()
        return self.web.root / sha

    def __call__(self, request):
        pattern = r"(?:/api)?/datasets/acme/data/(\w+)/([^/]+)/?(.*)"
        found = re.fullmatch(pattern, urlsplit(request.target).path)
        if not found or request.headers.get("Authorization") != f"Bearer {self.TOKEN}":
            return Reply(401, {"error": "Invalid username or password."})
        action, revision, path = map(unquote, found.groups())
        if not (sha := self.revisions.get(revision)):
            return Reply(
                404,
                {"error": f"Invalid rev id: {revision}"},
                [("X-Error-Code", "RevisionNotFound")],
            )
        if action == "revision":
            return Reply(200, {"id": "acme/data", "sha": sha})
        if not (place := self.web.root / sha / path).exists():
            return Reply(404, {"error": "Entry not found"}, [("X-Error-Code", "EntryNotFound")])
        if action == "resolve":
            return Reply(302, headers=[("Location", f"{self.web.url}{sha}/{quote(path)}?sig=1")])
        children = place.glob("**/*" if request.query["recursive"].lower() == "true" else "*")
        return Reply(200, [self.describe(child, sha) for child in sorted(children, reverse=True)])

    def describe(self, path, sha):
        name = str(path.relative_to(self.web.root / sha))
        kind = "file" if path.is_file() else "directory"
        return {"type": kind, "path": name, "size": path.stat().st_size, "oid": sha}
