"""A dataset behaves like a list, with fields, transforms and lazy subsets."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import torch

from dlstore import ArenaDataset, Writer, ops
from tests.store.helpers import assert_same, labelled_images, run_python, stacked, write

PAIRS = labelled_images(20)
DICTS = [{"jpg": bytes([i]) * i, "cls": i % 3, "weight": i / 2, "ok": i < 5} for i in range(20)]


def test_importing_brings_no_torch_and_no_thread():
    program = """
        import os, sys, numpy
        threads = len(os.listdir("/proc/self/task"))
        import dlstore
        print("torch" in sys.modules, len(os.listdir("/proc/self/task")) - threads)
    """
    assert run_python(program) == "False 0"


def test_reading_needs_no_torch(path):
    program = """
        import sys
        sys.modules["torch"] = None
        import dlstore
        dataset = dlstore.ArenaDataset(sys.argv[1])
        print(dataset[3][1], dataset.batch([4, 5])[1])
    """
    assert run_python(program, write(path, PAIRS)) == "3 [4 5]"


@pytest.mark.parametrize(
    "index", [3, -17, np.int32(3), np.uint64(3), np.array(3), torch.tensor(3)], ids=repr
)
def test_any_integer_is_an_index(dataset_of, index):
    assert_same(dataset_of(PAIRS)[index], PAIRS[3])


@pytest.mark.parametrize("index", [20, -21, 2**63, -(2**63), 2**64 + 3])
def test_an_index_out_of_range_is_an_index_error(dataset_of, index):
    dataset = dataset_of(PAIRS)
    for read in (
        lambda: dataset[index],
        lambda: dataset[[0, index]],
        lambda: dataset.batch([0, index]),
        lambda: dataset.prefetch([index]),
        lambda: dataset.buffer(index, 0),
        lambda: dataset.__getitems__([index]),
    ):
        with pytest.raises(IndexError):
            read()


@pytest.mark.parametrize("index", [1.0, None, "label", [0.5], np.array([1.0])], ids=repr)
def test_other_indices_are_refused(dataset_of, index):
    with pytest.raises((TypeError, IndexError)):
        dataset_of(PAIRS)[index]


def test_an_empty_store_is_an_empty_list(dataset_of, compression):
    dataset = dataset_of([], compression=compression)
    assert (len(dataset), list(dataset), list(dataset[:])) == (0, [], [])
    with pytest.raises(IndexError):
        dataset[0]


@pytest.mark.parametrize(
    "part", [np.s_[:], np.s_[3:9], np.s_[::-1], np.s_[-5:], np.s_[15:2:-4], np.s_[9:3], np.s_[:99]]
)
def test_slices_are_those_of_a_list(dataset_of, part):
    subset = dataset_of(PAIRS)[part]
    assert_same(list(subset), PAIRS[part])
    assert_same(list(subset[1::2]), PAIRS[part][1::2])
    assert list(subset.column(1)) == [label for _, label in PAIRS[part]]


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
def test_indices_give_a_dataset(dataset_of, kind):
    subset = dataset_of(PAIRS, names=("image", "label"))[2:][kind([5, -1, 5, 0])]
    expected = [PAIRS[7], PAIRS[19], PAIRS[7], PAIRS[2]]
    assert_same(list(subset), expected)
    assert_same(list(pickle.loads(pickle.dumps(subset))), expected)
    assert_same(subset.batch([3, 1]), stacked([PAIRS[2], PAIRS[19]]))
    assert bytes(subset.buffer(1, "image")) == PAIRS[19][0].tobytes()
    assert list(subset.targets) == list(subset.source_index) == [7, 19, 7, 2]
    with pytest.raises(IndexError):
        subset[4]


def test_a_boolean_mask_selects_as_in_numpy(dataset_of):
    dataset = dataset_of(DICTS)
    assert list(dataset[dataset.column("cls") == 2]) == DICTS[2::3]


def test_a_subset_keeps_its_own_indices(dataset_of):
    indices = np.array([1, 2])
    subset = dataset_of(range(5))[indices]
    indices[:] = 0
    assert list(subset) == [1, 2]


def test_subsets_are_lazy_and_keep_the_transform(dataset_of):
    seen = []
    subset = dataset_of(range(10), transform=lambda x: seen.append(x) or -x)[2:8][[3, 1]]
    assert seen == []
    assert list(subset) == [-5, -3]


def test_closing(dataset_of):
    with dataset_of(PAIRS) as dataset:
        assert dataset[1][1] == 1
    dataset.close()
    for read in (lambda: dataset[0], lambda: dataset.batch([0]), lambda: dataset.column(1)):
        with pytest.raises(ValueError, match="closed"):
            read()


def test_a_pickle_is_a_small_handle_that_works_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset = ArenaDataset(write("relative.dls", range(100_000)), transform=str)
    monkeypatch.chdir("/")
    for each, expected in ((dataset, "7"), (dataset[10::2], "24")):
        handle = pickle.dumps(each)
        assert len(handle) < 2000
        assert pickle.loads(handle)[7] == expected


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_can_take_another_transform(dataset_of, duplicate):
    train = dataset_of(range(3), transform=str)
    validation = duplicate(train)
    validation.transform = float
    assert_same([train[1], validation[1]], ["1", 1.0])


def test_fields_and_metadata(path, dataset_of):
    metadata = {"classes": ["cat", "dog"], "note": {"é": [1, 2.5, None]}}
    dataset = ArenaDataset(write(path, PAIRS, names=("image", "label"), metadata=metadata))
    assert list(dataset.fields) == ["image", "label"]
    assert dataset.metadata == metadata
    assert (dataset.classes, dataset.class_to_idx) == (["cat", "dog"], {"cat": 0, "dog": 1})
    assert list(dataset.targets) == list(dataset.source_index) == list(range(20))
    assert list(dataset_of(DICTS).fields) == ["jpg", "cls", "weight", "ok"]
    assert list(dataset_of(PAIRS).fields) == [0, 1]


def test_fields_selects_and_orders(dataset_of, compression):
    dataset = dataset_of(DICTS, compression=compression, fields=("cls", "jpg"))
    assert_same(dataset[4], (1, b"\4\4\4\4"))
    assert_same(dataset.batch([1, 2]), (np.array([1, 2]), [b"\1", b"\2\2"]))
    assert dataset_of(PAIRS, names=("image", "label"), fields=["label"])[4] == (4,)
    assert dataset_of(DICTS, fields=("jpg", "cls"), transform=len, target_transform=str)[4] == (
        4,
        "1",
    )


def test_an_unknown_field_is_named_beside_the_known_ones(dataset_of):
    for use in (
        lambda: dataset_of(DICTS, fields=("jpg", "class")),
        lambda: dataset_of(DICTS).column("class"),
        lambda: dataset_of(DICTS).buffer(0, "class"),
    ):
        with pytest.raises((KeyError, ValueError), match=r"class.*cls"):
            use()


def test_columns(dataset_of, compression):
    dataset = dataset_of(DICTS, compression=compression)
    for field in ("cls", "weight", "ok"):
        assert_same(dataset.column(field), np.array([record[field] for record in DICTS]))
    assert list(dataset.column("jpg")) == [record["jpg"] for record in DICTS]
    assert_same(dataset_of(np.arange(4, dtype="f2")).column(), np.arange(4, dtype="f2"))
    assert list(dataset_of([{"a": 1}, {"b": 2}, {"a": 0.5}]).column("a")) == [1, None, 0.5]


def test_buffers(dataset_of, compression):
    record = {"bytes": b"abc" * 3000, "text": "é", "array": np.arange(5000, dtype=np.int16)}
    dataset = dataset_of([record], compression=compression)
    buffers = [dataset.buffer(0, field) for field in record]
    assert all(isinstance(buffer, memoryview) and buffer.readonly for buffer in buffers)
    assert list(map(bytes, buffers)) == [record["bytes"], "é".encode(), record["array"].tobytes()]
    assert dataset_of([b"bare"], compression=compression).buffer(-1) == b"bare"


def test_transforms_of_a_tuple_follow_torchvision(dataset_of):
    records = [("a", 1, "rest")]
    assert dataset_of(records, transform=str.upper)[0] == ("A", 1, "rest")
    assert dataset_of(records, target_transform=str)[0] == ("a", "1", "rest")
    assert dataset_of([("a", 1)], transforms=lambda x, y: (y, x))[0] == (1, "a")
    with pytest.raises(ValueError, match="transforms"):
        dataset_of(records, transform=str, transforms=max)


def test_a_transform_gets_all_of_any_other_record(dataset_of):
    assert list(dataset_of([{"a": 1, "b": 2}, [1, 2, 3]], transform=len)) == [2, 3]
    for option in ("target_transform", "transforms"):
        with pytest.raises((TypeError, ValueError), match=option):
            dataset_of([{"a": 1, "b": 2}], **{option: max})[0]


def test_a_transform_can_be_set_later(dataset_of):
    dataset = dataset_of(PAIRS)
    dataset.transform = lambda image: image.flags.writeable
    assert dataset[3] == dataset.__getitems__([3])[0] == (True, 3)
    dataset.transform = None
    assert_same(dataset[3], PAIRS[3])


def test_an_index_error_in_a_transform_does_not_end_iteration_silently(dataset_of):
    with pytest.raises(IndexError):
        list(dataset_of([[1], [], [2]], transform=lambda items: items[0]))


def test_torchvision_v2_transforms_on_arrays_warn(dataset_of):
    namespace = {"__module__": "torchvision.transforms.v2._geometry", "__call__": lambda _, x: x}
    flip = type("RandomHorizontalFlip", (), namespace)()
    with pytest.warns(UserWarning, match="decode="):
        dataset_of(PAIRS, transform=flip)[0]
    with warnings.catch_warnings(action="error"):
        dataset_of(PAIRS, names=("image", "label"), transform=flip, decode={"image": "L"})[0]


def test_a_bad_option_is_named(dataset_of):
    with pytest.raises(ValueError, match=r"io.*direct"):
        dataset_of(PAIRS, io="direct")


@pytest.mark.parametrize("kind", [list, tuple, np.array, torch.tensor])
@pytest.mark.parametrize(
    "key", [slice(None, 3, -4), [7, -1, 0], np.arange(20) % 7 == 0], ids=["slice", "list", "mask"]
)
def test_a_part_takes_its_share_of_assigned_targets(dataset_of, kind, key):
    dataset = dataset_of(PAIRS)
    dataset.targets = kind(range(100, 120))
    part, expected = dataset[key], np.arange(100, 120)[key].tolist()
    assert [int(target) for target in part.targets] == expected
    assert [int(target) for _, target in part.samples] == expected


def test_decoding_passes_over_records_without_fields(dataset_of):
    dataset = dataset_of([1, None, "a", {"a": np.zeros((2, 2), np.uint8)}], decode={"a": "L"})
    assert list(dataset[:3]) == [1, None, "a"]
    assert dataset[3]["a"].mode == "L"


def test_what_cannot_be_a_field_is_refused(dataset_of):
    with pytest.raises(KeyError, match="count from 0"):
        dataset_of([1, (2, 3)]).column(-1)
    for part in (np.s_[1:3], np.s_[1:3, 0]):
        with pytest.raises(TypeError, match="is not a field; the fields are 0, 1"):
            dataset_of(PAIRS).read(0, part)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    with Writer("~/a.dls") as writer:
        writer.add(1)
    for spelling in ("~/a.dls", "~/*.dls", "~", ["~/a.dls"]):
        assert list(ArenaDataset(spelling)) == [1]
    ArenaDataset.cached("~/cache/b.dls", lambda: [2], depends_on="~/a.dls")
    assert list(ArenaDataset(tmp_path / "cache" / "b.dls")) == [2]


@pytest.mark.parametrize("given", [ops.ToTensor(), [ops.ToTensor()], {0: [ops.ToTensor()]}])
def test_ops_given_as_a_transform_are_sent_to_the_loader(dataset_of, given):
    with pytest.raises(TypeError, match=r"must be callable.*Loader\(ops="):
        dataset_of(PAIRS, transform=given)
