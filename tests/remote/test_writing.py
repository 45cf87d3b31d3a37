import errno
from pathlib import Path

import numpy as np
import pytest

from dlstore import ArenaDataset, Writer, build
from dlstore.remote.providers.s3 import S3
from tests.remote.writing import allow_anyone, objects, scratch  # noqa: F401


def write(path, records, **options):
    with Writer(path, **options) as writer:
        writer.extend(records)
    return writer


def test_a_store_has_the_bytes_of_a_local_one_and_appears_at_the_commit(bucket, tmp_path):
    records = [np.random.default_rng(n).bytes(1 << 20) for n in range(20)]  # in several parts
    write(tmp_path / "a.dls", records, metadata={"k": 1})
    with Writer(bucket.url + "x/a.dls", metadata={"k": 1}) as writer:
        writer.extend(records)
        assert bucket.keys() == []
    assert (writer.path, len(writer)) == (bucket.url + "x/a.dls", 20)
    assert objects(bucket) == {"x/a.dls": (tmp_path / "a.dls").read_bytes()}


def test_an_exception_leaves_the_old_store(tls_bucket):
    write(url := tls_bucket.url + "a.dls", [1])
    with pytest.raises(TypeError):
        write(url, [2, {3}], overwrite=True)
    assert list(ArenaDataset(url)) == [1]
    write(url, [2], overwrite=True)
    assert list(ArenaDataset(url)) == [2]


def test_a_name_that_is_taken_is_refused_at_the_start_or_else_at_the_commit(bucket):
    slow = Writer(url := bucket.url + "x/a.dls")
    write(url + ".old", [0])
    write(url, [1])
    with pytest.raises(FileExistsError, match="overwrite=True"):
        Writer(url)
    with pytest.raises(FileExistsError):
        slow.close()
    assert list(ArenaDataset(url)) == [1]
    for folder in ("", "x", "y/"):
        with pytest.raises(IsADirectoryError):
            Writer(bucket.url + folder, overwrite=True)


def test_a_bucket_that_cannot_be_written_is_refused_at_the_start(bucket):
    allow_anyone(bucket, "GetObject", "ListBucket")
    with pytest.raises(PermissionError, match=bucket.name):
        Writer(bucket.url + "a.dls", storage_options={"anon": True})
    with pytest.raises(FileNotFoundError, match="no such bucket"):
        Writer("s3://absent/a.dls")
    allow_anyone(bucket, "GetObject", "ListBucket", "PutObject")
    write(bucket.url + "a.dls", [1], storage_options={"anon": True})
    assert list(ArenaDataset(bucket.url + "a.dls")) == [1]


def test_a_web_server_cannot_be_written(web):
    with pytest.raises(ValueError, match="only be read") as caught:
        Writer(web.url + "a.dls?token=hush")
    assert "hush" not in str(caught.value)


def test_closing_again_repeats_an_upload_that_failed(bucket, monkeypatch):
    def fail(*_):
        raise OSError(errno.ECONNRESET, "cut")

    writer = Writer(bucket.url + "a.dls")
    writer.add(1)
    with monkeypatch.context() as patch, pytest.raises(ConnectionResetError):
        patch.setattr(S3, "upload", fail)
        writer.close()
    writer.close()
    assert list(ArenaDataset(bucket.url + "a.dls")) == [1]


@pytest.mark.parametrize("path", [Path("s3://b/a.dls"), "s3:/b/a.dls", "x/s3://b/a.dls"])
def test_a_url_never_becomes_a_local_folder(path):
    for attempt in (
        lambda: Writer(path),
        lambda: build([1], path),
        lambda: build([1], Path(path).absolute(), shard_size=1),
        lambda: ArenaDataset.cached(path, lambda: [1], depends_on=None),
    ):
        with pytest.raises(ValueError, match="slash"):
            attempt()


def test_cached_refuses_urls():
    with pytest.raises(ValueError, match="local path"):
        ArenaDataset.cached("s3://b/a.dls", lambda: [1], depends_on=None)
    with pytest.raises(ValueError, match="key="):
        ArenaDataset.cached("a.dls", lambda: [1], depends_on="s3://b/a.csv")
