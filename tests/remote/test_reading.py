"""A remote dataset gives what the local one does, and fetches little more than it gives."""

import io
import pickle
import warnings

import numpy as np
import pytest
from PIL import Image

import dlstore
from dlstore import ArenaDataset, Loader, Sampler, Writer, ops
from tests.remote.stores import SIZE, is_right, labels_of, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:this Loader repeats")


def assert_same(found, expected):
    np.testing.assert_equal(found, expected)


@pytest.fixture(params=["bucket", "tls_bucket", "web", "tls_web"])
def pair(request, tmp_path):
    place = request.getfixturevalue(request.param)
    if hasattr(place, "root"):
        return write(place.root / "a b=c", 40, shard_size="1MB"), place.url + "a%20b=c"
    local = write(tmp_path / "set", 40, shard_size="1MB")
    return local, place.put(tmp_path / "set", "a b=c+d")


def test_every_kind_of_server(pair):
    local, url = pair
    ds = ArenaDataset(url)
    assert (len(ds), ds.metadata, ds.fields) == (40, local.metadata, local.fields)
    assert_same([ds[39], ds[0], *ds[5:30:7]], [local[39], local[0], *local[5:30:7]])
    assert labels_of(Loader(ds, 8, shuffle=True, seed=1)) == list(Sampler(local, seed=1))


@pytest.mark.parametrize("compress", [None, "lz4"])
@pytest.mark.parametrize("size", [10, 3000, SIZE])
def test_views_and_columns(web, compress, size):
    local = write(web.root / "set", 60, size, shard_size=20 * size, compress=compress, shuffle=True)
    reads = [
        lambda ds: list(ds),
        lambda ds: ds.batch([3, 59, 3, 20]),
        lambda ds: (ds.column("label"), ds.column("text"), ds.lengths("data"), ds.source_index),
        lambda ds: ds.shapes("data"),
        lambda ds: (ds.read(7, "data", slice(2, 9)), bytes(ds.buffer(8, "data"))),
        lambda ds: list(ds.windows("data", size // 2, 3 * size)),
        lambda ds: list(ds[ds.column("label") % 5 == 0].with_columns(score=np.arange(12))),
        lambda ds: list(ArenaDataset([ds[50:], local[:2]], fields=("text", "label"))),
        lambda ds: list(pickle.loads(pickle.dumps(ds[::9]))),
    ]
    for number, read in enumerate(reads):
        ds = ArenaDataset(web.url + "set/", cache=web.root.parent / f"cache{number}")
        assert_same(read(ds), read(local))


def with_ops(ds, steps):
    return list(Loader(ds, 8, shuffle=True, seed=0, ops=steps, output="numpy"))


def test_ops_on_images(bucket, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(10, 300, 300, 3), dtype="u1")
    with Writer(tmp_path / "a.dls") as writer:
        for each in pixels:
            Image.fromarray(each).save(photo := io.BytesIO(), "JPEG")
            writer.add(Image.open(photo))
    steps, url = [ops.RandomResizedCrop(32)], bucket.put(tmp_path / "a.dls", "a.dls")
    assert_same(
        with_ops(ArenaDataset(url), steps), with_ops(ArenaDataset(tmp_path / "a.dls"), steps)
    )


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_patches_are_fetched_alone_and_together(web, compression):
    generator = np.random.default_rng()
    with Writer(web.root / "a.dls", compression, kinds="DHW") as writer:
        writer.extend(generator.integers(1 << 20, size=(64, 64, 64)) for _ in range(16))
    ds, steps = ArenaDataset(web.url + "a.dls"), [ops.RandomCrop((4, 8, 8))]
    assert_same(with_ops(ds, steps), with_ops(ArenaDataset(web.root / "a.dls"), steps))
    assert ds.stats()["bytes_fetched"] < (web.root / "a.dls").stat().st_size / 5
    assert ds.stats()["cache_misses"] == 0


def test_a_join_of_remote_and_local(web, tmp_path):
    write(web.root / "a.dls", 30)
    scores = dlstore.build(({"score": -i} for i in range(30)), tmp_path / "b.dls", quiet=True)
    batches = list(Loader(ArenaDataset(web.url + "a.dls").with_columns(scores), 7, shuffle=True))
    assert sorted(labels_of(batches)) == list(range(30))
    assert all((batch["score"] == -batch["label"]).all() for batch in batches)


@pytest.mark.parametrize("shuffle", [False, True, "block"])
def test_an_epoch_fetches_each_byte_once_and_the_next_none(simulated, shuffle):
    server = simulated()
    local = write(server.root / "data/set", 300, shard_size="4MB", shuffle=True)
    options = {"shuffle": shuffle, "seed": 3, "window": "8MiB"}
    loader = Loader(ArenaDataset("s3://data/set"), 16, **options)
    assert labels_of(loader) == labels_of(Loader(local, 16, **options))
    assert 300 * SIZE < (fetched := server.stats()["bytes"]) < 1.1 * 300 * SIZE
    assert sorted(labels_of(loader)) == list(range(300))
    assert server.stats()["bytes"] == fetched
    stats = loader.stats()
    assert 0.99 * fetched < stats["bytes_fetched"] <= fetched and stats["fetch_wait_seconds"] > 0
    assert 0 < stats["requests"] < server.stats()["requests"] and stats["cache_hits"] >= 600


def test_a_block_shuffle_of_small_records_takes_few_requests(simulated):
    server = simulated()
    write(server.root / "data/a.dls", 20_000, 500, shuffle=True)
    ds = ArenaDataset("s3://data/a.dls", cache_size="4MiB")
    batches = list(Loader(ds, 500, shuffle="block", window="1MiB"))
    assert sorted(np.concatenate([b["label"] for b in batches])) == list(range(20_000))
    assert len(labels_of(batches[::8], 500)) == 2500
    assert server.stats()["requests"] < 500


def test_resuming_and_ranks(web):
    local = write(web.root / "set", 200, 20_000, shard_size="1MB", shuffle=True)
    options = {"shuffle": "block", "window": "1MiB", "rank": 1, "world_size": 2}
    first = Loader(local, 10, **options)
    batches = iter(first)
    next(batches), next(batches)
    resumed = Loader(ArenaDataset(web.url + "set"), 10, **options)
    resumed.load_state_dict(first.state_dict())
    assert labels_of(resumed, 20_000) == labels_of(batches, 20_000)


def test_a_selection_or_some_fields_fetch_little_more_than_themselves(simulated):
    server = simulated()
    write(server.root / "data/a.dls", 1000)
    ds = ArenaDataset("s3://data/a.dls")
    assert len(labels_of(Loader(ds[::100], 4, shuffle=True))) == 10
    assert (fetched := server.stats()["bytes"]) < 1.2 * 10 * SIZE
    assert ds.column("text")[999] == "record 999"
    assert len(list(Loader(ArenaDataset(ds, fields=("label", "text")), 100))) == 10
    assert server.stats()["bytes"] - fetched < 0.1 * 1000 * SIZE
    assert ds.stats()["cache_misses"] < 20


def test_windows_fetch_only_their_rows(simulated):
    server = simulated()
    local = write(server.root / "data/a.dls", 40, 1_000_000).windows("data", 1000, 400_000)
    ds = ArenaDataset("s3://data/a.dls").windows("data", 1000, 400_000)
    found, expected = (list(Loader(w, 10, output="numpy")) for w in (ds, local))
    assert_same(found, expected)
    assert server.stats()["bytes"] < 2_000_000 and ds.stats()["cache_misses"] < 10


def test_a_scan_by_index_is_read_ahead(simulated):
    server = simulated()
    write(server.root / "data/a.dls", 3000, 3000)
    ds = ArenaDataset("s3://data/a.dls")
    assert all(is_right(ds[index], 3000) for index in range(3000))
    assert server.stats()["requests"] < 100


def test_a_shuffle_that_costs_a_request_for_each_tiny_record_is_named_once(web):
    write(web.root / "a.dls", 4000, 1000, shuffle=True)
    with pytest.warns(UserWarning, match="a request for each.*shuffle='block'") as warned:
        loader = Loader(ArenaDataset(web.url + "a.dls", cache_size="2MiB"), 500, shuffle=True)
        next(iter(loader)), next(iter(loader))
    assert len(warned) == 1 and warned[0].filename == __file__


def test_a_small_store_is_fetched_in_a_sweep(simulated):
    server = simulated()
    write(server.root / "data/a.dls", 20_000, 1000)
    assert len(list(Loader(ArenaDataset("s3://data/a.dls"), 1000, shuffle=True))) == 20
    assert server.stats()["requests"] < 1000


def test_a_window_that_the_cache_cannot_hold_is_named(web):
    write(web.root / "a.dls", 100, shuffle=True)
    ds = ArenaDataset(web.url + "a.dls", cache_size="4MiB")
    with pytest.warns(UserWarning, match="larger cache_size, or a window such as '2MiB'"):
        assert sorted(labels_of(Loader(ds, 2, shuffle="block"))) == list(range(100))
    assert ds.stats()["bytes_fetched"] < 1.3 * 100 * SIZE


def test_sorted_labels_are_noticed(web):
    records = ({"label": i // 500, "data": bytes(100)} for i in range(5000))
    dlstore.build(records, web.root / "a.dls", quiet=True)
    with pytest.warns(UserWarning, match="sorted by label"):
        Sampler(ArenaDataset(web.url + "a.dls"), "block", window="64KiB")


def test_local_data_has_no_remote_costs(tmp_path):
    ds = write(tmp_path / "a.dls", 3)
    with warnings.catch_warnings(action="error"):
        same = ArenaDataset(tmp_path / "a.dls", cache=tmp_path / "cache", cache_size="1GiB")
    assert not any(same.stats().values()) and not (tmp_path / "cache").exists()
    assert Loader(ds).stats()["requests"] == 0
