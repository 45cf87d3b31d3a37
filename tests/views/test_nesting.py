"""Views that are nested at random, against lists."""

import itertools
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, StackDataset, Subset

from dlstore import ArenaDataset, Loader, ops
from tests.store.helpers import write
from tests.views.helpers import plain, samples


class Table(NamedTuple):
    ds: ArenaDataset
    #: A dict for each record, even if the samples are tuples.
    rows: list
    names: list
    is_dict: bool

    @property
    def samples(self):
        return [row if self.is_dict else tuple(row.values()) for row in self.rows]


def row(i):
    return {"id": i, "even": np.full(2, i), "ragged": np.arange(i % 4) + i, "text": f"t{i}"}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """By whether records are dicts: a file, compressed shards that are not mapped, and memory."""

    def tables(is_dict):
        folder, names = tmp_path_factory.mktemp("nesting"), list(row(0))
        rows = [[row(i) for i in ids] for ids in (range(7), range(10, 15), range(20, 29))]
        a, b, c = (Table(None, each, names, is_dict).samples for each in rows)
        options = {"names": None if is_dict else names}
        shards = [
            write(folder / f"{i}.dls", b[i : i + 3], compression="lz4", **options) for i in (0, 3)
        ]
        datasets = (
            ArenaDataset(write(folder / "a.dls", a, **options)),
            ArenaDataset(shards, io="read"),
            ArenaDataset.from_records(c, **options),
        )
        return [Table(ds, plain(r), names, is_dict) for ds, r in zip(datasets, rows, strict=True)]

    return {is_dict: tables(is_dict) for is_dict in (False, True)}


def sliced(table, other, n):
    key = [np.s_[1:], np.s_[::-1], np.s_[::2], np.s_[-2::-3], np.s_[:0], np.s_[:-1]][n % 6]
    return table._replace(ds=table.ds[key], rows=table.rows[key])


def picked(table, other, n):
    count = len(table.rows)
    indices = np.random.default_rng(n).integers(-count, count, count + 1) if count else []
    return table._replace(ds=table.ds[indices], rows=[table.rows[i] for i in indices])


def masked(table, other, n):
    mask = np.random.default_rng(n).random(len(table.rows)) < 0.7
    return table._replace(ds=table.ds[mask], rows=list(itertools.compress(table.rows, mask)))


def concatenated(table, other, n):
    return table._replace(ds=ArenaDataset([table.ds, other.ds]), rows=table.rows + other.rows)


def with_column(table, name, column, values):
    rows = [old | {name: new} for old, new in zip(table.rows, values, strict=True)]
    names = list(dict.fromkeys([*table.names, name]))
    return table._replace(ds=table.ds.with_columns(**{name: column}), rows=rows, names=names)


def joined(table, other, n):
    ids = np.arange(len(table.rows)) + n
    column = [ids, np.stack([ids, -ids], 1), [f"c{i}" for i in ids]][n % 3]
    return with_column(table, ["extra", "more", "id", "text"][n % 4], column, plain(column))


def stacked(table, other, n):
    backwards = sliced(table, other, 1)
    return with_column(table, "whole", backwards.ds, backwards.samples)


def projected(table, other, n):
    names = np.random.default_rng(n).permutation(table.names)[: n % 4 + 1].tolist()
    rows = [{name: row[name] for name in names} for row in table.rows]
    return Table(ArenaDataset(table.ds, fields=names), rows, names, False)


def unbatched(batch, like, at):
    """One sample of a batch."""
    if isinstance(like, dict):
        assert batch.keys() == like.keys()
        return {key: unbatched(batch[key], like[key], at) for key in like}
    if isinstance(like, tuple):
        return tuple(unbatched(*pair, at) for pair in zip(batch, like, strict=True))
    return plain(batch[at])


def assert_batches(batches, expected, size):
    batches = list(batches)
    assert len(batches) == -(-len(expected) // size)
    found = [unbatched(batches[i // size], like, i % size) for i, like in enumerate(expected)]
    assert found == expected


STEPS = st.sampled_from([sliced, picked, masked, concatenated, joined, stacked, projected])


@given(st.booleans(), st.lists(st.tuples(STEPS, st.integers(0, 23)), min_size=1, max_size=6))
def test_nested_views_equal_their_lists(stores, is_dict, steps):
    # Each step is applied to all three, so that they can always be concatenated.
    tables = stores[is_dict]
    for step, n in steps:
        tables = [step(tables[i], tables[i - 1], n) for i in range(3)]
    (ds, rows, names, _), expected = tables[0], tables[0].samples
    count = len(rows)

    assert list(ds.fields) == names
    assert samples(ds) == plain(list(ds)) == expected
    assert samples(pickle.loads(pickle.dumps(ds))) == expected
    assert_batches(Loader(ds, 3, threads=2), expected, 3)
    if not count:
        return
    assert_batches([ds.batch(range(count)[::-1])], expected[::-1], count)
    for name in names:
        values = [row[name] for row in rows]
        assert_batches([ds.column(name)], values, count)
        if isinstance(values[0], list | str):
            assert ds.lengths(name).tolist() == list(map(len, values))
    if "ragged" in names:
        (batch,) = Loader(ds, count, ops={"ragged": [ops.Concatenate()]})
        values, _ = batch["ragged" if tables[0].is_dict else names.index("ragged")]
        assert values.tolist() == [item for row in rows for item in row["ragged"]]

    both = ConcatDataset([ds, tables[1].ds])
    wrapped = StackDataset(both, Subset(both, range(len(both))[::-1]))
    both = expected + tables[1].samples
    assert_batches(Loader(wrapped, 4), list(zip(both, both[::-1], strict=True)), 4)
