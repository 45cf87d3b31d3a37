"""Buckets and web servers. tests/conftest.py offers these to every test."""

import contextlib

import pytest

from benchmarks.simulated_bucket import simulated_bucket
from tests.remote import scripted, servers


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return servers.Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def tls_s3_server(tmp_path_factory, certificates):
    with servers.minio(tmp_path_factory.mktemp("tls-s3"), certificates) as server:
        yield server


@pytest.fixture
def fresh_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("DLSTORE_CACHE", str(folder))
    return folder


def new_bucket(server, monkeypatch):
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return server.new_bucket()


@pytest.fixture
def bucket(s3_server, monkeypatch, fresh_cache):
    """A new `servers.Bucket`, with the environment set for it."""
    return new_bucket(s3_server, monkeypatch)


@pytest.fixture
def tls_bucket(tls_s3_server, monkeypatch, fresh_cache):
    return new_bucket(tls_s3_server, monkeypatch)


@pytest.fixture
def web(tmp_path_factory, fresh_cache):
    """Serves the folder `root` at `url`, with ranges and with a page for each folder."""
    with servers.nginx(tmp_path_factory.mktemp("web")) as server:
        yield server


@pytest.fixture
def tls_web(tmp_path_factory, certificates, monkeypatch, fresh_cache):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.authority))
    with servers.nginx(tmp_path_factory.mktemp("web"), certificates=certificates) as server:
        yield server


@pytest.fixture
def moody(tmp_path_factory, fresh_cache):
    """Serves `root` at `url` as `script` says, and lists the `requests`."""
    with scripted.scripted(tmp_path_factory.mktemp("moody")) as server:
        yield server


@pytest.fixture
def simulated(tmp_path_factory, monkeypatch, fresh_cache):
    """Starts the simulated bucket with some options. `root / "data"` is s3://data/."""
    root = tmp_path_factory.mktemp("simulated")
    (root / "data").mkdir()

    def start(latency=1, **options):
        server = stack.enter_context(simulated_bucket(root, latency=latency, **options))
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        return server

    with contextlib.ExitStack() as stack:
        yield start
