"""Servers that are busy, broken or unwilling, and objects that change."""

import contextlib
import itertools
import json
import pickle
import shutil
import signal
import threading
import traceback

import pytest

import dlstore
from dlstore import ArenaDataset, CorruptError, Loader
from dlstore.remote.providers import credentials
from tests.remote import scripted, servers
from tests.remote.stores import SIZE, is_right, labels_of, write

SOON = {"timeout": 0.3}


def patiently(attempt):
    """On a busy machine, a server that is well can be slower than SOON."""
    for _ in range(50):
        with contextlib.suppress(TimeoutError):
            return attempt()
    return attempt()


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_every_record_is_right_among_faults(simulated, shuffle):
    server = simulated(faults=0.2)
    write(server.root / "data/set", 200, shard_size="2MB", shuffle=True)
    loader = Loader(ArenaDataset("s3://data/set"), 16, shuffle, window="4MiB")
    assert sorted(labels_of(loader)) == list(range(200))
    assert server.stats()["faults"] > 10 and loader.stats()["retries"] > 5


FAULTS = {
    "busy": lambda request: request.answer(503, b"<Code>SlowDown</Code>"),
    "throttled": lambda request: request.answer(429, headers={"Retry-After": "0"}),
    "cut": lambda request: request.cut(),
    "hung up": lambda request: setattr(request, "close_connection", True) or True,
    "stalled": lambda request: request.stall(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_tried_again_from_where_it_struck(moody, fault):
    write(moody.root / "a.dls", 2)
    ds, turns = ArenaDataset(moody.url + "a.dls"), itertools.count()
    moody.script = lambda r: len(r.body) > 50_000 and next(turns) == 0 and FAULTS[fault](r)
    assert is_right(ds[1])
    assert next(turns) == 2 and ds.stats()["bytes_fetched"] < 1.3 * SIZE


@pytest.mark.parametrize("fault", [name for name in FAULTS if name != "cut"])
def test_a_lasting_fault_is_an_error_that_is_not_skipped(moody, fault):
    write(moody.root / "a.dls", 40)
    ds = patiently(lambda: ArenaDataset(moody.url + "a.dls", storage_options=SOON))
    moody.script = FAULTS[fault]
    with pytest.raises(OSError, match=r"a\.dls: .*gave up after"):
        list(Loader(ds, 8, on_error="skip"))
    moody.script = lambda request: None
    assert patiently(lambda: labels_of(Loader(ds, 8))) == list(range(40))


def test_bytes_that_are_damaged_on_the_way_are_fetched_again(moody):
    write(moody.root / "a.dls", 2)
    ds, turns = ArenaDataset(moody.url + "a.dls"), itertools.count()

    def flip(request):
        if len(request.body) > 50_000 and next(turns) == 0:
            request.body = request.body[:9000] + b"flipped" + request.body[9007:]

    moody.script = flip
    assert is_right(ds[1]) and next(turns) == 2


def test_a_damaged_object_is_named_with_its_record(web):
    write(web.root / "a.dls", 4).close()
    with open(web.root / "a.dls", "r+b") as file:
        file.seek(int(2.5 * SIZE))
        file.write(b"damage")
    with pytest.raises(CorruptError, match=r"a\.dls: record 2: the page at byte"):
        ArenaDataset(web.url + "a.dls")[2]
    assert ArenaDataset(web.url + "a.dls", verify=False)[2]["label"] == 2
    with pytest.warns(UserWarning, match="skipped record 2"):
        assert len(labels_of(Loader(ArenaDataset(web.url + "a.dls"), 4, on_error="skip"))) == 4


@pytest.mark.parametrize("server", ["bucket", "web", "no version"])
@pytest.mark.parametrize("count", [8, 9])
def test_a_replaced_object_is_an_error(request, tmp_path, server, count):
    write(tmp_path / "old.dls", 8)
    write(tmp_path / "new.dls", count, first=7)
    place = request.getfixturevalue("moody" if server == "no version" else server)
    place.script = lambda request: request.extra.pop("ETag") and None

    def put(name):  # within one second, so that nginx gives both one version
        if server == "bucket":
            return place.put(tmp_path / name, "a.dls")
        return shutil.copy(tmp_path / name, place.root / "a.dls") and place.url + "a.dls"

    ds = ArenaDataset(url := put("old.dls"))
    assert ds[0]["label"] == 0
    put("old.dls")  # the same bytes again do no harm
    assert ds[2]["label"] == 2
    saved = pickle.dumps(ds)
    put("new.dls")
    for reader in (ds, pickle.loads(saved)):
        with pytest.raises(CorruptError, match=r"a\.dls was replaced"):
            reader[5]
    assert ArenaDataset(url)[0]["label"] == 7


def test_servers_that_name_one_content_differently(moody):
    write(moody.root / "a.dls", 8)
    names = itertools.cycle("aaabb")
    moody.script = lambda request: request.extra.update(ETag=next(names))
    assert labels_of(Loader(ArenaDataset(moody.url + "a.dls"), 2)) == list(range(8))


def test_a_server_without_ranges(tmp_path, fresh_cache):
    with servers.nginx(tmp_path, "max_ranges 0;") as web:
        write(web.root / "a.dls", 2)
        with pytest.raises(OSError, match=r"a\.dls: the server does not serve byte ranges"):
            ArenaDataset(web.url + "a.dls")


def test_a_range_other_than_that_asked_for_is_refused(moody):
    write(moody.root / "a.dls", 2)
    ds = ArenaDataset(moody.url + "a.dls")
    moody.script = lambda request: request.extra.update({"Content-Range": "bytes 1-9/99"})
    with pytest.raises(OSError, match="byte ranges"):
        ds[0]


def test_nobody_listens(fresh_cache):
    url = f"http://127.0.0.1:{servers.free_port()}/a.dls"
    with pytest.raises(ConnectionRefusedError, match=f"{url}: Couldn't connect|{url}: Could not"):
        ArenaDataset(url)


def test_tls_is_verified(tls_web, monkeypatch):
    write(tls_web.root / "a.dls", 1)
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(OSError, match=r"a\.dls: TLS verification failed"):
        ArenaDataset(tls_web.url + "a.dls")


def test_a_wrong_key_is_denied_and_no_secret_is_shown_or_kept(bucket, tmp_path, fresh_cache):
    write(tmp_path / "a.dls", 3)
    url = bucket.put(tmp_path / "a.dls", "a.dls")
    with pytest.raises(PermissionError, match=f"{url}: access is denied") as raised:
        ArenaDataset(url, storage_options={"key": servers.KEY, "secret": "wrong-" + servers.SECRET})
    ds = ArenaDataset(url, storage_options={"key": servers.KEY, "secret": servers.SECRET})
    loader = Loader(ds, 1, shuffle=True)
    assert len(labels_of(loader)) == 3
    shown = [*traceback.format_exception(raised.value)[-1:], repr(ds), str(loader.state_dict())]
    kept = pickle.dumps(loader) + next(fresh_cache.iterdir()).read_bytes() + "".join(shown).encode()
    assert not any(word.encode() in kept for word in (servers.SECRET, servers.KEY, "Signature="))


def test_a_wrong_region_is_named(tmp_path, monkeypatch, fresh_cache):
    write(tmp_path / "a.dls", 1)
    with servers.minio(tmp_path, region="eu-north-1") as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.endpoint)
        url = server.new_bucket().put(tmp_path / "a.dls", "a.dls")
        with pytest.raises(OSError, match=f"{url}.*region.*eu-north-1"):
            ArenaDataset(url, storage_options={"region": "us-west-2"})


def test_credentials_that_run_out_are_renewed(moody, tmp_path, monkeypatch):
    write(moody.root / "data/a.dls", 30)
    keys = tmp_path / "keys.json"
    (tmp_path / "config").write_text(f"[default]\ncredential_process = cat {keys}\n")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_ENDPOINT_URL", moody.url)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    def issue(key):
        keys.write_text(json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": "dummy"}))
        refusal = b"<Error><Code>AccessDenied</Code></Error>"
        moody.script = lambda request: key not in request.path and request.answer(403, refusal)

    issue("first-key")
    ds = ArenaDataset("s3://data/a.dls")
    assert is_right(ds[0])
    monkeypatch.setattr(credentials, "STORM_SECONDS", 0)
    issue("second-key")
    assert labels_of(Loader(ds, 8)) == list(range(30))
    moody.script = lambda request: request.answer(403, b"<Error><Code>No</Code></Error>")
    with pytest.raises(PermissionError, match=r"s3://data/a\.dls: access is denied"):
        ArenaDataset("s3://data/a.dls")


@pytest.mark.parametrize("is_for_one_range", [False, True])
def test_a_redirect_carries_no_credentials_to_another_server(moody, is_for_one_range):
    write(moody.root / "a.dls", 10)
    with scripted.scripted(moody.root) as mirror:
        moody.script = lambda request: request.answer(
            302, headers={"Location": f"{mirror.url}a.dls?{request.headers['Range']}"}
        )
        mirror.script = lambda r: (
            is_for_one_range and not r.path.endswith(r.headers["Range"]) and r.answer(403)
        )
        secrets = {"Authorization": "Bearer dummy", "X-Key": "dummy"}
        ds = ArenaDataset(moody.url + "a.dls", storage_options={"headers": secrets})
        assert all(is_right(ds[index]) for index in (9, 0, 4))
    assert all(request["X-Key"] for request in moody.requests)
    assert not any(request[name] for request in mirror.requests for name in secrets)
    assert (len(moody.requests) > 3) == is_for_one_range


def test_a_redirect_to_tls_trusts_the_chosen_authority(moody, tls_web):
    write(tls_web.root / "a.dls", 1)
    moody.script = lambda request: request.answer(301, headers={"Location": tls_web.url + "a.dls"})
    assert is_right(ArenaDataset(moody.url + "a.dls")[0])


def test_bad_redirects(moody, tmp_path, certificates, monkeypatch):
    moody.script = lambda request: request.answer(307, headers={"Location": "/a.dls"})
    with pytest.raises(OSError, match="redirects in circles"):
        ArenaDataset(moody.url + "a.dls")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.authority))
    with (
        servers.nginx(tmp_path, f"return 302 {moody.url}a.dls;", certificates) as web,
        pytest.raises(OSError, match="without TLS"),
    ):
        ArenaDataset(web.url + "a.dls")


READS = {
    "item": lambda ds: ds[3],
    "batch": lambda ds: ds.batch([1, 5]),
    "loader": lambda ds: list(Loader(ds, 2)),
    "own order": lambda ds: list(Loader(ds, 2, sampler=[4, 1, 2])),
    "shapes": lambda ds: ds.shapes("data"),
    "column": lambda ds: ds.column("text"),
}


@pytest.mark.parametrize("read", READS)
def test_a_wait_lets_threads_run_and_hears_ctrl_c(moody, read):
    write(moody.root / "a.dls", 8)
    ds, turns = ArenaDataset(moody.url + "a.dls"), itertools.count()

    def hold(request):  # this server needs the GIL too
        if next(turns) == 0:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return moody.has_ended.wait() or True

    moody.script = hold
    with pytest.raises(KeyboardInterrupt):
        READS[read](ds)
    moody.script = lambda request: None
    assert labels_of(Loader(ds, 2)) == list(range(8))


def same(sample):
    return sample


def reads_it(index):
    return OPENED[0][index]


OPENED = []


SKIPPING = {
    "loader": lambda ds, out: list(Loader(ds, 1, on_error="skip")),
    "workers": lambda ds, out: list(Loader(ds, 1, on_error="skip", num_workers=1)),
    "build": lambda ds, out: dlstore.build(ds, out, on_error="skip", quiet=True),
    "by index": lambda ds, out: (
        OPENED.insert(0, ds)
        or dlstore.build(range(8), out, transform=reads_it, workers=0, on_error="skip", quiet=True)
    ),
    "map": lambda ds, out: dlstore.build(ds, out, transform=same, on_error="skip", quiet=True),
}


@pytest.mark.parametrize("transform", [None, same])
@pytest.mark.parametrize("use", SKIPPING)
@pytest.mark.parametrize("fault", ["denied", "replaced"])
def test_no_record_is_skipped_for_a_servers_fault(moody, tmp_path, use, transform, fault):
    write(moody.root / "a.dls", 8)
    ds = ArenaDataset(moody.url + "a.dls", transform)
    assert len(list(ds[:3])) == 3
    if fault == "denied":
        moody.script = lambda request: request.answer(403)
    else:
        write(moody.root / "a.dls", 8, first=7, overwrite=True)
    with pytest.raises((PermissionError, CorruptError), match=fault):
        SKIPPING[use](ds, tmp_path / "out.dls")
    assert not (tmp_path / "out.dls").exists()


@pytest.mark.parametrize("name", ["key", "token"])
def test_a_credential_with_a_line_break_is_not_shown(bucket, name):
    options = {"key": "dummy", "secret": "dummy", name: "hidden-word\r"}
    with pytest.raises(PermissionError, match="line break") as raised:
        ArenaDataset(bucket.url + "set/", storage_options=options)
    assert "hidden-word" not in str(raised.value)
