import itertools
import os
import shutil
import sys
import threading
import time

import pytest

from dlstore import ArenaDataset, FormatError
from dlstore.building import copying
from dlstore.remote.providers.s3 import S3
from tests.building.helpers import build, damage, image_folder, read_files, run
from tests.remote.writing import (  # noqa: F401
    INDEX,
    after_each_change,
    allow_anyone,
    kill_at,
    objects,
    scratch,
    uploads,
)

# ruff: noqa: F811


def records(letter="a", count=6):
    """All editions have one set id, since they begin alike."""
    return [b"first", *(f"<{letter}{n}>".encode().center(9000) for n in range(1, count))]


@pytest.fixture
def cp(capsys):
    return lambda *arguments: run(capsys, "cp", *arguments)


@pytest.fixture
def source(tmp_path):
    build(iter(records()), tmp_path / "in", shard_size=1)
    return tmp_path / "in"


@pytest.fixture(params=["disk", "bucket"])
def out(request, tmp_path):
    """A folder, and a function that gives all that is in it."""
    if request.param == "disk":
        return f"{tmp_path}/out/", lambda: read_files(tmp_path / "out")
    bucket = request.getfixturevalue("bucket")
    return bucket.url + "out/", lambda: objects(bucket, "out/")


def test_a_set_goes_every_way_and_an_older_one_gains_its_index(bucket, source, tmp_path, cp):
    whole = read_files(source)
    (source / INDEX).unlink()
    stops = [source, bucket.url + "a", bucket.url + "b/", tmp_path / "c", tmp_path / "d"]
    for start, end in itertools.pairwise(stops):
        assert "Copied 6 files" in cp(start, end).out
    assert objects(bucket, "a/") == objects(bucket, "b/") == whole
    assert read_files(tmp_path / "c") == read_files(tmp_path / "d") == whole
    assert "Kept 6 files" in cp(source, source).out
    assert read_files(source) == whole


def test_one_store_gets_a_name_or_goes_into_a_folder(out, tmp_path, cp):
    url, contents = out
    build([1], one := tmp_path / "a.dls")
    for end in (url + "b.dls", url, url[:-1]):
        assert cp(one, end).status == 0
    assert contents() == dict.fromkeys(("a.dls", "b.dls"), one.read_bytes())
    assert cp(url, url + "c.dls").status == 2
    build([2], one, overwrite=True)
    assert "other contents; --overwrite" in cp(one, url).err
    assert cp(one, url, "--overwrite").status == 0
    assert list(ArenaDataset(url)) == [2, 1]


def test_a_web_server_is_a_source(web, source, tmp_path, cp):
    shutil.copytree(source, web.root / "a")
    done = cp(web.url + "a/?token=hush", tmp_path / "b")
    assert read_files(tmp_path / "b") == read_files(source)
    assert "hush" not in done.out + done.err


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_damaged_source_is_refused_and_the_old_set_stays(bucket, source, out, cp, is_remote):
    url, _ = out
    build(iter(records("b")), url, shard_size=1)
    damage(source / "shard-00003.dls", b"<a3>")
    done = cp(bucket.put(source, "in/") if is_remote else source, url, "--overwrite")
    assert done.status == 1 and "in/shard-00003.dls is damaged" in done.err
    assert list(ArenaDataset(url)) == records("b")


def test_a_set_whose_index_is_out_of_date_gets_a_new_one(bucket, tmp_path, cp):
    old = records(count=12)
    new = [*old[:5], old[5].upper(), *old[6:]]
    for name, edition in (("old", old), ("new", new)):
        build(iter(edition), tmp_path / name, shard_size=1)
    bucket.put(tmp_path / "new", "")
    bucket.put(tmp_path / "old" / INDEX, INDEX)
    assert "Kept 12 files" in cp(bucket.url, bucket.url).out
    assert objects(bucket) == read_files(tmp_path / "new")


def test_an_incomplete_set_is_refused(source, tmp_path, cp):
    (source / "shard-00002.dls").unlink()
    assert "missing" in cp(source, tmp_path / "out").err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("count", [3, 8])
def test_other_contents_are_replaced_only_on_request(source, out, cp, count):
    url, contents = out
    build(iter(records("b", count)), url, shard_size=1)
    before = contents()
    assert "--overwrite" in cp(source, url).err
    assert contents() == before
    assert cp(source, url, "--overwrite").status == 0
    assert contents() == read_files(source)


def test_overwriting_repairs_a_damaged_copy(bucket, source, tmp_path, cp):
    shutil.copytree(source, tmp_path / "bad")
    damage(tmp_path / "bad/shard-00003.dls", b"<a3>")
    for end in (bucket.put(tmp_path / "bad", ""), tmp_path / "bad"):
        assert "Copied 1 file," in cp(source, end, "--overwrite").out
    assert objects(bucket) == read_files(tmp_path / "bad") == read_files(source)


def test_a_killed_upload_goes_on(bucket, tmp_path, cp, uploads):
    build(iter(records(count=20)), source := tmp_path / "in", shard_size=1)
    kill_at("upload", "00015.dls", "cp", source, bucket.url)
    done = set(bucket.keys())
    with pytest.raises(FormatError):
        ArenaDataset(bucket.url)
    assert f"Kept {len(done)} files" in cp(source, bucket.url).out
    assert done and not done & set(uploads)
    assert objects(bucket) == read_files(source)


def test_a_failed_copy_to_a_disk_goes_on(source, tmp_path, cp):
    whole = read_files(source)
    damage(source / "shard-00005.dls", b"<a5>")
    assert cp(source, tmp_path / "out").status == 1
    assert not list((tmp_path / "out").glob("*.dls"))
    (source / "shard-00005.dls").write_bytes(whole["shard-00005.dls"])
    assert "Kept 5 files" in cp(source, tmp_path / "out").out
    assert read_files(tmp_path / "out") == whole


@pytest.mark.parametrize("replaces", [False, True])
def test_a_folder_never_opens_as_a_part_or_a_mixture(bucket, source, cp, monkeypatch, replaces):
    for name in "xy":
        build(iter(name), source / f"{name}.dls")
    old, new = [*records()[:2], b"b", b"c", *records()[4:]], [*records(), "x", "y"]
    if replaces:  # Its first and last shards are the new set's.
        build(iter(old), bucket.url, shard_size=1)
    seen = after_each_change(monkeypatch, bucket, FormatError, FileNotFoundError)
    assert cp(source, bucket.url, "--overwrite").status == 0
    assert [found for found, _ in itertools.groupby(seen)] == [old, new][not replaces :]


def test_small_shards_travel_together(bucket, source, cp, monkeypatch):
    together, verify = threading.Barrier(6), copying._verify

    def meet(*arguments):
        together.wait(150)
        return verify(*arguments)

    monkeypatch.setattr(copying, "_verify", meet)
    assert cp(source, bucket.url).status == 0


def test_a_terminal_shows_progress(bucket, source, cp, monkeypatch):
    upload = S3.upload

    def slowly(self, path, key, *rest):
        time.sleep(0.4 * key.endswith("5.dls"))  # A bar appears only for long work.
        upload(self, path, key, *rest)

    monkeypatch.setattr(S3, "upload", slowly)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "copying: " in cp(source, bucket.url).err


def test_replacing_one_shard_takes_the_index_away(source, out, tmp_path, cp):
    url, contents = out
    build(iter(records("b")), url, shard_size=1)
    assert cp(source / "shard-00002.dls", url, "--overwrite").status == 0
    assert INDEX not in contents()


def test_a_linked_store_stays_on_its_machine(bucket, tmp_path, cp):
    build(image_folder(tmp_path / "in"), tmp_path / "a.dls", link=True)
    assert "`dlstore build`" in cp(tmp_path / "a.dls", bucket.url).err
    assert bucket.keys() == []
    assert "were not copied" in cp(tmp_path / "a.dls", tmp_path / "b.dls").out
    assert ArenaDataset(tmp_path / "b.dls")[0][0].size == (40, 30)


def test_what_is_no_store_is_never_replaced(tmp_path, cp):
    build([1], tmp_path / "a.dls")
    (tmp_path / "notes.txt").write_text("mine")
    assert cp(tmp_path / "a.dls", tmp_path / "notes.txt", "--overwrite").status == 1
    assert sorted(os.listdir(tmp_path)) == ["a.dls", "notes.txt"]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_stores_of_one_name_are_refused(tmp_path, cp):
    for folder in "ab":
        build(iter(folder), tmp_path / folder / "x.dls")
    assert "named x.dls" in cp(tmp_path / "*/x.dls", tmp_path / "out").err


def test_each_side_has_its_own_options(bucket, tls_bucket, source, cp):
    bucket.put(source, "")
    allow_anyone(bucket, "GetObject", "ListBucket")
    own = [f"--source-storage-option={o}" for o in ("anon=true", f"endpoint_url={bucket.endpoint}")]
    assert cp(bucket.url, tls_bucket.url, *own).status == 0
    assert objects(tls_bucket) == read_files(source)
