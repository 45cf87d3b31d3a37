"""Finding the stores that a URL stands for."""

import shutil

import pytest

from dlstore import ArenaDataset, CorruptError, FormatError
from dlstore.store import remote, set_index
from dlstore.views import offsets
from tests.remote import servers
from tests.remote.stores import is_right, write

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def labels(ds):
    return ds.column("label").tolist()


def test_files_folders_globs_and_lists(bucket, tmp_path):
    write(tmp_path / "train", 6, 10, shard_size=1)
    write(tmp_path / "train", 2, 10, first=6, shard_size=1, set_name="shard2")
    write(tmp_path / "odd [1].dls", 1, 10, first=8)
    write(tmp_path / "deep/down/plain", 1, 10, first=9)
    url = bucket.put(tmp_path, "")
    for tail, expected in {
        "train": range(8),
        "train/": range(8),
        "train/shard-*.dls": range(6),
        "tr*/shard2-0000?.dls": [6, 7],
        "**/shard2*": [6, 7],
        "train/shard-00003.dls": [3],
        "odd [1].dls": [8],
        "": [8],
        "deep/down/plain": [9],
    }.items():
        assert labels(ArenaDataset(url + tail)) == list(expected), tail
    mixed = [url + "train/shard-00004.dls", tmp_path / "odd [1].dls", url + "deep/down/plain"]
    assert labels(ArenaDataset(mixed)) == [4, 8, 9]
    assert labels(ArenaDataset([ArenaDataset(mixed)[:1], url + "odd [1].dls"])) == [4, 8]


def test_what_is_not_there_or_no_store(bucket, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/a.txt").write_text("words")
    (tmp_path / "empty.dls").touch()
    write(tmp_path / "cut.dls", 1).close()
    (tmp_path / "cut.dls").write_bytes((tmp_path / "cut.dls").read_bytes()[:9000])
    url = bucket.put(tmp_path, "")
    for tail, kind, cause in [
        ("a.dls", FileNotFoundError, "no such object"),
        ("nothing/", FileNotFoundError, "no such folder"),
        ("x*.dls", FileNotFoundError, "none matches"),
        ("notes", FormatError, "no .dls files"),
        ("notes/a.txt", FormatError, "not a store"),
        ("empty.dls", FormatError, "empty"),
        ("cut.dls", CorruptError, "truncated"),
    ]:
        with pytest.raises(kind, match=cause) as raised:
            ArenaDataset(url + tail)
        assert url + tail in str(raised.value)


@pytest.mark.parametrize("count", [20, 200])
def test_a_set_opens_in_a_few_requests(simulated, monkeypatch, count):
    monkeypatch.setattr(remote, "_LISTED_AT_ONCE", 30)
    server = simulated(page=30)
    local = write(server.root / "data/set", count, 10, shard_size=1)
    ds = ArenaDataset("s3://data/set")
    assert (len(ds), ds.fields, ds.metadata) == (count, local.fields, local.metadata)
    assert server.stats()["requests"] <= 8
    assert labels(ds) == list(range(count))
    write(server.root / "data/set/z.dls", 1, 10, first=count)
    assert labels(ArenaDataset("s3://data/set")) == list(range(count + 1))


def test_packing_a_set_needs_no_request_for_each_shard(simulated, monkeypatch):
    monkeypatch.setattr(offsets, "_MOST_COPIED", 0)
    local = write(simulated().root / "data/set", 300, 1000, shard_size=12_000).packed("data", 700)
    rows = ArenaDataset("s3://data/set").packed("data", 700)
    assert len(rows) == len(local) and rows.stats()["requests"] <= 6
    assert (rows.column("data") == local.column("data")).all()


@pytest.mark.parametrize("has_index", [True, False])
@pytest.mark.parametrize("settings", ["", "autoindex on;", "location ~ /\\. { deny all; }"])
def test_a_web_folder_with_or_without_a_listing(tmp_path, fresh_cache, has_index, settings):
    with servers.nginx(tmp_path, settings) as web:
        write(web.root / "set", 11, 10, shard_size=1)
        if not has_index:
            (web.root / "set/.shard.index").unlink()
        ds = ArenaDataset(web.url + "set/")
        assert (ds.stats()["requests"] < 11) == (has_index and "deny" not in settings)
        assert labels(ds) == list(range(11))
        assert labels(ArenaDataset(web.url + "set")) == list(range(11))


def test_a_web_folder_that_denies_all(tmp_path, fresh_cache):
    with servers.nginx(tmp_path, "deny all;") as web, pytest.raises(PermissionError):
        ArenaDataset(web.url + "set/")


@pytest.mark.parametrize("number", [0, 5, 11])
def test_a_missing_shard_is_named(simulated, number):
    folder = simulated().root / "data/set"
    write(folder, 12, 10, shard_size=1)
    (folder / f"shard-{number:05}.dls").unlink()
    with pytest.raises(FormatError, match=f"s3://data/set: .* missing 'shard-{number:05}"):
        ArenaDataset("s3://data/set")


@pytest.mark.parametrize("fault", ["old", "damaged"])
def test_a_bad_index_is_passed_over(simulated, fault):
    folder = simulated().root / "data/set"
    write(folder, 12, 10, shard_size=1)
    index = (folder / ".shard.index").read_bytes()
    write(folder, 12, 10, first=700, shard_size=1, overwrite=True)
    (folder / ".shard.index").write_bytes(index if fault == "old" else index[:-9])
    with pytest.warns(UserWarning, match="does not match its set"):
        assert labels(ArenaDataset("s3://data/set")) == list(range(700, 712))


def test_a_shard_that_changed_behind_its_index_is_an_error_even_if_cached(simulated, tmp_path):
    folder = simulated().root / "data/set"
    write(folder, 12, shard_size=1)
    assert is_right(ArenaDataset("s3://data/set")[5])
    write(tmp_path / "other", 12, first=700, shard_size=1)
    shutil.copy(tmp_path / "other/shard-00005.dls", folder)
    with pytest.raises(CorruptError, match=r"shard-00005\.dls was replaced"):
        ArenaDataset("s3://data/set")[5]


def test_an_index_survives_any_damage(tmp_path):
    write(tmp_path, 3, 10, shard_size=1)
    data = (tmp_path / ".shard.index").read_bytes()
    whole = set_index.decode(data)
    assert [opening.name for opening in whole] == [f"shard-0000{n}.dls" for n in range(3)]
    for at in range(len(data)):
        assert set_index.decode(data[:at]) == []
        assert set_index.decode(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]) in ([], whole)


def test_a_list_of_all_in_a_local_folder_still_opens(tmp_path):
    write(tmp_path, 3, 10, shard_size=1)
    assert labels(ArenaDataset(sorted(tmp_path.iterdir()))) == [0, 1, 2]
