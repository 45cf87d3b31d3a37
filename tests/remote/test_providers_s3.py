"""s3:// against MinIO."""

import os

import boto3
import botocore.auth
import pytest
from botocore.config import Config

from dlstore.remote.urls import Url
from tests.remote import servers
from tests.remote.fetching import all_text_of, fetch, keys
from tests.remote.mocks import Reply, forward, serving
from tests.remote.servers import KEY, SECRET


def test_the_server_checks_signatures(bucket, small):
    text = bucket.put(small, "a")
    assert fetch(Url.parse(text, {"key": KEY, "secret": SECRET})) == b"small"
    assert fetch(Url.parse(text, {"key": KEY, "secret": "another"})) == 403
    assert fetch(Url.parse(text, {"anon": True})) == 403


def test_tls_is_verified(tls_bucket, small, monkeypatch):
    text = tls_bucket.url + "a"
    Url.parse(text).upload(small, overwrite=True)
    assert fetch(Url.parse(text)) == b"small"
    authority = os.environ["AWS_CA_BUNDLE"]
    monkeypatch.delenv("AWS_CA_BUNDLE")
    with pytest.raises(OSError, match=f"certificate is not trusted.*AWS_CA_BUNDLE.*{text}"):
        Url.parse(text).address()
    assert fetch(Url.parse(text, {"client_kwargs": {"verify": authority}})) == b"small"
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", authority)
    assert fetch(Url.parse(text)) == b"small"
    monkeypatch.setenv("SSL_CERT_FILE", authority + ".absent")
    with pytest.raises(OSError, match=r"pem\.absent, is missing"):
        Url.parse(text).address()


def test_errors_name_the_url_and_the_cause(bucket, monkeypatch):
    wrong = Url.parse(bucket.url + "a", {"key": KEY, "secret": "a-wrong-secret"})
    with pytest.raises(PermissionError, match=f"SignatureDoesNotMatch.*{bucket.url}a") as caught:
        keys(wrong)
    assert "a-wrong-secret" not in all_text_of(caught.value)
    assert caught.value.__context__ is None
    for use in (keys, Url.address):
        with pytest.raises(FileNotFoundError, match=r"no such bucket.*s3://absent/a"):
            use(Url.parse("s3://absent/a"))
    with pytest.raises(FileNotFoundError, match=bucket.url + "absent"):
        Url.parse(bucket.url + "a").copy_from(Url.parse(bucket.url + "absent"))
    with pytest.raises(ConnectionError, match=f"cannot reach.*refused.*{bucket.url}"):
        keys(Url.parse(bucket.url, {"endpoint_url": "http://127.0.0.1:1"}))
    assert os.environ["AWS_EC2_METADATA_DISABLED"] == "true"
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    for use in (keys, Url.address):
        with pytest.raises(PermissionError, match=f"no credentials.*anon.*{bucket.url}"):
            use(Url.parse(bucket.url))


def test_the_region_is_found_unless_a_wrong_one_is_given(tmp_path, small, monkeypatch):
    with servers.minio(tmp_path, region="eu-north-1") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        text = server.new_bucket().put(small, "a")
        assert fetch(Url.parse(text)) == b"small"
        assert keys(Url.parse(text, {"timeout": 9})) == ["a"]
        assert fetch(Url.parse(text, {"region": "eu-north-1"})) == b"small"
        monkeypatch.setenv("AWS_REGION", "us-west-2")
        for use in (keys, Url.address):
            with pytest.raises(OSError, match=f"region eu-north-1, not in us-west-2.*{text}"):
                use(Url.parse(text))


def test_a_listing_gives_the_etag_and_the_time(bucket, small):
    [entry] = Url.parse(bucket.put(small, "a")).list()
    head = bucket.client.head_object(Bucket=bucket.name, Key="a")
    assert entry.version == head["ETag"]
    assert entry.modified_ns // 10**9 == head["LastModified"].timestamp()


def test_a_failed_upload_is_aborted(bucket, large):
    def interrupt(_):
        assert bucket.unfinished_uploads()
        raise KeyboardInterrupt

    url = Url.parse(bucket.url + "a")
    with pytest.raises(KeyboardInterrupt):
        url.upload(large, True, interrupt)
    assert (bucket.keys(), bucket.unfinished_uploads()) == ([], [])
    with pytest.raises(FileExistsError):
        url.upload(large, False, lambda _: bucket.put(__file__, "a"))
    assert bucket.unfinished_uploads() == []


@pytest.mark.parametrize("status", [403, 501])
def test_reading_needs_no_listing(bucket, small, status):
    def answer(request):
        return Reply(status) if "list-type" in request.query else forward(request, bucket.endpoint)

    with serving(answer) as front:
        url = Url.parse(bucket.put(small, "a"), {"endpoint_url": front.url})
        assert fetch(url) == fetch(url) == b"small"
        assert len(front.requests) == 3


def test_a_server_without_conditions_still_takes_uploads(bucket, small):
    def refuse_conditions(request):
        if "If-None-Match" in request.headers:
            return Reply(501, "<Error><Code>NotImplemented</Code></Error>")
        return forward(request, bucket.endpoint)

    with serving(refuse_conditions) as front:
        url = Url.parse(bucket.url + "a", {"endpoint_url": front.url})
        url.upload(small, overwrite=False)
        with pytest.raises(FileExistsError):
            url.upload(__file__, overwrite=False)
    assert bucket.get("a") == b"small"


@pytest.mark.parametrize("style", ["path", "virtual"])
def test_an_address_is_the_one_that_botocore_would_make(style, monkeypatch):
    now = botocore.auth.get_current_datetime()
    monkeypatch.setattr(botocore.auth, "get_current_datetime", lambda: now)
    place = {"endpoint_url": "http://localhost:1/base", "region_name": "eu-west-3"}
    s3 = {"s3": {"addressing_style": style}}
    url = Url.parse("s3://name/a b=+%é", {"client_kwargs": place, "config_kwargs": s3})
    url.provider._is_located = True  # so that nothing is sent
    client = boto3.client("s3", **place, config=Config(signature_version="s3v4", **s3))
    expected = client.generate_presigned_url("get_object", {"Bucket": "name", "Key": url.key})
    assert url.address().url == expected
    assert url.address().seconds <= 1800
