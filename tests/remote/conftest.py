"""Files to upload, and the providers besides S3. fixtures.py has the buckets and web servers."""

import os
import sys
import uuid

import pytest

from dlstore.remote.providers import bucket as uploads
from tests.remote import mocks, servers

PART = 5 << 20


@pytest.fixture
def small(tmp_path):
    (path := tmp_path / "small").write_bytes(b"small")
    return path


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Two parts."""
    monkeypatch.setattr(uploads, "PART_BYTES", PART)
    monkeypatch.setattr(uploads, "COPY_BYTES", PART)
    (path := tmp_path / "large").write_bytes(os.urandom(2 * PART - 9))
    return path


@pytest.fixture(scope="session")
def gcs_emulator(tmp_path_factory):
    port, log = servers.free_port(), tmp_path_factory.mktemp("gcs") / "log"
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--in-memory", "--quiet"]
    with servers.running([*command, "--host", "127.0.0.1", "--port", port], port, log):
        yield f"http://127.0.0.1:{port}"


# Each of these is a `mocks.serving` server with a `root` URL and the `options` that reach it.


@pytest.fixture
def s3(bucket):
    with mocks.serving(lambda request: mocks.forward(request, bucket.endpoint)) as server:
        server.root = bucket.url
        server.options = {"endpoint_url": server.url, "key": servers.KEY, "secret": servers.SECRET}
        yield server


@pytest.fixture
def gcs(gcs_emulator, fresh_cache):
    name = f"bucket-{uuid.uuid4().hex[:12]}"
    headers, body = {"Content-Type": "application/json"}, b'{"name": "%s"}' % name.encode()
    mocks.forward(mocks.Request("POST", "/storage/v1/b", headers, body), gcs_emulator)
    with mocks.serving(mocks.GoogleFront(gcs_emulator)) as server:
        server.root = f"gs://{name}/"
        server.options = {"endpoint_url": server.url, "token": "dummy-token"}
        yield server


@pytest.fixture
def azure(fresh_cache):
    with mocks.serving(mocks.Azure()) as server:
        text = f"AccountName=acme;AccountKey={mocks.Azure.KEY};BlobEndpoint={server.url}/acme"
        server.root, server.options = "az://box/", {"connection_string": text}
        yield server


@pytest.fixture
def hub(web, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    with mocks.serving(mocks.Hub(web)) as server:
        server.root = "hf://datasets/acme/data/"
        server.options = {"endpoint": server.url, "token": mocks.Hub.TOKEN}
        yield server
