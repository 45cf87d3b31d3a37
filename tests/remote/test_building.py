import errno
import itertools
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import dlstore
from dlstore import ArenaDataset, FormatError, SourceError
from dlstore.building import folders
from dlstore.remote.providers.s3 import S3
from dlstore.store import set_index
from tests.building.helpers import build, image_folder, read_files, run
from tests.remote.writing import (  # noqa: F401
    INDEX,
    ROWS,
    after_each_change,
    allow_anyone,
    firsts,
    kill_at,
    objects,
    rows,
    scratch,
    space_in,
    uploads,
)

# ruff: noqa: F811
EVERY = list(range(60))
SIZED = {"shard_size": "16KiB"}


@pytest.fixture
def no_waiting(monkeypatch):
    """For a new source, where nothing depends on the times of its shards."""
    monkeypatch.setattr(folders, "_CLOCK_DOUBT_NS", 0)


def unread():
    raise AssertionError("the source was read")
    yield


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_bucket_gets_the_bytes_that_a_disk_does(bucket, rows, tmp_path, shuffle):
    for out in (f"{tmp_path}/", bucket.url):
        assert len(build(rows, out + "one.dls", shuffle=shuffle)) == 60
        assert len(build(rows, out + "sized", shuffle=shuffle, **SIZED)) == 60
        for number in (2, 0, 1):
            build(rows, out + "ranks/", shuffle=shuffle, shard=(number, 3), set_name="a b")
    assert objects(bucket) == read_files(tmp_path)
    assert {f"sized/{INDEX}", "ranks/.a b.index"} < set(bucket.keys())
    assert firsts(bucket.url + "sized") == firsts(bucket.url + "ranks/")


@pytest.mark.parametrize("kind", ["imagefolder", "files", "dataset", "store"])
def test_reading_in_the_shuffled_order_gives_the_same_set(bucket, tmp_path, no_waiting, kind):
    source, options = image_folder(tmp_path / "in", each=10), {"format": kind, "shard_size": 9000}
    if kind == "dataset":
        source, options = list(ROWS), {"workers": 2, **SIZED}
    elif kind == "store":
        build(ROWS.repeat(40, 1), source := tmp_path / "in.dls")
        options = {"shard_size": "1MiB"}
    for out in (tmp_path / "out", bucket.url):
        build(source, out, shuffle=True, **options)
    assert objects(bucket) == read_files(tmp_path / "out")
    assert len(bucket.keys()) > 2


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_slow_bucket_holds_the_packing_back(bucket, scratch, monkeypatch, shuffle):
    peaks, overlapped, upload = [], threading.Event(), S3.upload
    sending = []

    class Source:
        def __len__(self):
            return 48

        def __getitem__(self, index):
            if sending:
                overlapped.set()
            peaks.append(space_in(scratch))
            return bytes(256 << 10)

    def slowly(self, path, key, *rest):
        if key.endswith(".part"):
            sending.append(key)
            overlapped.wait(100)
            time.sleep(0.05)
            peaks.append(space_in(scratch))
            sending.pop()
        upload(self, path, key, *rest)

    monkeypatch.setattr(S3, "upload", slowly)
    assert len(build(Source(), bucket.url, shard_size="1MiB", shuffle=shuffle)) == 48
    assert overlapped.is_set()
    assert 1 << 20 < max(peaks) < 3.5 * (1 << 20)


def test_a_build_that_needs_more_room_says_so_first(bucket, rows, scratch, capsys):
    lines = run(capsys, "build", rows, bucket.url + "a.dls").out.splitlines()
    assert f"The whole store waits for its upload in {scratch}" in lines[1]
    lines = run(capsys, "build", rows, bucket.url + "a", "--shard-size=16KiB", "--shuffle").out
    assert "for --shuffle all of it (60.1 KiB" in lines.splitlines()[1]
    assert f"ArenaDataset('{bucket.url}a/')" in lines


def test_reopening_leaves_the_records_out_of_the_cache(bucket, fresh_cache):
    ds = build((bytes(1 << 20) for _ in range(8)), bucket.url, shard_size="2MiB")
    assert len(ds) == 8
    assert sum(path.stat().st_blocks * 512 for path in fresh_cache.rglob("*")) < 1 << 20


@pytest.mark.parametrize("options", [{}, SIZED, {"shard": "0/2"}])
def test_refusals_come_before_the_source_is_read(bucket, options):
    allow_anyone(bucket, "GetObject", "ListBucket")
    out = bucket.url + ("a" if options else "a.dls")
    with pytest.raises(PermissionError):
        build(unread(), out, storage_options={"anon": True}, **options)
    with pytest.raises(ValueError, match="--link"):
        build(unread(), out, link=True, **options)
    build([1, 2], out, **options)
    with pytest.raises(FileExistsError, match="--overwrite"):  # The first record is in a set's id.
        build(itertools.chain([3] if options else [], unread()), out, **options)


def test_replacing_a_set_without_the_right_to_delete_is_refused_first(bucket):
    allow_anyone(bucket, "GetObject", "ListBucket", "PutObject")
    with pytest.raises(PermissionError):
        build(unread(), bucket.url, storage_options={"anon": True}, overwrite=True, **SIZED)


def test_a_killed_build_does_only_the_missing_shards(bucket, rows, uploads, capsys):
    command = ["build", rows, bucket.url + "a", "--shard-size=8KiB", "--shuffle"]
    kill_at("upload", "00005.dls", *command)
    done = set(bucket.keys())
    assert len(done) >= 4
    with pytest.raises(FormatError, match="missing"):
        ArenaDataset(bucket.url + "a")
    assert f"Kept {len(done)} shards" in run(capsys, *command).out
    assert not done & set(uploads)
    build(rows, bucket.url + "b", shard_size="8KiB", shuffle=True)
    assert objects(bucket, "a/") == objects(bucket, "b/")


def test_a_build_that_was_killed_before_its_index_adds_it(bucket, rows, uploads):
    build(rows, bucket.url, **SIZED)
    whole = objects(bucket)
    bucket.client.delete_object(Bucket=bucket.name, Key=INDEX)
    uploads.clear()
    build(rows, bucket.url, **SIZED)
    assert (objects(bucket), uploads) == (whole, [])
    with pytest.raises(FileExistsError):
        build(rows, bucket.url, **SIZED)


def test_a_killed_overwrite_leaves_the_old_set_or_none(bucket, rows, uploads, capsys):
    build([[-1]] * 3, bucket.url, shard_size=1)
    command = ["build", rows, bucket.url, "--shard-size=16KiB", "--overwrite"]
    kill_at("upload", "3.part", *command)
    assert firsts(bucket.url) == [-1] * 3
    kill_at("copy", "00002.dls", *command)
    with pytest.raises(FormatError):
        ArenaDataset(bucket.url)
    uploads.clear()
    assert run(capsys, *command).status == 0
    assert (firsts(bucket.url), uploads) == (EVERY, [])
    assert [key for key in bucket.keys() if key.startswith(".")] == [INDEX]  # noqa: SIM118


@pytest.mark.parametrize(("old_count", "new_count"), [(3, 3), (2, 3), (3, 1)])
def test_no_step_of_an_overwrite_shows_a_mixture(bucket, monkeypatch, old_count, new_count):
    """Both sets have one id, since they begin alike."""
    old, new = ([[0]] + [[value]] * (n - 1) for value, n in ((1, old_count), (2, new_count)))
    build(iter(old), bucket.url, shard_size=1)
    seen = after_each_change(monkeypatch, bucket, FormatError)
    build(iter(new), bucket.url, shard_size=1, overwrite=True)
    assert [records for records, _ in itertools.groupby(seen)] == [old, new]
    assert len(bucket.keys()) == new_count + (new_count > 1)


def test_a_set_that_replaces_its_source_keeps_its_records_through_a_failure(
    bucket, rows, monkeypatch
):
    def fail(*_):
        raise OSError(errno.ECONNRESET, "cut")

    build(rows, bucket.url, **SIZED)
    with pytest.raises(ValueError, match="new folder"):
        build(bucket.url, bucket.url, shard="0/2", overwrite=True)
    build(bucket.url, bucket.url, shard_size="8KiB", overwrite=True)
    assert firsts(bucket.url) == EVERY
    monkeypatch.setattr(S3, "copy", fail)
    with pytest.raises(ConnectionResetError):
        build(bucket.url, bucket.url, shard_size="40KiB", overwrite=True)
    with pytest.raises(FileExistsError):
        build([1], bucket.url, shard_size=1)
    assert firsts([f"{bucket.url}.shard.building/{n}.part" for n in range(2)]) == EVERY


def test_a_folder_stays_open_while_a_set_is_added(bucket, rows, capsys):
    build([[-1], [-2]], bucket.url, shard_size=1, set_name="a")
    command = ["build", rows, bucket.url, "--shard-size=8KiB"]
    kill_at("upload", "5.part", *command)
    assert firsts(bucket.url) == [-1, -2]
    assert "Kept" in run(capsys, *command).out
    assert firsts(bucket.url) == [-1, -2, *EVERY]


def test_a_rival_build_cannot_get_its_shards_into_the_set(bucket):
    def with_a_rival():
        yield from ([n] for n in range(5))
        bucket.client.delete_object(Bucket=bucket.name, Key=".shard.building/0.part")
        build([[9]], bucket.url + ".shard.building/0.part")

    build([[-1], [-2]], bucket.url, shard_size=1)
    with pytest.raises(OSError, match="another build"):
        build(with_a_rival(), bucket.url, shard_size=1, overwrite=True)
    assert firsts(bucket.url) == [-1, -2]


def test_a_failed_python_source_leaves_nothing(bucket):
    with pytest.raises(TypeError):
        build([1, 2, 3, {4}], bucket.url, shard_size=1)
    assert bucket.keys() == []


def test_shards_are_judged_by_one_clock(bucket, tmp_path, monkeypatch):
    """The source is new at the first build, and is edited where the set's id does not show it."""
    np.save(source := tmp_path / "rows.npy", ROWS)
    real = S3.list

    def set_clock(hours):
        def listing(*arguments):
            for entry in real(*arguments):
                yield entry._replace(
                    modified_ns=(entry.modified_ns // 10**9 + 3600 * hours) * 10**9
                )

        monkeypatch.setattr(S3, "list", listing)

    build(source, bucket.url, shard="0/2")
    for hours in (-1, 1):
        set_clock(hours)
        assert len(build(source, bucket.url, shard="0/2")) == 30
    np.save(source, np.where(ROWS == 25, -1, ROWS))
    for hours in (-1, 1):
        set_clock(hours)
        with pytest.raises(FileExistsError):
            build(source, bucket.url, shard="0/2")


def test_a_changed_shard_takes_the_outdated_ones_away_first(bucket, tmp_path, no_waiting):
    np.save(source := tmp_path / "rows.npy", ROWS)
    for number in range(2):
        build(source, bucket.url, shard=(number, 2))
    np.save(source, np.where(ROWS == 25, -1, ROWS))
    build(source, bucket.url, shard="0/2", overwrite=True)
    assert bucket.keys() == ["shard-00000.dls"]


def test_ranks_open_a_number_of_shards_that_is_linear(bucket, rows, monkeypatch):
    opened, real = [], folders.RemoteFolder.open

    def count(self, names, **options):
        opened.extend(names := list(names))
        return real(self, names, **options)

    monkeypatch.setattr(folders.RemoteFolder, "open", count)
    for seed in (1, 2, 2):
        opened.clear()
        for number in range(8):
            build(rows, bucket.url, shard=(number, 8), shuffle=True, seed=seed, overwrite=True)
        assert len(opened) <= 4 * 8
        assert INDEX in bucket.keys()  # noqa: SIM118


def test_a_shard_that_is_replaced_while_the_index_is_made_is_in_it(tmp_path, monkeypatch):
    real = set_index.encode

    def late(storage):
        monkeypatch.setattr(set_index, "encode", real)
        outdated = real(storage)
        build([[1], [3]], tmp_path / "a", shard="1/2", overwrite=True)
        return outdated

    for number in range(2):
        build([[1], [3]], tmp_path / "b", shard=(number, 2))
    build([[1], [2]], tmp_path / "a", shard="1/2")
    monkeypatch.setattr(set_index, "encode", late)
    build([[1], [2]], tmp_path / "a", shard="0/2")
    found, expected = read_files(tmp_path / "a"), read_files(tmp_path / "b")
    assert found.keys() == expected.keys()
    assert all(found[name] == expected[name] for name in found if ".recipes/" not in name)


def test_a_remote_source_is_known_by_its_contents(bucket, rows, tmp_path, capsys):
    build(rows, source := bucket.url + "in", **SIZED)
    build(source, tmp_path, **SIZED)
    whole = read_files(tmp_path)
    (tmp_path / "shard-00001.dls").unlink()
    dlstore.build(source, tmp_path, **SIZED)
    assert "Kept 4 shards" in capsys.readouterr().err
    assert read_files(tmp_path) == whole

    (tmp_path / "shard-00001.dls").unlink()
    build(np.where(ROWS == 25, -1, ROWS), source, overwrite=True, **SIZED)
    with pytest.raises(FileExistsError):
        build(source, tmp_path, **SIZED)


def test_local_and_remote_stores_can_be_joined(bucket, tmp_path):
    build([(1, 2)], tmp_path / "set", shard_size=1, names=("x", "y"))
    build([(3, 4)], url := bucket.url + "a.dls", names=("x", "y"))
    assert build([url, tmp_path / "set"], tmp_path / "b.dls").column("y").tolist() == [4, 2]


def test_a_remote_source_of_another_format_is_refused(bucket, rows):
    bucket.put(rows, "in/rows.npy")
    for name in ("in/rows.npy", "in/"):
        with pytest.raises(SourceError, match="only stores"):
            build(bucket.url + name, "a.dls")
    with pytest.raises(SourceError, match=r"in/rows.npy: of sources at a URL"):
        build(bucket.url + "in/rows.npy", "a.dls")
    with pytest.raises(IsADirectoryError, match="--shard-size"):
        build(rows, bucket.url + "out/")
    with pytest.raises(ValueError, match="only stores"):
        build(bucket.url + "in/rows.npy", "a.dls", format="npy")


def test_a_source_that_goes_away_is_not_skipped_record_by_record(bucket, tmp_path):
    build([bytes(1 << 20)] * 3, url := bucket.url + "a.dls")
    ds = ArenaDataset(url)
    bucket.client.delete_object(Bucket=bucket.name, Key="a.dls")
    with pytest.raises(FileNotFoundError):
        build(ds, tmp_path / "b.dls", on_error="skip")


def test_torchrun_gives_each_rank_a_shard(bucket, rows, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # torchrun leaves its logs there.
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, *rendezvous, "-m", "dlstore", "build", rows, bucket.url], check=True)
    assert bucket.keys() == [INDEX, *(f"shard-0000{n}.dls" for n in range(2))]
    assert firsts(bucket.url) == EVERY
