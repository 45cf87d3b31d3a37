import json
import os
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from torch.utils.data import Subset

import dlstore
from dlstore import ArenaDataset, SourceError
from tests.building.helpers import build, image_folder, read_files, run

TEXTS = [f"text {number} " + "ab " * (number % 7) for number in range(60)]
ROWS = [{"text": text, "n": number} for number, text in enumerate(TEXTS)]


@pytest.fixture
def lines(tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.dls"


def pieces(row):
    """None, one or two of them."""
    for part in range(row["n"] % 3):
        yield {"n": row["n"], "part": part, "draw": draw(), "padding": bytes(200)}


def draw():
    return random.random() + np.random.rand() + torch.rand(1).item()


def regrouped(batch):
    numbers = batch["n"][1:]
    return {"n": numbers, "size": [len(batch["n"])] * len(numbers), "draw": [draw()] * len(numbers)}


def test_a_result_is_one_record_but_for_none_and_generators(out):
    results = [[1, 2], (3, 4), None, iter([[5], None, (6,)]), [], iter(()), {"a": [7, 8]}]
    ds = build(range(7), out, transform=results.__getitem__)
    assert list(ds) == [[1, 2], (3, 4), [5], (6,), [], {"a": [7, 8]}]
    assert ds.source_index.tolist() == [0, 1, 3, 3, 4, 6]


def test_batches_are_dicts_of_lists_or_lists(tmp_path):
    seen = []

    def note(batch):
        seen.append(batch)
        return batch

    options = {"transform": note, "batched": True, "batch_size": 2}
    build([{"a": 1}, {"a": 2, "b": 3}, {"a": 4}], tmp_path / "a.dls", **options)
    ds = build([(1, 2), (3, 4), [5]], tmp_path / "b.dls", **options)
    assert seen == [{"a": [1, 2], "b": [None, 3]}, {"a": [4]}, [(1, 2), (3, 4)], [[5]]]
    assert list(ds) == [(1, 2), (3, 4), [5]]


@pytest.mark.parametrize(
    ("result", "fault"),
    [
        (([1, 2], [3, 4]), "a tuple could be"),
        (None, "its result is NoneType"),
        ({"a": [1, 2], "b": [1]}, "'a' has 2, 'b' has 1"),
        ({"a": "xy"}, "column 'a' is str"),
    ],
)
def test_a_batch_that_is_not_records_ends_the_build(out, result, fault):
    with pytest.raises(SourceError, match=rf"list\[0\] to list\[1\]: .*{fault}"):
        build([1, 2], out, transform=lambda _: result, batched=True, on_error="skip")


@pytest.mark.parametrize("kind", ["lines", "store", "list", "generator"])
@pytest.mark.parametrize("layout", [{"shard_size": 2000}, {"shard": "1/2", "shuffle": True}])
@pytest.mark.parametrize("batched", [False, True])
def test_any_number_of_workers_gives_the_same_bytes(lines, tmp_path, kind, layout, batched):
    sources = {
        "lines": lambda: lines,
        "store": lambda: ArenaDataset.from_records(ROWS),
        "list": lambda: ROWS,
        "generator": lambda: (row | {"n": random.randrange(99)} for row in ROWS),
    }
    options = {"transform": regrouped, "batched": True, "batch_size": 7}
    options = options if batched else {"transform": pieces}
    state = random.getstate()
    for workers in (0, 2):
        ds = build(sources[kind](), tmp_path / str(workers), workers=workers, **options, **layout)
    assert len(set(ds.column("draw"))) > 3
    assert stores_in(tmp_path / "0") == stores_in(tmp_path / "2")
    assert random.getstate() == state


def stores_in(folder):
    return {name: data for name, data in read_files(folder).items() if name.endswith(".dls")}


@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_share_the_work_and_keep_the_order(lines, tmp_path, out, shuffle):
    seen = []

    def numbers(batch):
        seen.extend(batch["n"])
        return batch["n"]

    for rank in range(3):
        options = {"batched": True, "batch_size": 8, "shuffle": shuffle, "shard": (rank, 3)}
        build(lines, tmp_path / "set", transform=numbers, **options)
    assert sorted(seen) == list(range(60))
    expected = build(lines, out, shuffle=shuffle).column("n").tolist()
    ds = ArenaDataset(tmp_path / "set")
    assert list(ds) == expected == ds.source_index.tolist()


@pytest.mark.parametrize("shard", [None, "1/4"])
def test_a_shuffle_parts_what_is_made_of_one_record(tmp_path, shard):
    options = {"shuffle": True, "shard": shard, "transform": lambda n: ((n, k) for k in range(4))}
    ds = build(range(800), tmp_path / "out.dls", **options)
    numbers, parts = ds.column(0), ds.column(1)
    assert np.array_equal(numbers, ds.source_index)
    assert np.mean(numbers[1:] == numbers[:-1]) < 0.05
    assert all(0.15 < np.mean(each == 0) < 0.35 for each in np.array_split(parts, 4))


def test_buffers_may_be_reused_and_records_changed(out):
    buffer = np.zeros(1)

    def doubled(array):
        array *= 2
        buffer[:] = array
        return buffer

    source = ArenaDataset.from_records(np.arange(9.0)[:, None])
    assert build(source, out, transform=doubled).column().ravel().tolist() == list(range(0, 18, 2))


def marked(batch):
    for marks in batch["marks"]:
        marks.append(1)
    return {"n": [n + 0 // (n % 20 - 13) for n in batch["n"]], "marks": batch["marks"]}


@pytest.mark.parametrize("workers", [0, 2])
def test_an_exception_names_its_record(lines, tmp_path, out, capsys, workers):
    with pytest.raises(SourceError, match=r"in.jsonl, line 14: .*ZeroDivisionError.*test_transf"):
        build(lines, out, transform=lambda row: 1 // (row["n"] - 13), workers=workers)
    source = [{"n": n, "marks": []} for n in range(40)]
    options = {"transform": marked, "batched": True, "batch_size": 16, "workers": workers}
    with pytest.raises(SourceError, match=r"list\[13\]: .*ZeroDivisionError"):
        build(source, out, **options)
    ds = build(source, out, on_error="skip", **options)
    assert list(ds) == [{"n": n, "marks": [1]} for n in range(40) if n not in (13, 33)]
    assert ds.source_index.tolist() == ds.column("n").tolist()
    assert "Skipped list[33]" in capsys.readouterr().err


def test_a_failure_of_the_whole_batch_is_never_skipped(out):
    with pytest.raises(SourceError, match=r"range\[0\] to range\[4\].*on no one record"):
        build(range(5), out, transform=lambda b: [float(*b)], batched=True, on_error="skip")


def test_a_transform_that_returns_nothing_is_an_error(out):
    with pytest.raises(SourceError, match="3 records that the transform dropped"):
        build([1, 2, 3], out, transform=lambda _: None)


@pytest.mark.parametrize("workers", [0, 2])
def test_images_come_decoded_and_keep_their_files_unless_changed(tmp_path, out, workers):
    root = image_folder(tmp_path / "in")

    def shrink_dogs(record):
        image, label = record
        if label:
            image.thumbnail((8, 6))
        return {"image": image, "width": image.width}

    ds = build(root, out, transform=shrink_dogs, workers=workers)
    assert ds.column("width").tolist() == [row["image"].width for row in ds] == [40] * 3 + [8] * 3
    assert ArenaDataset(out, decode=False)[0]["image"] == (root / "cat/0.jpg").read_bytes()
    assert ds.classes is None and ds.samples[3][0] == "dog/0.jpg"


def test_metadata_carries_over_but_not_what_describes_the_fields(tmp_path, out):
    records = [(np.zeros((1, 4)), 0)]
    told = {"names": ["boxes", "label"], "kinds": {"boxes": "xyxy"}}
    source = build(records, tmp_path / "a.dls", metadata={"v": 1, "classes": ["a"]}, **told)
    ds = build(source, out, transform=lambda record: record[::-1], metadata={"w": 2})
    assert (ds.metadata, ds.kinds, ds.classes, ds.fields) == ({"v": 1, "w": 2}, {}, None, (0, 1))
    source.transform = np.negative
    ds = build(source, out, transform=tuple, overwrite=True, **told)
    assert (ds.metadata, ds.kinds) == ({"v": 1}, {"boxes": "xyxy"})


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"batched": True}, "there is none"),
        ({"transform": str, "batch_size": 2}, "needs --batched"),
        ({"transform": str, "batched": True, "batch_size": 0}, "whole number"),
        ({"transform": "nothing"}, "takes a function"),
        ({"transform": str, "link": True}, "--link"),
    ],
)
def test_wrong_options(out, options, fault):
    with pytest.raises(ValueError, match=fault):
        build([1], out, **options)


def test_types_are_for_the_results(lines, tmp_path, out):
    def ids(batch):
        return {"ids": [[n, 1] for n in batch["n"]]}

    options = {"transform": ids, "batched": True, "overwrite": True}
    for source in (lines, ROWS):
        ds = build(source, out, types={"ids": "uint16"}, **options)
        assert (ds[7]["ids"].dtype, ds[7]["ids"].tolist()) == (np.uint16, [7, 1])
    with pytest.raises(SourceError, match=r"line 3: column 'ids'.* cannot hold 2"):
        build(lines, out, types="ids=bool", **options)
    with pytest.raises(SourceError, match="gives no column 'n'"):
        build(lines, out, types={"n": "uint16"}, **options)
    (tmp_path / "in.csv").write_text("n,m\n1,2\n")
    assert build(tmp_path / "in.csv", out, types={"n": str}, **options)[0] == {"ids": ["1", 1]}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_result_that_cannot_be_stored_costs_only_itself(out, workers):
    options = {"batched": True, "on_error": "skip", "workers": workers}
    ds = build([1, 2, 3, 4], out, transform=lambda _: [1, lambda: 2, {3}, 4], **options)
    assert list(ds) == [1, 4]


def test_a_real_tokenizer_after_its_threads_have_run(lines, tmp_path, monkeypatch):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers
    from transformers import PreTrainedTokenizerFast

    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    core = Tokenizer(models.WordLevel())
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    core.train_from_iterator(TEXTS, trainers.WordLevelTrainer())
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core)
    expected = tokenizer(TEXTS)["input_ids"]
    options = {"batched": True, "batch_size": 16, "workers": 2}
    ds = build(lines, tmp_path / "a.dls", transform=lambda b: tokenizer(b["text"]), **options)
    assert ds.column("input_ids") == expected

    def overflowing(batch):
        return tokenizer(
            batch["text"], max_length=3, truncation=True, return_overflowing_tokens=True
        )

    ds = build(lines, tmp_path / "b.dls", transform=overflowing, **options)
    joined = [[] for _ in TEXTS]
    for position, row in zip(ds.source_index, ds, strict=True):
        joined[position] += row["input_ids"]
    assert joined == expected


def test_packed_rows_are_a_source_and_a_mixture_is_not(tmp_path, out):
    documents = ArenaDataset.from_records(np.arange(n, dtype=np.uint16) for n in range(1, 9))
    rows = documents.packed(8)
    for source in (rows, rows[::-1]):
        ds = build(source, out, overwrite=True)
        assert repr(list(ds)) == repr(list(source))
    made = build(rows, tmp_path / "a.dls", transform=lambda row: row["input_ids"].sum(), workers=1)
    assert rows.with_columns(total=made)[0]["total"] == 5
    mix = dlstore.Mix({"a": (rows, 1), "b": (rows, 2)})
    for source in (mix, Subset(mix, [0])):
        with pytest.raises(TypeError, match="give a Mix its weights"):
            build(source, tmp_path / "b.dls")


class TestJoins:
    @pytest.fixture
    def ds(self, tmp_path):
        return build(ROWS, tmp_path / "source", shard_size=500, shuffle=True)

    @pytest.fixture
    def make(self, tmp_path):
        def make(source, transform=lambda row: {"m": row["n"]}, **options):
            name = f"{len(os.listdir(tmp_path))}.dls"
            return build(source, tmp_path / name, transform=transform, **options)

        return make

    def check(self, joined):
        assert len(joined) and all(row["m"] == row["n"] for row in joined)

    def test_the_source_and_equal_selections_join(self, ds, make):
        made, (train, _) = make(ds), ds.split(0.3)
        self.check(ds.with_columns(made))
        self.check(made.with_columns(ds))
        self.check(ds[40:9:-3].with_columns(made[40:9:-3]))
        self.check(train.with_columns(made.split(0.3)[0]))
        self.check(train[5:9].with_columns(make(train)[5:9]))
        self.check(ds.with_columns(ArenaDataset([make(ds[:20]), make(ds[20:])])))
        self.check(ds[[4, 2]].with_columns(make(Subset(ds, [4, 2]))))
        self.check(made.with_columns(make(ds, dict)))
        self.check(ds.with_columns(made).with_columns(make(made, dict)))
        self.check(made.with_columns(n=ArenaDataset.from_records(ds.column("n"))))

    def test_another_store_is_refused(self, ds, make, out):
        other = build(ROWS, out)
        for base in (other, other.with_columns(x=np.zeros(60)), make(other)):
            with pytest.raises(ValueError, match="made from other records"):
                base.with_columns(make(ds))
        with pytest.raises(ValueError, match="made from other records"):
            ds[30:].with_columns(x=make(ds[:30]))

    def test_a_store_that_is_not_the_source_gets_a_warning(self, ds, make, out):
        made = make(ds)
        with pytest.warns(UserWarning, match="may not line up"):
            made.with_columns(build(ROWS, out, shuffle=True))
        with warnings.catch_warnings(action="error"):
            self.check(made.with_columns(ds))
            self.check(made.with_columns(n=ArenaDataset.from_records(ds.column("n"))))

    def test_records_must_line_up(self, ds, make):
        made, shuffled = make(ds), make(ds, shuffle=True)
        for base, column in [(ds, shuffled), (shuffled, ds), (ds[1:], made[:-1]), (made, shuffled)]:
            with pytest.raises(ValueError, match="does not line up"):
                base.with_columns(column)
        self.check(ds[shuffled.source_index].with_columns(shuffled))
        some = make(ds, lambda row: ({"m": row["n"]} for _ in range(row["n"] % 3)))
        with pytest.raises(ValueError, match="does not line up"):
            ds.with_columns(some)
        self.check(ds[some.source_index].with_columns(some))

    def test_a_batch_of_another_length_hides_its_records(self, ds, make):
        made = make(ds, regrouped, batched=True, batch_size=7, shuffle=True)
        assert set(made.source_index) == set(range(0, 60, 7))
        with pytest.raises(ValueError, match="changed the number of records"):
            ds[made.source_index].with_columns(made)

    def test_a_selection_too_large_to_list(self, ds, make, monkeypatch):
        monkeypatch.setattr("dlstore.views.lineage._LARGEST_LIST", 0)
        made = make(some := ds.split(0.5)[0], shuffle=True)
        self.check(some[made.source_index].with_columns(made))
        with pytest.raises(ValueError, match="made from"):
            some.with_columns(made)
        with pytest.warns(UserWarning, match="cannot be checked"):
            some[:5].with_columns(made[:5])

    def test_both_folders_may_grow(self, ds, tmp_path):
        options = {"transform": lambda row: {"m": row["n"]}, "append": True}
        build(ds, tmp_path / "made", **options)
        longer = build([{"n": -1}, {"n": -2}], tmp_path / "source", append=True)
        self.check(longer.with_columns(build(longer[60:], tmp_path / "made", **options)))


class TestReuse:
    def test_a_changed_dataset_transform_makes_the_shard_again(self, tmp_path, capsys):
        text = ArenaDataset.from_records("x" * n for n in range(1, 101))
        for limit, is_kept in [(10, False), (50, False), (50, True)]:
            text.transform = lambda t, limit=limit: np.zeros(min(len(t), limit), np.uint16)
            assert build(text, tmp_path, shard="0/1").lengths().max() == limit
            assert ("Keeping" in capsys.readouterr().err) == is_kept

    def test_shards_of_different_code_never_open_together(self, lines, tmp_path):
        for rank in range(2):
            build(lines, tmp_path / "set", shard=(rank, 2), transform=lambda row: row["n"])
        with pytest.raises(FileExistsError):
            build(lines, tmp_path / "set", shard="0/2", transform=lambda row: -row["n"])
        build(lines, tmp_path / "set", shard="0/2", transform=lambda r: -r["n"], overwrite=True)
        with pytest.raises(dlstore.FormatError, match="different builds"):
            ArenaDataset(tmp_path / "set")

    def test_what_the_code_reaches_counts_in_another_process(self, lines, tmp_path):
        files = {
            "main.py": "import os, helper\nWORDS = {'a', 'b', 'c', 'd'}\n"
            "class Add:\n"
            "    def __call__(self, row):\n"
            "        return len(WORDS) + helper.read() + int(os.environ['DLSTORE_TEST_N'])\n",
            "helper.py": "import functools\n@functools.cache\n"
            "def read():\n    return int(open('number.txt').read())\n",
            "number.txt": "10",
        }
        command = [sys.executable, "-B", "-m", "dlstore", "build", lines, "set", "--shard", "0/1"]
        root = os.path.dirname(dlstore.__path__[0])

        def built(variable="100"):
            env = os.environ | {"DLSTORE_TEST_N": variable, "PYTHONPATH": root}
            done = subprocess.run(
                [*command, "--transform", "main:Add"], cwd=tmp_path, env=env, capture_output=True
            )
            assert not done.returncode, done.stderr
            return ArenaDataset(tmp_path / "set")[0], b"Keeping" in done.stderr

        for name, text in files.items():
            (tmp_path / name).write_text(text)
        assert [built(), built(), built("200")] == [(114, False), (114, True), (214, False)]
        (tmp_path / "number.txt").write_text("20")
        assert built("200") == (224, False)
        (tmp_path / "helper.py").write_text(files["helper.py"].replace("int(", "2 * int("))
        assert built("200") == (244, False)

    @pytest.mark.parametrize("batched", [False, True])
    @pytest.mark.parametrize("offset", [0, 5])
    def test_a_failed_build_goes_on_only_with_the_same_values(
        self, lines, tmp_path, capsys, batched, offset
    ):
        def with_offset(offset):
            def one(row):
                print("saw", row["n"])
                assert row["n"] != 40
                yield from ({**piece, "n": row["n"] + offset} for piece in pieces(row))

            def many(batch):
                return [piece for n in batch["n"] for piece in one({"n": n})]

            sizes = {"transform": many, "batched": True, "batch_size": 4} if batched else {}
            return {"transform": one, "shard_size": 700} | sizes

        with pytest.raises(SourceError, match="line 41"):
            build(lines, tmp_path / "a", **with_offset(0))
        capsys.readouterr()
        build(lines, tmp_path / "a", on_error="skip", **with_offset(offset))
        assert ("saw 5\n" in capsys.readouterr().out) == bool(offset)
        build(lines, tmp_path / "b", on_error="skip", **with_offset(offset))
        assert read_files(tmp_path / "a") == read_files(tmp_path / "b")


def test_the_command(lines, tmp_path, out, capsys):
    (tmp_path / "mine.py").write_text(
        "def odd(batch):\n    return [n if n % 2 else None for n in batch['n']]\n"
    )
    flags = ["--transform", f"{tmp_path}/mine.py:odd", "--batched", "--batch-size", 9]
    done = run(capsys, "build", lines, out, *flags, "--workers", 2)
    assert "records that the transform dropped: 30" in done.out
    ds = ArenaDataset(out)
    assert list(ds) == ds.source_index.tolist() == list(range(1, 60, 2))
