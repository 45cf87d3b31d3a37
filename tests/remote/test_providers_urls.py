"""Parsing, options, pickles, and credentials across time and processes."""

import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from dlstore.errors import Error
from dlstore.remote.providers import credentials
from dlstore.remote.urls import Url, is_url
from tests.remote.fetching import all_text_of, fetch, keys
from tests.remote.isolation import is_local
from tests.remote.servers import KEY, SECRET


def test_what_is_a_url():
    assert all(map(is_url, ["s3://b/a", b"HTTPS://localhost", "ftp://a", "simplecache::s3://b"]))
    assert not any(map(is_url, ["a.dls", "/s3:/b", "./s3:/b", "c://a", Path("s3"), ["s3://b"], 3]))
    for mangled in (Path("s3://b/a"), "gs:/b/a", Path("https://localhost/a?hidden")):
        with pytest.raises(ValueError, match="has lost a slash") as caught:
            is_url(mangled)
        assert "hidden" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("ftp://ann:hidden@localhost/a?hidden", None, "ftp://localhost/a: not a URL .* s3://"),
        ("file:///data/a.dls", None, "as a path"),
        ("s3://", None, "name of a bucket"),
        ("s3://key:hidden@bucket/a", None, "belong in storage_options"),
        ("http://ann:hidden/x@localhost/a", None, "percent-encoded"),
        ("az://box/a?sv=1&sig=hidden", None, "sas_token"),
        ("hf://datasets/acme", None, "USER/REPOSITORY"),
        ("s3://b/a", {"secert": "hidden"}, "s3://b/a: storage_options takes .*secret.*'secert'"),
        ("s3://b/a", {"client_kwargs": {"odd": "hidden"}}, "'odd'"),
        ("s3://b/a", {"secret": "hidden"}, "both key and secret"),
        ("s3://b/a", {"anon": "hidden"}, "cannot be a str"),
        ("s3://b/a", {"endpoint_url": "http://a:hidden@localhost"}, "no password"),
        ("s3://b/a", {"client_kwargs": {"verify": False}}, "always verified"),
        ("https://localhost/a?hidden", {"verify": False}, "always verified"),
        ("https://localhost/a", {"headers": {"A": "hidden\r\nB: c"}}, "one line"),
    ],
)
def test_bad_urls_and_options_are_refused_without_their_values(text, options, message):
    with pytest.raises(ValueError, match=message) as caught:
        Url.parse(text, options)
    assert isinstance(caught.value, Error)
    assert "hidden" not in all_text_of(caught.value)


def run(code, data=b""):
    result = subprocess.run([sys.executable, "-c", code], input=data, capture_output=True)
    return (result.stdout + result.stderr).decode()


def test_libraries_are_imported_only_when_used_and_a_missing_one_is_named():
    output = run("""
import sys
sys.modules.update(dict.fromkeys(["botocore", "google", "azure", "huggingface_hub", "urllib3"]))
from dlstore.remote.urls import Url
Url.parse("http://127.0.0.1:1/a").address()
for text in ("s3://b/a", "gs://b/a", "az://b/a", "hf://datasets/u/r/a"):
    try:
        Url.parse(text)
    except ImportError as error:
        print(error)
""")
    starts, extras = ("s3://b/a", "gs://b/a", "az://b/a", "hf://"), ("s3", "gcs", "azure", "hf")
    for line, start, extra in zip(output.splitlines(), starts, extras, strict=True):
        assert line.startswith(start) and line.endswith(f"pip install 'dlstore[{extra}]'")


def test_urls_share_a_provider_and_pickle_compactly():
    texts = [f"s3://b/shard-{i:04}.dls" for i in range(1000)]
    urls = [Url.parse(text, {"key": KEY, "secret": SECRET}) for text in texts]
    loaded = pickle.loads(data := pickle.dumps(urls))
    assert len(data) < 50 * len(urls)
    assert loaded == urls
    assert len({id(url.provider) for url in urls + loaded}) == 1


def test_a_pickle_elsewhere_uses_the_environment_or_says_why_it_is_denied(
    bucket, small, monkeypatch
):
    url = Url.parse(bucket.put(small, "a"), {"key": KEY, "secret": SECRET})
    signed = bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "a"})
    data = pickle.dumps([url, Url.parse(signed)])
    assert KEY.encode() not in data
    assert [*map(fetch, pickle.loads(data))] == [b"small"] * 2
    code = """
import pickle, sys
from tests.remote.fetching import fetch
for url in pickle.load(sys.stdin.buffer):
    try:
        print(reply := fetch(url))
        reply == 403 and fetch(url, was_refused=True)
    except PermissionError as error:
        print(error)
"""
    lines = run(code, data).splitlines()
    assert lines[:2] == ["b'small'", "403"]
    assert "leaves out secrets (query)" in lines[2]
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    assert "leaves out secrets (key, secret)" in run(code, data).splitlines()[1]


class Source:
    """A credential_process that counts its calls."""

    def __init__(self, folder):
        self.keys, self.calls, self.gate = folder / "keys", folder / "calls", folder / "gate"
        wait = f"while [ -e {self.gate} ]; do sleep 0.01; done"
        self.command = f"sh -c 'echo >> {self.calls}; {wait}; cat {self.keys}'"
        self.give(SECRET)

    def give(self, secret, seconds=3600):
        expiry = (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()
        keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": secret, "Expiration": expiry}
        self.keys.write_text(json.dumps(keys))

    def count(self):
        return len(self.calls.read_text())


@pytest.fixture
def source(tmp_path, monkeypatch):
    source = Source(tmp_path)
    (tmp_path / "config").write_text(f"[default]\ncredential_process = {source.command}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    return source


def fetch_all(urls):
    assert [*map(fetch, urls)] == [b"small"] * len(urls)


def in_a_worker(method, urls):
    worker = multiprocessing.get_context(method).Process(target=fetch_all, args=[urls])
    worker.start()
    worker.join(500)
    worker.kill()
    return worker.exitcode


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_inherit_secrets_and_credentials(bucket, small, source, method):
    text = bucket.put(small, "a")
    signed = bucket.client.generate_presigned_url("get_object", {"Bucket": bucket.name, "Key": "a"})
    urls = [Url.parse(text), Url.parse(text, {"key": KEY, "secret": SECRET}), Url.parse(signed)]
    fetch_all(urls)
    source.give("another")
    assert in_a_worker(method, urls) == 0
    assert source.count() == 1


def test_a_fork_during_a_look_up_gets_its_result(bucket, small, source):
    url = Url.parse(bucket.put(small, "a"))
    source.gate.touch()
    (thread := threading.Thread(target=url.address)).start()
    while not source.calls.exists():
        time.sleep(0.01)
    threading.Timer(0.2, source.gate.unlink).start()
    assert in_a_worker("fork", [url]) == 0
    thread.join()
    assert source.count() == 1


def test_credentials_are_renewed_well_before_they_expire(bucket, small, source, monkeypatch):
    source.give(SECRET, seconds=2000)
    url = Url.parse(bucket.put(small, "a"))
    assert 1200 < url.address().seconds <= 1400
    now = time.time()
    monkeypatch.setattr(time, "time", lambda: now + 1500)
    source.keys.write_text("a source that is down")
    assert fetch(url) == fetch(url) == b"small"
    assert source.count() == 2
    monkeypatch.setattr(time, "time", lambda: now + 2100)
    with pytest.raises(OSError, match=str(url)):
        url.address()
    source.give("another")
    assert fetch(url) == 403


def test_a_storm_of_refusals_causes_one_look_up(bucket, small, source, monkeypatch):
    monkeypatch.setattr(credentials, "STORM_SECONDS", 1000)
    url = Url.parse(bucket.put(small, "a"))
    url.address()
    for _ in range(100):
        url.address(was_refused=True)
    assert source.count() == 2


def test_a_rewritten_credentials_file_is_read_again(bucket, small, monkeypatch):
    def write(secret):
        path.write_text(f"[ann]\naws_access_key_id = {KEY}\naws_secret_access_key = {secret}\n")

    monkeypatch.setattr(credentials, "STORM_SECONDS", 0)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(path := small.with_name("credentials")))
    write("an-old-secret")
    text = bucket.put(small, "a")
    reader, lister = (Url.parse(text, {"profile": "ann", "timeout": t}) for t in (8, 9))
    assert fetch(reader) == fetch(lister) == 403
    write(SECRET)
    assert (fetch(reader), fetch(reader, was_refused=True)) == (403, b"small")
    assert keys(lister) == ["a"]


def test_the_tests_are_held_to_loopback():
    assert is_local("127.0.0.1") and is_local(b"localhost") and is_local("::1")
    assert not is_local("192.0.2.1") and not is_local("host.invalid")
    with pytest.raises(RuntimeError, match="only loopback"):
        sys.audit("socket.getaddrinfo", "host.invalid", 80, 0, 0, 0)  # the event alone
    assert os.environ["AWS_ENDPOINT_URL"].startswith("http://127.0.0.1:")
