"""Costs grow no faster than the job. They are counted, in steps of Python and in bytes."""

import json
import os
import sys
import tracemalloc

import numpy as np
import pytest

from dlstore import ArenaDataset, Loader, Mix, Sampler, Writer
from dlstore.batches import column
from tests.building.helpers import run
from tests.store.helpers import write


def peak(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def allocated_and_run(work):
    """Steps of Python, and bytes of the copies that are made and dropped between two steps."""
    steps = copied = 0

    def count(*_):
        nonlocal steps, copied
        now, most = tracemalloc.get_traced_memory()
        steps, copied = steps + 1, copied + most - now
        tracemalloc.reset_peak()
        return count

    before = sys.gettrace()
    tracemalloc.start()
    sys.settrace(count)
    try:
        work()
    finally:
        sys.settrace(before)
        tracemalloc.stop()
    return np.array([copied, steps])


def joined(ds):
    return ds.with_columns(ds, extra=np.arange(len(ds)))


WIDE_USES = {
    "fields": lambda path, names: ArenaDataset(path, fields=names)[1:].batch([0]),
    "join": lambda path, names: joined(ArenaDataset(path, fields=names)).batch([0]),
    "concatenation": lambda path, names: ArenaDataset([ArenaDataset(path, fields=names)] * 2)[0],
    "kinds": lambda path, names: joined(ArenaDataset(path, kinds=dict.fromkeys(names, "HW"))).kinds,
    "decode": lambda path, names: (
        ArenaDataset(path, fields=names, decode=dict.fromkeys(names, "L")).fields
    ),
    "ops": lambda path, names: Loader(ArenaDataset(path), ops={n: [abs] for n in names[::8]}),
}


@pytest.mark.parametrize("is_tuple", [False, True])
@pytest.mark.parametrize("use", WIDE_USES)
def test_the_cost_follows_the_number_of_fields(tmp_path, use, is_tuple):
    costs = []
    for width in (8, 40, 400):  # the first is for the imports
        names, path = [f"f{n}" for n in range(width)], tmp_path / f"{width}.dls"
        record = dict.fromkeys(names, np.zeros((2, 2), np.uint8))
        records = [tuple(record.values()) if is_tuple else record] * 2
        write(path, records, names=names if is_tuple else None)
        costs.append(allocated_and_run(lambda: WIDE_USES[use](path, names)))  # noqa: B023
    assert (costs[2] < 12 * costs[1]).all()


def test_messages_name_only_some_fields(tmp_path):
    names = [f"f{n}" for n in range(1000)]
    with pytest.raises(ValueError, match=r"these repeat: 'f7'$"):
        Writer(tmp_path / "a.dls", names=[*names, "f7"])
    with pytest.raises(KeyError, match="and 980 more"):
        ArenaDataset.from_records([dict.fromkeys(names, 1)]).column("absent")


def test_shards_with_keys_of_their_own_are_merged_in_pairs(tmp_path):
    paths = [write(tmp_path / f"{n}.dls", [{f"{n}-{k}": k for k in range(20)}]) for n in range(128)]
    few, many = (allocated_and_run(lambda n=n: ArenaDataset(paths[:n]).fields) for n in (16, 128))
    assert (many < 16 * few).all()
    assert ArenaDataset(paths[:7]).fields == tuple(f"{n}-{k}" for n in range(7) for k in range(20))


class TestManyRecords:
    EACH, SHARDS = 50_000, 10

    @pytest.fixture(scope="class")
    @classmethod
    def folder(cls, tmp_path_factory):
        folder = tmp_path_factory.mktemp("many")
        first = write(
            folder / "0.dls", ({"t": [0] * (n % 3), "label": n % 7} for n in range(cls.EACH))
        )
        for number in range(1, cls.SHARDS):
            os.link(first, folder / f"{number}.dls")
        return folder

    @pytest.fixture
    def ds(self, folder, monkeypatch):
        monkeypatch.setattr(column, "_AT_ONCE", 5000)
        return ArenaDataset(folder)

    @pytest.mark.parametrize(
        "key", [np.s_[49_990:50_020], np.s_[::70_001], np.s_[60:40:-3], [499_999, 0, 50_001, 0], []]
    )
    def test_a_part_reads_only_its_own_numbers(self, ds, key):
        own = np.arange(len(ds))[key] % self.EACH

        def check():
            assert ds[key].targets.tolist() == (own % 7).tolist()
            assert ds[key].lengths("t").tolist() == (own % 3).tolist()
            assert ds[key].source_index.tolist() == own.tolist()

        assert peak(check) < len(ds)

    def test_whole_columns_take_little_but_themselves(self, ds):
        both = ArenaDataset([ds, ds[5:]])
        assert peak(lambda: both.targets) < 17 * len(both)
        assert peak(lambda: ds.source_index) < 10 * len(ds)
        own = np.arange(len(ds)) % self.EACH
        assert np.array_equal(both.lengths("t"), np.r_[own, own[5:]] % 3)

    def test_samples_are_read_when_they_are_wanted(self, ds):
        expected = (None, (self.EACH - 1) % 7)
        assert peak(lambda: (ds.samples[-1], ds.samples[3:][5], next(iter(ds.samples)))) < len(ds)
        assert ds.samples[-1] == expected
        some = [(None, n % 7) for n in range(12_000)]
        assert list(ds.samples[:12_000]) == [ds.samples[n] for n in range(12_000)] == some
        with pytest.raises(IndexError):
            ds.samples[len(ds)]
        ds.targets[0] = 99
        assert ds.samples[0] == (None, 99)

    def test_a_sampler_keeps_no_labels(self, ds):
        tracemalloc.start()
        sampler = Sampler(ds, weights="balanced")
        held = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert len(sampler) == len(ds) and held < 12 * len(ds)  # 8 are for its sums

    def test_info_counts_labels_in_parts(self, ds, folder, capsys):
        facts = json.loads(run(capsys, "info", folder, "--json").out)
        counts = np.bincount(np.arange(self.EACH) % 7) * self.SHARDS
        assert [label["records"] for label in facts["label_counts"]] == counts.tolist()
        assert peak(lambda: run(capsys, "info", folder)) < len(ds)

    def test_show_makes_no_list_of_indices(self, ds, folder, capsys):
        def show():
            assert run(capsys, "show", folder, ":", "--png", "a.png").status == 2

        show()
        assert peak(show) < len(ds)


def test_info_on_labels_that_all_differ(tmp_path, capsys):
    path = write(tmp_path / "a.dls", ((None, n) for n in range(50_000)))
    text = run(capsys, "info", path).out
    assert "50,000 classes of 1 record" in text and "and 49,980 more" in text
    assert peak(lambda: run(capsys, "info", path)) < 80 * 50_000


def test_sources_that_are_keyed_by_data_mix():
    a, b = (ArenaDataset.from_records({f"{s}{n}": 1} for n in range(300)) for s in "ab")
    batch = next(iter(Loader(Mix({"a": (a, 1), "b": (b, 1)}), 2)))
    assert sorted(key for row in batch.optional for key in row) == ["a0", "b0"]
