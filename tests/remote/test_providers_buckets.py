"""What s3://, gs:// and az:// must all do."""

import itertools
import logging
import os
import pickle
import threading

import pytest

from dlstore.remote.providers import bucket
from dlstore.remote.urls import Url
from tests.remote.fetching import all_text_of, fetch, keys
from tests.remote.mocks import Azure, Reply
from tests.remote.servers import SECRET

ODD_KEYS = ["a b", "year=2024/x", "a+b", "100%", "%41", "a#b", "a?b=c", "é/数据", "a&b;c", "~k"]


@pytest.fixture(params=["s3", "gcs", "azure"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def root(server):
    return Url.parse(server.root, server.options)


@pytest.fixture(params=["small", "large"])
def file(request):
    return request.getfixturevalue(request.param)


def test_odd_keys_are_written_listed_read_copied_and_deleted(root, small):
    for key in ODD_KEYS:
        small.write_bytes(key.encode())
        (root / key).upload(small, overwrite=False)
        (root / "copy").copy_from(root / key)
        assert fetch(root / key) == fetch(root / "copy") == key.encode()
    (root / "copy").delete()
    (root / "copy").delete()
    assert keys(root, recursive=True) == sorted(ODD_KEYS)


def test_a_listing_has_objects_and_their_facts(root, small):
    for key in ("set/a", "set/b", "set/inner/c", "settle"):
        (root / key).upload(small, overwrite=False)
    assert keys(root / "set/") == ["set/a", "set/b"]
    assert keys(root / "set/", recursive=True, after="set/a")[-2:] == ["set/b", "set/inner/c"]
    assert keys(root / "absent/") == []
    [before] = (root / "set/a").list()
    small.write_bytes(b"")
    (root / "set/a").upload(small, overwrite=True)
    [after] = (root / "set/a").list()
    assert (before.size, after.size) == (5, 0)
    assert before.version != after.version
    assert 10**18 < before.modified_ns <= after.modified_ns


@pytest.mark.parametrize("kind", ["s3", "gcs"])
def test_a_listing_goes_on_from_page_to_page(kind, request):
    def page(request):
        number = int(request.query.get("continuation-token", request.query.get("pageToken", 0)))
        when, has_more = "2026-12-01T10:00:00.000Z", number < 2
        if kind == "gcs":
            item = {"name": str(number), "size": "1", "generation": "1", "updated": when}
            return Reply(
                200, {"items": [item]} | ({"nextPageToken": str(number + 1)} if has_more else {})
            )
        text = f"<Contents><Key>{number}</Key><Size>1</Size><LastModified>{when}</LastModified>"
        text += f"</Contents><IsTruncated>{str(has_more).lower()}</IsTruncated>"
        text += f"<NextContinuationToken>{number + 1}</NextContinuationToken>"
        return Reply(200, f"<ListBucketResult>{text}</ListBucketResult>")

    (server := request.getfixturevalue(kind)).answer = page
    assert keys(Url.parse(server.root, server.options)) == ["0", "1", "2"]


def test_an_upload_replaces_only_when_told_to(root, file):
    url, steps, old = root / "a", [], file.read_bytes()
    url.upload(file, False, steps.append)
    assert (sum(steps), len(steps)) == (len(old), 1 + (file.name == "large"))
    file.write_bytes(old[::-1])
    with pytest.raises(FileExistsError, match=str(url)):
        url.upload(file, overwrite=False)
    assert fetch(url) == old
    url.upload(file, overwrite=True)
    (root / "b").copy_from(url)
    assert fetch(url) == fetch(root / "b") == old[::-1]


def test_an_object_that_appears_during_an_upload_is_kept(root, file, tmp_path, monkeypatch):
    def race_and_read(*arguments, read=bucket.read):
        monkeypatch.setattr(bucket, "read", read)
        (root / "a").upload(rival, overwrite=True)
        return read(*arguments)

    (rival := tmp_path / "rival").write_bytes(b"rival")
    monkeypatch.setattr(bucket, "read", race_and_read)
    with pytest.raises(FileExistsError):
        (root / "a").upload(file, overwrite=False)
    assert fetch(root / "a") == b"rival"


def test_an_interrupted_upload_does_not_appear(root, large):
    def interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        (root / "a").upload(large, True, interrupt)
    assert keys(root) == []


def test_busy_replies_are_tried_again(server, root, large):
    answer, busy = server.answer, set()

    def fail_each_once(request):
        which = (request.method, request.target, request.headers.get("Content-Range"))
        if which in busy:
            return answer(request)
        busy.add(which)
        return Reply(503)

    server.answer = fail_each_once
    (root / "a").upload(large, overwrite=False)
    assert keys(root) == ["a"]
    with pytest.raises(TimeoutError, match=f"still busy.*{root}"):
        server.answer = lambda _: Reply(503)
        keys(Url.parse(server.root, server.options | {"timeout": 0.2}))
    server.answer = answer
    assert fetch(root / "a") == large.read_bytes()


def test_an_upload_whose_reply_is_lost_knows_its_own_object(server, root, small):
    answer, lost = server.answer, []

    def lose_the_commit(request):
        reply = answer(request)
        if not lost and (
            "If-None-Match" in request.headers or "ifGenerationMatch" in request.query
        ):
            return lost.append(reply)
        return reply

    server.answer = lose_the_commit
    (root / "a").upload(small, overwrite=False)
    assert lost
    assert fetch(root / "a") == b"small"


def test_content_that_is_damaged_on_the_way_is_sent_again(server, root, small):
    answer, count = server.answer, itertools.count()

    def damage_once(request):
        if b"small" in request.body and next(count) == 0:
            request = request._replace(body=request.body.replace(b"small", b"smell"))
        return answer(request)

    server.answer = damage_once
    (root / "a").upload(small, overwrite=True)
    assert (fetch(root / "a"), next(count)) == (b"small", 2)


def test_errors_name_the_url_and_the_cause(server, root, small):
    absent = Url.parse(server.root.replace("://", "://absent-"), server.options)
    with pytest.raises(FileNotFoundError, match=str(absent)):
        keys(absent)
    with pytest.raises(FileNotFoundError, match=f"{root}absent"):
        (root / "a").copy_from(root / "absent")
    with pytest.raises(PermissionError, match=f"access denied.*{root}"):
        keys(Url.parse(server.root, server.options | {"anon": True}))
    nowhere = Url.parse(server.root, server.options | {"endpoint_url": "http://127.0.0.1:1"})
    with pytest.raises(ConnectionError, match=f"cannot reach the server.*{root}a") as caught:
        (nowhere / "a").upload(small, overwrite=True)
    assert caught.value.__context__ is None


def test_no_secret_is_logged_shown_or_pickled(server, root, small, caplog):
    caplog.set_level(logging.DEBUG)
    (root / "a").upload(small, overwrite=False)
    assert keys(root) == ["a"]
    address, secrets = (root / "a").address(), [SECRET, Azure.KEY, "dummy-token"]
    secrets += [address.url[-20:]] if "gs" not in root.root else []
    server.answer = lambda request: Reply(400, {"error": {"message": str(request.headers)}})
    with pytest.raises(OSError) as caught:
        keys(root)
    shown = [caplog.text, all_text_of(caught.value), repr((root, root.provider, address))]
    for text in [*shown, pickle.dumps(root).decode("latin1")]:
        assert not [secret for secret in [*secrets, "Signature"] if secret in text]


def test_a_listing_leaves_no_thread_for_a_fork_to_interrupt(root, monkeypatch):
    starters, start = [], threading.Thread.start

    def watched(thread):
        starters.append(threading.current_thread())
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", watched)
    keys(root)
    assert threading.current_thread() not in starters


def test_a_forked_child_shares_no_connection(server, root):
    keys(root)
    parents = set(server.peers)
    server.peers.clear()
    if not (child := os.fork()):
        try:
            os._exit(len(keys(root)))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert server.peers and not parents & set(server.peers)
    keys(root)
    assert server.peers[-1] in parents


@pytest.mark.parametrize("size", [bucket.PART_BYTES + 1, 200 << 30, 5 << 40])
def test_parts_are_within_the_limits_of_s3(size):
    for parts in map(bucket.Upload("a", size).parts, (bucket.PART_BYTES, bucket.COPY_BYTES)):
        assert len(parts) <= 10_000
        assert sum(map(len, parts)) == parts[-1].stop == size
        assert all(5 << 20 <= len(part) <= 5 << 30 for part in parts[:-1])
