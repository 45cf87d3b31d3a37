"""A folder, a glob or a list of stores is one dataset."""

import pickle
import shutil

import numpy as np
import pytest

import dlstore
from dlstore import ArenaDataset, CorruptError, FormatError
from tests.store.helpers import assert_same, flip_bit, labelled_images, run_python, stacked, write

RECORDS = labelled_images(60, (64, 64))


def build_set(folder, name, records):
    """Write a set of several shards into the folder, and return their paths in order."""
    dlstore.build(records, folder, shard_size=20_000, set_name=name).close()
    shards = sorted(folder.glob(f"{name}-*.dls"))
    assert len(shards) > 2
    return shards


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "shards [1]"


def test_a_folder_a_glob_and_a_list_are_the_same_dataset(tmp_path):
    shards = build_set(tmp_path / "shards", "train", RECORDS)
    for source in (tmp_path / "shards", f"{tmp_path}/shards/*.dls", shards):
        dataset = pickle.loads(pickle.dumps(ArenaDataset(source)))
        assert_same(list(dataset), RECORDS)
        assert_same(dataset.batch([59, 0, 31]), stacked([RECORDS[59], RECORDS[0], RECORDS[31]]))
        assert_same(dataset.column(1), np.arange(60))
        assert list(dataset.source_index) == list(range(60))


@pytest.mark.filterwarnings("ignore:the new set")
def test_sets_are_ordered_by_name_and_other_files_are_passed_over(folder):
    build_set(folder, "b", RECORDS[30:])
    build_set(folder, "a", RECORDS[:30])
    (folder / "README.txt").write_text("notes")
    (folder / "._a.dls").write_text("left by macOS")
    assert_same(list(ArenaDataset(folder)), RECORDS)


def test_a_list_opens_as_given(folder):
    first, *_, last = build_set(folder, "train", RECORDS)
    expected = [*ArenaDataset([last]), *ArenaDataset([first]), *ArenaDataset([last])]
    assert_same(list(ArenaDataset([last, first, last])), expected)


@pytest.mark.parametrize("missing", [0, 1, -1])
def test_a_missing_shard_is_an_error(folder, missing):
    build_set(folder, "train", RECORDS)[missing].unlink()
    with pytest.raises(FormatError, match="missing"):
        ArenaDataset(folder)


def test_a_shard_copied_twice_is_not_read_twice(folder):
    shutil.copy(build_set(folder, "train", RECORDS)[1], folder / "copy.dls")
    with pytest.raises(FormatError):
        ArenaDataset(folder)


def test_a_shard_from_another_build_is_an_error(folder, tmp_path):
    ours = build_set(folder, "train", RECORDS)
    theirs = build_set(tmp_path / "other", "train", RECORDS[::-1])
    shutil.copy(theirs[1], ours[1])
    with pytest.raises(FormatError):
        ArenaDataset(folder)


def test_nothing_to_open_is_an_error(tmp_path):
    for source in (tmp_path, f"{tmp_path}/*.dls"):
        with pytest.raises((FileNotFoundError, FormatError), match=tmp_path.name):
            ArenaDataset(source)
    with pytest.raises((ValueError, FormatError)):
        ArenaDataset([])


def test_clashing_class_lists_are_an_error(tmp_path):
    for name, classes in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        write(tmp_path / f"{name}.dls", RECORDS[:2], metadata={"classes": classes})
    with pytest.raises(FormatError, match="class"):
        ArenaDataset(tmp_path)


def test_all_shards_decide_what_is_stacked(tmp_path):
    write(tmp_path / "a.dls", [{"x": np.ones(2), "y": 1, "z": 1}])
    write(tmp_path / "b.dls", [])
    write(tmp_path / "c.dls", [{"y": 2, "x": np.ones(3)}], compression="lz4")
    dataset = ArenaDataset(tmp_path)
    assert_same(dataset.batch([0]), {"x": [np.ones(2)], "y": np.array([1]), "z": [1]})
    assert_same(dataset.batch([1]), {"x": [np.ones(3)], "y": np.array([2]), "z": [None]})
    assert_same(dataset.column("y"), np.array([1, 2]))


def test_damage_names_the_shard(tmp_path):
    write(tmp_path / "a.dls", RECORDS[:30])
    damaged = write(tmp_path / "b.dls", RECORDS[30:])
    flip_bit(damaged, damaged.read_bytes().index(RECORDS[45][0].tobytes()))
    with pytest.raises(CorruptError, match=r"b\.dls"):
        ArenaDataset(tmp_path)[45]


@pytest.fixture(scope="module")
def many_shards(tmp_path_factory):
    """5,000 files with 50 different contents: copying is quicker than writing durably."""
    folder = tmp_path_factory.mktemp("many")
    for i in range(5000):
        if i < 50:
            write(folder / f"{i:04d}.dls", [(np.full(4, i), i)] * 2)
        else:
            shutil.copyfile(folder / f"{i % 50:04d}.dls", folder / f"{i:04d}.dls")
    return folder


@pytest.mark.parametrize("io", ["mmap", "read"])
def test_five_thousand_shards_with_few_descriptors(many_shards, io):
    program = """
        import os, resource, sys, numpy as np, dlstore
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        dataset = dlstore.ArenaDataset(sys.argv[1], io=sys.argv[2])
        order = np.random.default_rng(0).permutation(10_000)
        dataset.prefetch(order)
        arrays, labels = dataset.batch(order)
        kept = [dataset[i] for i in order]
        assert (labels == order // 2 % 50).all() and (arrays.T == labels).all()
        assert [array[0] for array, _ in kept] == labels.tolist()
        room_for_the_user = [os.open(os.devnull, os.O_RDONLY) for _ in range(64)]
        print(len(dataset))
    """
    assert run_python(program, many_shards, io) == "10000"
