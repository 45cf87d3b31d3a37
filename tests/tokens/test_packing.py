"""ds.packed loses and repeats no token, and says where documents end."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dlstore
from dlstore import ArenaDataset, CorruptError, Loader
from dlstore.store import plans
from dlstore.views import offsets
from dlstore.views.shards import Shards
from tests.fuzz import stores
from tests.tokens.helpers import documents, flat, pieces_of, store_of

STRATEGIES = ["concat", "best_fit"]


@pytest.fixture(params=["stored", "copied"])
def tables(request, monkeypatch):
    """Small stores take the ways of large ones too."""
    if request.param == "stored":
        monkeypatch.setattr(offsets, "_MOST_COPIED", 0)
        monkeypatch.setattr(plans, "SMALLEST_SHARED", 0)


def check(rows, docs, length, strategy, overflow="split"):
    kept = {
        "split": docs,
        "truncate": [d[:length] for d in docs],
        "drop": [d for d in docs if len(d) <= length],
    }[overflow]
    tokens, found = flat(kept), pieces_of(rows)
    if strategy == "concat":
        assert flat(flat(found)) == tokens and len(rows) == -(-len(tokens) // length)
        ends = set(np.cumsum([len(d) for d in kept]).tolist()) - {0}
        ends |= set(range(length, len(tokens), length))
        assert set(np.cumsum([len(piece) for piece in flat(found)]).tolist()) == ends
    else:
        expected = [d[at : at + length] for d in kept for at in range(0, len(d), length)]
        assert sorted(flat(found)) == sorted(expected)
    assert rows.metadata["packing"] == {
        "documents": len(docs),
        "tokens": len(tokens),
        "padding": len(rows) * length - len(tokens),
        "lost_documents": sum(len(d) > length for d in docs) * (overflow != "split"),
        "lost_tokens": len(flat(docs)) - len(tokens),
    }


@settings(max_examples=150)
@given(
    lengths=st.lists(st.integers(0, 40) | st.just(0), min_size=1, max_size=30),
    length=st.integers(1, 70),
    strategy=st.sampled_from(STRATEGIES),
    overflow=st.sampled_from(["split", "truncate", "drop"]),
    form=st.sampled_from([lambda d: d, np.ndarray.tolist, list]),
    most_copied=st.sampled_from([0, 100]),
)
def test_any_documents(lengths, length, strategy, overflow, form, most_copied):
    docs = documents(lengths)
    ds = ArenaDataset.from_records({"input_ids": form(d), "text": "x"} for d in docs)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(record=True) as warned:
        patch.setattr(offsets, "_MOST_COPIED", most_copied)
        warnings.simplefilter("always")
        rows = ds.packed("input_ids", length, strategy=strategy, overflow=overflow)
    check(rows, [d.tolist() for d in docs], length, strategy, overflow)
    assert len(warned) == (overflow != "split" and max(lengths) > length)


VIEWS = {
    "whole": lambda ds: ds,
    "slice": lambda ds: ds[37:251],
    "stride": lambda ds: ds[::-3],
    "split": lambda ds: ds.split(0.3)[0],
    "concatenation": lambda ds: ArenaDataset([ds[200:], ds[[5, 1]], ds[:0], ds[9:120]])[3:-3],
    "join": lambda ds: ds[::-1].with_columns(n=np.arange(300)).with_columns(ds),
    "pickle": lambda ds: pickle.loads(pickle.dumps(ds[10:])),
}


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("view", VIEWS)
def test_any_view_of_shards(tmp_path, tables, view, strategy):
    lengths = [*np.random.default_rng(0).integers(0, 90, 200).tolist(), *[7] * 100]
    records = ({"input_ids": d} for d in documents(lengths))
    ds = VIEWS[view](dlstore.build(records, tmp_path, shard_size=5000, quiet=True))
    docs = [sample["input_ids"].tolist() for sample in ds]
    rows = pickle.loads(pickle.dumps(ds.packed("input_ids", 64, strategy=strategy)))
    check(rows, docs, 64, strategy)
    assert (
        np.ravel(list(ds.windows("input_ids", 50))).tolist()
        == flat(docs)[: len(flat(docs)) // 50 * 50]
    )


@pytest.mark.parametrize(
    "lengths", [range(3000), range(3000, 0, -1), [1] * 2000 + [90_000] + [1] * 9]
)
@pytest.mark.parametrize("options", [{}, {"compression": "lz4"}, {"io": "read"}])
def test_lengths_that_are_far_from_even(tables, lengths, options):
    lengths = [length // 30 + 1 if length < 4000 else length for length in lengths]
    rows = store_of(lengths, **options).packed("input_ids", 97)
    tokens = rows.batch(range(len(rows)))["input_ids"].ravel()
    assert np.array_equal(tokens[: sum(lengths)], np.arange(1, sum(lengths) + 1))


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_several_fields_and_the_documents(strategy):
    docs = documents([5, 0, 11, 2, 30], np.uint16)
    ds = ArenaDataset.from_records(
        {"input_ids": d, "labels": d + 1, "weight": (d / 2).tolist(), "codes": np.stack([d, d], 1)}
        for d in docs
    )
    fields = "input_ids", "labels", "weight", "codes"
    rows = ds.packed(fields, 13, strategy=strategy, padding={"codes": 9}, with_documents=True)
    (batch,) = Loader(rows, 99, output="numpy")
    assert {name: value.dtype.name for name, value in batch.items()} == {
        **{"input_ids": "uint16", "labels": "int64", "weight": "float64", "codes": "uint16"},
        **{"position_ids": "int64", "seq_idx": "int32", "document": "int64"},
    }
    ids, is_token = batch["input_ids"], batch["seq_idx"] >= 0
    assert is_token.sum() == 48 and not is_token.all() and not ids[~is_token].any()
    assert np.array_equal(batch["labels"], np.where(is_token, ids.astype(int) + 1, -100))
    assert np.array_equal(batch["weight"], ids / 2)
    assert np.array_equal(batch["codes"][..., 1], np.where(is_token, ids, 9))
    owners = np.array([-1, *(n for n, d in enumerate(docs) for _ in d)])
    assert np.array_equal(batch["document"], owners[ids])


def test_bare_records_windows_and_rows_again():
    ds = ArenaDataset.from_records(documents([9, 20, 3]))
    assert flat(flat(pieces_of(ds.packed(8)))) == list(range(1, 33))
    assert pieces_of(ds.windows(length=4).packed(8, strategy="best_fit"))[0] == [
        [1, 2, 3, 4],
        [5, 6, 7, 8],
    ]
    assert pieces_of(ds.packed(8).packed("input_ids", 16))[1][0] == list(range(17, 25))


def test_stores_of_other_dtypes_and_lists_pack_together(tables):
    a, b, c = documents([9, 20, 3])
    parts = [ArenaDataset.from_records([d]) for d in (a.astype(np.uint16), b, c.tolist())]
    for dtype in (None, np.int32):
        rows = ArenaDataset(parts).packed(8, dtype=dtype)
        assert flat(flat(pieces_of(rows))) == list(range(1, 33))
        assert rows[0]["input_ids"].dtype == (dtype or np.int64)


def test_rows_can_be_stored(tmp_path):
    rows = store_of([9, 20, 3]).packed("input_ids", 8, strategy="best_fit")
    stored = dlstore.build(rows[::-1], tmp_path / "rows.dls", quiet=True)
    assert pieces_of(stored) == pieces_of(rows)[::-1]


@pytest.mark.parametrize(("mean", "length"), [(5.5, 4096), (6.5, 2048), (8, 2048), (3, 8192)])
def test_best_fit_pads_under_one_percent(mean, length):
    lengths = np.random.default_rng(0).lognormal(mean, 1.2, 300_000).astype(np.int64)
    pieces, starts = dlstore._core.best_fit(lengths, length)
    sizes = np.minimum(lengths[pieces >> 24] - (pieces & 0xFFFFFF) * length, length)
    assert len(set(pieces.tolist())) == len(pieces) and sizes.sum() == lengths.sum()
    assert np.add.reduceat(sizes, starts[:-1]).max() <= length
    assert sizes.sum() > 0.99 * (len(starts) - 1) * length


def test_a_plan_is_computed_once_on_a_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("DLSTORE_CACHE", str(tmp_path))
    dlstore.build(documents(range(200)), tmp_path / "a.dls", quiet=True)
    code = """
import sys, dlstore
from dlstore.store import plans
plans.SMALLEST_SHARED, best_fit = 0, dlstore._core.best_fit
dlstore._core.best_fit = lambda *arguments: print("planned") or best_fit(*arguments)
rows = dlstore.ArenaDataset(sys.argv[1]).packed(256, strategy="best_fit")
assert int(rows.column("input_ids").sum()) == sum(range(19901))
"""

    def times_planned(count):
        command = [sys.executable, "-c", code, tmp_path / "a.dls"]
        ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
        output = b"".join(rank.communicate()[0] for rank in ranks)
        assert not any(rank.returncode for rank in ranks)
        return output.count(b"planned")

    assert times_planned(3) == 1
    (plan,) = tmp_path.glob("plans-*/*.dls")
    plan.write_bytes(plan.read_bytes()[:4200] + b"damage" + plan.read_bytes()[4206:])
    assert times_planned(1) == 1


def test_joins_that_differ_only_in_the_packed_column_share_no_plan(tables):
    base = ArenaDataset.from_records({"n": n} for n in range(3))
    for lengths in ([3, 5, 4], [5, 4, 3]):
        ds = base.with_columns(input_ids=ArenaDataset.from_records(documents(lengths)))
        check(
            ds.packed("input_ids", 7, strategy="best_fit"),
            [d.tolist() for d in documents(lengths)],
            7,
            "best_fit",
        )


@pytest.mark.parametrize(
    ("records", "arguments", "options", "message"),
    [
        ([{"t": "words"}], ("t", 4), {}, "tokenise it first"),
        ([{"t": [[1], [2]]}], ("t", 4), {}, "cannot be packed"),
        ([{"t": [1]}, {"u": [1]}], ("t", 4), {}, "1 record lack"),
        ([{"t": [1]}], ("t",), {}, "needs the fields and a length"),
        ([{"t": [1]}], (4,), {}, "needs the fields and a length"),
        ([{"t": [1]}], ("u", 4), {}, "no field 'u'"),
        ([{"t": np.ones((1, 5), int)}], ("t", 4), {}, "first axis of 1"),
        ([{"t": [1]}], ("t", 4), {"padding": True}, "padding must be a number"),
        ([{"t": [1]}], ("t", 0), {}, "at least 1"),
        ([{"t": [1]}], ("t", 1 << 25), {}, "at most"),
        ([{"t": [1]}], ("t", 4), {"strategy": "first_fit"}, "strategy must be"),
        ([{"t": [1]}], ("t", 4), {"padding": {"labels": -100}}, "padding names 'labels'"),
        ([{"t": [1]}], ("t", 4), {"padding": -1, "dtype": "uint8"}, "does not fit uint8"),
        ([{"seq_idx": [1]}], ("seq_idx", 4), {}, "differ from each other"),
        ([{"t": [1]}, {"t": [1] * 5}], ("t", 4), {"overflow": "error"}, "record 1 has 5 tokens"),
    ],
)
def test_bad_arguments(records, arguments, options, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        ArenaDataset.from_records(records).packed(*arguments, **options)


@pytest.mark.parametrize(
    ("odd", "options", "message"),
    [
        ({"t": [1, 2], "u": [1]}, {}, "differ in length: 2 and 1"),
        ({"t": [1], "u": [0.5]}, {}, "floats"),
        ({"t": [1], "u": ["a"]}, {}, "other things than numbers"),
        ({"t": [1], "u": [70_000]}, {"dtype": np.uint16}, "does not fit"),
        ({"t": [-1], "u": [1]}, {"dtype": np.uint64}, "does not fit"),
    ],
)
def test_a_bad_document_is_named(odd, options, message):
    records = [{"t": [1], "u": [1]}] * 200
    ds = ArenaDataset.from_records([*records[:1], odd, *records])
    with pytest.raises(ValueError, match=f"packed row 0: .*record 1: .*{message}") as raised:
        list(Loader(ds.packed(("t", "u"), 8, **options), 2))
    assert raised.value.index == 0


def test_a_transform_is_not_silently_lost():
    with pytest.raises(ValueError, match="transform would be lost"):
        store_of([3], transform=print).packed("input_ids", 4)


def test_damage_to_the_lengths_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(offsets, "_MOST_COPIED", 0)
    ds = dlstore.build(({"t": d} for d in documents([3, 4] * 2000)), tmp_path / "a.dls", quiet=True)
    with open(tmp_path / "a.dls", "r+b") as file:
        file.seek(ds._reader.view.shards[0].sections["columns"][0] + 12_000)
        file.write(b"damage")
    rows = ArenaDataset(tmp_path / "a.dls").packed("t", 8)
    with pytest.raises(CorruptError, match=r"a\.dls: the page"):
        rows.column("t")


def test_parts_of_a_large_store_and_many_small_ones_copy_no_lengths(monkeypatch):
    monkeypatch.setattr(offsets, "_MOST_COPIED", 20)
    monkeypatch.delattr(Shards, "stored_column")
    monkeypatch.delattr(offsets, "_computed")
    docs = [d.tolist() for d in documents(range(30))]
    check(store_of(range(30))[-4:].packed("input_ids", 7), docs[-4:], 7, "concat")
    many = ArenaDataset([store_of(range(8)) for _ in range(3)])
    check(many.packed("input_ids", 7), docs[:8] * 3, 7, "concat")


def test_best_fit_makes_no_plan_from_an_impossible_length(tmp_path):
    dlstore.build(documents([3, 4]), path := tmp_path / "a.dls", quiet=True).close()
    totals = np.array([3, 1 << 26]).tobytes()
    path.write_bytes(stores.rebuilt(path.read_bytes(), columns=totals))
    with pytest.raises(CorruptError, match="impossible length"):
        ArenaDataset(path).packed(64, strategy="best_fit")


def test_items_of_no_bytes_are_no_tokens():
    records = [np.ones(1, np.int32)] * 200
    ds = ArenaDataset.from_records([records[0], np.zeros(3, "V0"), *records])
    with pytest.raises(ValueError, match=r"record 1: .*cannot be converted"):
        ds.packed(8)[0]
