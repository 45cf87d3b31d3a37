import pytest

from dlstore import ArenaDataset, SourceError
from tests.building.helpers import build, read_files
from tests.remote import servers
from tests.remote.writing import objects

NUMBERS = list(range(40))


def twice(number):
    return iter([number, -number])


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_bucket_gets_the_bytes_that_a_disk_does(bucket, tmp_path, shuffle):
    for out in (f"{tmp_path}/", bucket.url):
        source = build(NUMBERS, out + "in.dls")
        made = build(source, out + "a", transform=twice, workers=2, shuffle=shuffle, shard_size=300)
        assert len(build(NUMBERS, out + "a", append=True, shard_size=200)) == 120
    assert objects(bucket) == read_files(tmp_path)
    assert all(a == abs(b) for a, b in source[made.source_index].with_columns(made=made))
    with pytest.raises(FileExistsError, match="already"):
        build(NUMBERS, bucket.url + "a", append=True)


def test_a_bucket_opens_while_ranks_append(bucket):
    build([-1], bucket.url, append=True)
    for rank in (1, 0):
        assert list(ArenaDataset(bucket.url)) == [-1]
        build(NUMBERS, bucket.url, append=True, shard=(rank, 2))
    assert list(ArenaDataset(bucket.url)) == [-1, *NUMBERS]
    assert not [key for key in bucket.keys() if "appending" in key]  # noqa: SIM118


@pytest.mark.parametrize("layout", [{"shard": "0/1"}, {"shard_size": 100}])
@pytest.mark.parametrize("factor", [1, 2])
def test_shards_are_kept_only_for_the_same_values(bucket, capsys, layout, factor):
    source = ArenaDataset.from_records(NUMBERS)

    def times(factor):
        return {"transform": lambda n: n * factor + 0 // (n - 39), **layout}

    if "shard" in layout:
        build(source, bucket.url, on_error="skip", **times(1))
    else:
        with pytest.raises(SourceError):
            build(source, bucket.url, **times(1))
    ds = build(source, bucket.url, on_error="skip", **times(factor))
    assert list(ds) == [n * factor for n in range(39)]
    assert ("Keeping" in capsys.readouterr().err) == (factor == 1)


def test_appended_sets_are_found_without_a_listing(tmp_path, fresh_cache):
    with servers.nginx(tmp_path, "autoindex off;") as web:
        build([-2], out := web.root / "set", shard_size=100)
        build([-1], out, append=True)
        for rank, expected in enumerate([[-2, -1], [-2, -1, *NUMBERS]]):
            build(NUMBERS, out, append=True, shard=(rank, 2))
            assert list(ArenaDataset(web.url + "set/")) == expected
