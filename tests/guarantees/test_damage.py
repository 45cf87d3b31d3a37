"""A damaged store never yields wrong data, `verify` notices, and the rest can be saved."""

import itertools
import os
import struct

import pytest

import dlstore
from dlstore import ArenaDataset
from dlstore.dataset import reader_of
from dlstore.store import plans
from tests.guarantees.helpers import assert_same_values, comparable, is_intact, noise
from tests.guarantees.kinds import KINDS, write_pictures
from tests.guarantees.ways import (
    through_workers,
    ways_through_ops,
    ways_through_views,
    ways_to_read,
    write_varied,
)
from tests.store.helpers import IS_LONG, assert_same

PAGE = 4096
#: The most records that are read: the last ones, which are those with their own layouts.
LAST = slice(-30, None)


@pytest.fixture(params=KINDS)
def store(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    KINDS[request.param].make(tmp_path / request.param)
    return tmp_path / request.param


def files_of(store):
    return sorted(store.glob("*.dls")) if store.is_dir() else [store]


def landmarks_in(file):
    """The header's fields, the checksums, and five bytes of each page."""
    size = file.stat().st_size
    edges = [*range(0, size, PAGE), *range(PAGE - 1, size, PAGE)]
    return sorted({*range(160), *range(0, size, 1361), *edges, *range(size - size % PAGE, size, 4)})


def offsets_in(file):
    return range(file.stat().st_size) if IS_LONG else landmarks_in(file)


def flip(file, offset):
    with open(file, "r+b", buffering=0) as opened:
        (byte,) = os.pread(opened.fileno(), 1, offset)
        os.pwrite(opened.fileno(), bytes([byte ^ 1 << offset % 8]), offset)


def refusals(store, io, ways, expected):
    """The ways that raise. Any other must give what it gave before the damage."""
    try:
        ds = ArenaDataset(store, io=io)[LAST]
    except dlstore.Error as error:
        assert store.name in str(error)
        return {"open"}
    refused = set()
    for name, read in ways.items():
        try:
            assert_same(comparable(read(ds)), expected[name], name)
        except dlstore.CorruptError as error:
            assert store.name in str(error), name
            refused.add(name)
    return refused


def test_a_flipped_bit_is_an_error_or_harmless_and_verify_notices_it(store):
    """All ways of reading meet the landmarks. At other bytes, they take turns."""
    whole = ArenaDataset(store, io="read")[LAST]
    ways = ways_to_read(whole)
    expected = {name: comparable(read(whole)) for name, read in ways.items()}
    refused, turns = set(), itertools.cycle(itertools.product(ways, ["mmap", "read"]))
    for file in files_of(store):
        landmarks = set(landmarks_in(file))
        for offset, (name, io) in zip(offsets_in(file), turns, strict=False):
            flip(file, offset)
            chosen = ways if offset in landmarks else {name: ways[name]}
            refused |= refusals(store, io, chosen, expected)
            assert not is_intact(store), offset
            flip(file, offset)
    assert is_intact(store) and not refusals(store, "mmap", ways, expected)
    assert refused >= {"open", "index", "iter", "batch", "loader", "metadata"}


def offsets_of_pages(file):
    return range(0, file.stat().st_size, 61 if IS_LONG else PAGE - 1)


def test_no_view_op_or_worker_hides_a_flipped_bit(tmp_path):
    store = write_varied(tmp_path / "a.dls")
    ways = ways_through_views() | ways_through_ops() | {"workers": through_workers}
    expected = {name: comparable(read(ArenaDataset(store))) for name, read in ways.items()}
    refused = set()
    for offset in offsets_of_pages(store):
        flip(store, offset)
        refused |= refusals(store, ("mmap", "read")[offset % 2], ways, expected)
        flip(store, offset)
    assert refused == {"open", *ways}


def test_a_damaged_plan_is_made_again(tmp_path, fresh_cache, monkeypatch):
    monkeypatch.setattr(plans, "SMALLEST_SHARED", 0)
    ds, read = ArenaDataset(write_varied(tmp_path / "a.dls")), ways_through_views()["plan"]
    expected = read(ds)
    (plan,) = fresh_cache.glob("plans-*/*.dls")
    for offset in offsets_of_pages(plan):
        flip(plan, offset)
        assert_same(read(ds), expected)
        assert is_intact(plan), offset


def test_a_store_of_any_other_length_is_refused(store):
    for file in files_of(store):
        content = file.read_bytes()
        for length in [len(content) + 1, *reversed(offsets_in(file))]:
            os.truncate(file, length)
            with pytest.raises(dlstore.Error, match=file.name):
                ArenaDataset(store, io=("mmap", "read")[length % 2])
        file.write_bytes(content)
    assert is_intact(store)


def pages_of_records(file):
    """For each record, the pages that hold it and its index entry."""
    (shard,), content = reader_of(ArenaDataset([file])).view.shards, file.read_bytes()
    for number in range(shard.count):
        if "index" in shard.sections:
            entry = shard.sections["index"][0] + 16 * number
            (start, form), pages = struct.unpack_from("<QQ", content, entry), {entry // PAGE}
        else:
            (form,), pages = struct.unpack_from("<Q", content, 80), set()
            start = PAGE + number * (form % 2**47 + 15 & -16)
        yield pages | set(range(start // PAGE, (start + form % 2**47 - 1) // PAGE + 1))


def check_salvage(store, out):
    """Damages each page in turn, up to those that a store needs to open."""
    records, first = list(ArenaDataset(store, io="read")), 0
    for file in files_of(store):
        needs = list(pages_of_records(file))
        for page in range(
            1, reader_of(ArenaDataset([file])).view.shards[0].sections["layouts"][0] // PAGE
        ):
            lost = {first + i for i, pages in enumerate(needs) if page in pages}
            spared = [i for i in range(len(records)) if i not in lost]
            flip(file, page * PAGE)
            assert_same_values(list(ArenaDataset(store)[spared]), [records[i] for i in spared])
            if spared:
                saved = dlstore.build(store, out, on_error="skip", overwrite=True, quiet=True)
                assert saved.source_index.tolist() == spared, f"page {page}"
                assert_same_values(list(saved), [records[i] for i in spared])
            flip(file, page * PAGE)
        first += len(needs)


def test_records_on_intact_pages_are_read_and_salvaged(store, tmp_path):
    check_salvage(store, tmp_path / "saved.dls")


def test_damage_to_names_columns_or_metadata_costs_no_record(tmp_path):
    with dlstore.Writer(tmp_path / "a.dls", metadata={"large": noise(0, 9000)}) as writer:
        for number in range(600):
            writer._add((number, "x" * (number % 3)), 599 - number, f"the file {number}.txt")
    check_salvage(tmp_path / "a.dls", tmp_path / "saved.dls")


@pytest.mark.parametrize(
    "change",
    [os.unlink, os.utime, lambda path: os.truncate(path, 99) or os.utime(path, ns=(10**18,) * 2)],
    ids=["deleted", "time", "size"],
)
def test_a_linked_file_that_has_changed_is_an_error(tmp_path, change):
    files = write_pictures(tmp_path / "pictures")
    ds = dlstore.build(tmp_path / "pictures", tmp_path / "a.dls", link=True, quiet=True)
    ways = ways_to_read(ds)
    expected = {name: comparable(read(ds)) for name, read in ways.items()}
    change(files[4])
    refused = refusals(tmp_path / "a.dls", "mmap", ways, expected)
    assert refused == {"index", "iter", "batch", "getitems", "loader", "column", "buffer", "ops"}
    assert not is_intact(tmp_path / "a.dls")
    saved = dlstore.build(tmp_path / "a.dls", tmp_path / "b.dls", on_error="skip", quiet=True)
    assert saved.source_index.tolist() == [0, 1, 2, 3, 5]
