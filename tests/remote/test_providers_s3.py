"""s3:// against MinIO."""

import os

import pytest

from dlstore.remote.providers import parts, s3
from dlstore.remote.urls import Url
from tests.remote import servers
from tests.remote.fetching import all_text_of, fetch, keys
from tests.remote.servers import KEY, SECRET

ODD_KEYS = ["a b", "year=2024/x", "a+b", "100%", "%41", "a#b", "a?b=c", "é/数据", "a&b;c", "~k"]
PART = 5 << 20


@pytest.fixture
def small(tmp_path):
    (path := tmp_path / "small").write_bytes(b"small")
    return path


@pytest.fixture
def large(tmp_path, monkeypatch):
    """Three parts."""
    monkeypatch.setattr(parts, "PART_BYTES", PART)
    monkeypatch.setattr(s3, "COPY_BYTES", PART)
    (path := tmp_path / "large").write_bytes(os.urandom(2 * PART + 9))
    return path


@pytest.fixture(params=["small", "large"])
def file(request):
    return request.getfixturevalue(request.param)


def test_odd_keys_are_written_listed_read_copied_and_deleted(bucket, small):
    root = Url.parse(bucket.url)
    for key in ODD_KEYS:
        small.write_bytes(key.encode())
        Url.parse(bucket.url + key).upload(small, overwrite=False)
        (root / "copy").copy_from(root / key)
        assert fetch(root / key) == fetch(root / "copy") == bucket.get(key) == key.encode()
    (root / "copy").delete()
    (root / "copy").delete()
    assert keys(root, recursive=True) == bucket.keys() == sorted(ODD_KEYS)


def test_a_listing_has_objects_and_their_facts(bucket, small):
    for key in ("set/a", "set/b", "set/inner/c", "settle"):
        bucket.put(small, key)
    folder = Url.parse(bucket.url + "set/")
    assert keys(folder) == ["set/a", "set/b"]
    assert keys(folder, recursive=True, after="set/a") == ["set/b", "set/inner/c"]
    head, entry = bucket.client.head_object(Bucket=bucket.name, Key="set/a"), next(folder.list())
    assert (entry.size, entry.version) == (5, head["ETag"])
    assert entry.modified_ns // 10**9 == head["LastModified"].timestamp()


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


def test_an_upload_replaces_only_when_told_to(bucket, file):
    url, steps = Url.parse(bucket.url + "a"), []
    url.upload(file, False, steps.append)
    old = file.read_bytes()
    assert sum(steps) == len(old)
    file.write_bytes(old[::-1])
    with pytest.raises(FileExistsError, match=str(url)):
        url.upload(file, overwrite=False)
    assert bucket.get("a") == old
    url.upload(file, overwrite=True)
    (url.parent / "b").copy_from(url)
    assert bucket.get("a") == bucket.get("b") == old[::-1]


def test_an_object_that_appears_during_an_upload_is_kept(bucket, file, monkeypatch):
    def read_and_race(*arguments, read=parts.read):
        bucket.client.put_object(Bucket=bucket.name, Key="a", Body=b"rival")
        return read(*arguments)

    monkeypatch.setattr(parts, "read", read_and_race)
    with pytest.raises(FileExistsError):
        Url.parse(bucket.url + "a").upload(file, overwrite=False)
    assert (bucket.get("a"), bucket.unfinished_uploads()) == (b"rival", [])


def test_an_interrupted_upload_leaves_nothing(bucket, large):
    def interrupt(_):
        assert bucket.unfinished_uploads()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Url.parse(bucket.url + "a").upload(large, True, interrupt)
    assert (bucket.keys(), bucket.unfinished_uploads()) == ([], [])


@pytest.mark.parametrize("size", [parts.PART_BYTES + 1, 200 << 30, 5 << 40])
def test_parts_are_within_the_limits_of_s3(size):
    for pieces in (parts.parts_of(size, step) for step in (parts.PART_BYTES, s3.COPY_BYTES)):
        assert len(pieces) <= 10_000
        assert sum(map(len, pieces)) == pieces[-1].stop == size
        assert all(5 << 20 <= len(piece) <= 5 << 30 for piece in pieces[:-1])
