"""What views of several stores do to their files."""

import time

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, StackDataset, Subset

from dlstore import ArenaDataset, CorruptError, Loader, Sampler, ops
from dlstore.sampling.items import Items
from tests.store.helpers import cached_pages, evict, flip_bit, write

COUNT, SIZE = 32, 16 << 10
KINDS = {
    "join": lambda a, b: a.with_columns(other=b)[::-1],
    "concatenation": lambda a, b: ArenaDataset([a[::-1], b]),
    "StackDataset": lambda a, b: Subset(StackDataset(a, b), range(COUNT)),
    "ConcatDataset": lambda a, b: ConcatDataset([a, Subset(b, range(COUNT))]),
}


def stores_in(folder):
    records = [{"x": np.full(SIZE, i + 1, np.uint8)} for i in range(COUNT)]
    return [write(folder / name, records) for name in ("first.dls", "second.dls")]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("way", ["Sampler", "Loader"])
def test_cold_parts_are_read_ahead(disk_folder, kind, way):
    paths = stores_in(disk_folder)
    for path in paths:
        evict(path)
    ds = KINDS[kind](*(ArenaDataset(path, io="read") for path in paths))
    # Batches are made in Python and a few at a time, so only reading ahead reaches the others.
    source = (
        Sampler(ds) if way == "Sampler" else Loader(ds, shuffle=True, collate_fn=len, threads=1)
    )
    assert all(cached_pages(path).mean() < 0.5 for path in paths)
    drawn = iter(source)
    next(drawn)
    for _ in range(6000):
        if (cached := min(cached_pages(path).mean() for path in paths)) > 0.9:
            break
        time.sleep(0.01)
    assert cached > 0.9


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("damaged", [0, 1])
def test_damage_is_blamed_on_the_file_that_has_it(tmp_path, kind, damaged):
    paths = stores_in(tmp_path)
    flip_bit(paths[damaged], paths[damaged].read_bytes().index(bytes([6]) * SIZE) + SIZE // 2)
    ds = KINDS[kind](*map(ArenaDataset, paths))
    fields = {"join": ["x", ("other", "x")], "StackDataset": [(0, "x"), (1, "x")]}.get(kind, ["x"])
    for read in (
        lambda: [ds[index] for index in range(len(ds))],
        lambda: list(Loader(ds, 4)),
        lambda: list(Loader(ds, 4, ops={field: [ops.Concatenate()] for field in fields})),
    ):
        with pytest.raises(CorruptError, match=rf"{paths[damaged].name}: record 5\b") as caught:
            read()
        assert paths[1 - damaged].name not in str(caught.value)


@pytest.mark.parametrize("wrap", [lambda ds: ds, lambda ds: ArenaDataset([ds[:3], ds[3:]])])
def test_a_store_that_holds_none_of_the_fields_is_not_read(tmp_path, wrap):
    paths = stores_in(tmp_path)
    flip_bit(paths[0], paths[0].read_bytes().index(bytes([6]) * SIZE) + SIZE // 2)
    first, second = map(ArenaDataset, paths)
    joined = wrap(first.with_columns(other=second))
    chosen = ArenaDataset(joined, fields=[("other", "x")])
    expected = second.column("x")
    assert np.array_equal(joined.column(("other", "x")), expected)
    assert np.array_equal(chosen[5][0], expected[5])
    for dataset in (chosen, ArenaDataset([chosen])):
        assert np.array_equal(np.concatenate([x for (x,) in Loader(dataset, 4)]), expected)
        assert Items(dataset).read_size == pytest.approx(Items(second).read_size)
