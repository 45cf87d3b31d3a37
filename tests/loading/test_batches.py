"""What a Loader's batches hold."""

import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, DataLoader, Subset

import dlstore
from dlstore import ArenaDataset, Loader, ops
from tests.loading.helpers import labels_of, run_python


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("batch_size", [1, 64, 1000, 1001])
def test_batches_hold_the_records(ds, images, threads, batch_size):
    loader = Loader(ds, batch_size, shuffle=True, threads=threads)
    batches = list(loader)
    assert len(batches) == len(loader) == -(-1000 // batch_size)
    assert sorted(labels_of(batches)) == list(range(1000))
    for image, label in batches:
        assert label.dtype == torch.int64
        assert torch.equal(image, torch.from_numpy(images[label.numpy()]))


@pytest.mark.parametrize("size", [8, 255, 256, 272, 784, 4096, 4112, 10_000])
def test_rows_of_any_size(size):
    rows = np.random.default_rng(size).integers(256, size=(300, size), dtype=np.uint8)
    ds = ArenaDataset.from_records((row, i) for i, row in enumerate(rows))
    for batch, indices in Loader(ds, 37, shuffle=True, output="numpy"):
        np.testing.assert_array_equal(batch, rows[indices])


def test_windows_inside_and_across_records_share_batches():
    tokens = np.arange(60_000, dtype=np.uint16)
    ds = ArenaDataset.from_records(np.split(tokens, [100, 9000, 9001, 20_480, 41_000]))
    batches = list(Loader(ds.windows(length=256), 50, output="numpy"))
    np.testing.assert_array_equal(np.concatenate(batches).ravel(), tokens[: 234 * 256])


def test_drop_last(ds):
    loader = Loader(ds, 300, drop_last=True)
    assert len(loader) == 3
    assert labels_of(loader) == list(range(900))
    assert list(Loader(ds, 1001, drop_last=True)) == []


def test_an_empty_dataset_has_no_batches():
    empty = ArenaDataset.from_records([])
    assert list(Loader(empty, 4, shuffle=True, ops={"x": [ops.ToTensor()]})) == []


def test_kept_batches_never_change_and_dropped_memory_is_used_again(ds, images):
    loader = Loader(ds, 100, shuffle=True, threads=2)
    kept, addresses = [], set()
    for epoch in range(40):
        for step, (image, label) in enumerate(loader):
            addresses.add(image.data_ptr())
            if epoch == 0 and step == 3:
                kept.append((image[5:].numpy()[::2], label[5::2].clone()))
    for view, label in kept:
        assert np.array_equal(view, images[label.numpy()])
    assert len(addresses) <= 40


def test_batches_are_the_callers_own(ds, images):
    for image, _ in Loader(ds, 500):
        image.zero_()
    assert np.array_equal(next(iter(Loader(ds, 5, output="numpy")))[0], images[:5])


def test_the_structure_is_that_of_ds_batch():
    records = [
        {
            "even": np.full(2, i, ml_dtypes.bfloat16),
            "ragged": np.arange(i),
            "nested": {"weight": i / 2, "flag": i > 1, "name": str(i)},
            "objects": [{"box": np.ones(4, np.float32)}],
            "when": np.datetime64("2020-01-01") + np.timedelta64(i, "D"),
            **({"rare": i} if i == 1 else {}),
        }
        for i in range(3)
    ]
    (batch,) = Loader(ArenaDataset.from_records(records), 3)
    assert batch["even"].dtype == torch.bfloat16
    assert batch["even"][:, 0].tolist() == [0, 1, 2]
    assert [tensor.tolist() for tensor in batch["ragged"]] == [[], [0], [0, 1]]
    assert batch["nested"]["weight"].dtype == torch.float64
    assert batch["nested"]["flag"].tolist() == [False, False, True]
    assert batch["nested"]["name"] == ["0", "1", "2"]
    assert torch.equal(batch["objects"][2][0]["box"], torch.ones(4))
    assert batch["when"].dtype == np.dtype("M8[D]")
    assert batch["rare"] == [None, 1, None]


def test_images_without_ops_are_a_list_of_pil():
    ds = ArenaDataset.from_records([(Image.new("L", (i + 1, 2), i), i) for i in range(4)])
    (batch,) = Loader(ds, 4)
    assert [image.size for image in batch[0]] == [(1, 2), (2, 2), (3, 2), (4, 2)]


def test_ops_follow_fields_and_subsets(store_path, images):
    ds = ArenaDataset(store_path, fields=("label", "image"))
    loader = Loader(Subset(Subset(ds, range(10, 90)), [3, 1]), 2, ops={"image": [ops.ToTensor()]})
    ((label, image),) = loader
    assert label.tolist() == [13, 11]
    torch.testing.assert_close(image, torch.from_numpy(images[[13, 11], None]) / 255)


def test_windows_with_ops():
    ds = ArenaDataset.from_records(np.arange(100, dtype=np.uint16).reshape(10, 10))
    (batch,) = Loader(ds.windows(15, 40), 3, ops=[ops.ToDtype(torch.int64)])
    assert torch.equal(batch, torch.arange(15) + torch.tensor([[0], [40], [80]]))


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_a_crop_reads_only_its_patch(compression):
    plane = np.arange(1024 * 1024, dtype=np.int32).reshape(1024, 1024)
    ds = ArenaDataset.from_records([plane] * 4, compression=compression)
    loader = Loader(ds, 4, ops=[ops.RandomCrop(16)], output="numpy")
    (batch,) = loader
    for patch in batch:
        top, left = divmod(int(patch[0, 0]), 1024)
        assert np.array_equal(patch, plane[top : top + 16, left : left + 16])
    assert loader.stats()["bytes_read"] < 2 * batch.nbytes


def test_transforms_and_overrides_match_the_stock_loader(store_path):
    class Doubled(ArenaDataset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return {"image": image, "pair": (label, 2.0 * label), "name": str(label)}

    transformed = ArenaDataset(store_path, transform=lambda x: x[::-1] + 1, target_transform=float)
    plain = ArenaDataset(store_path, writable=True)
    for dataset in (transformed, Doubled(store_path), ConcatDataset([plain, plain]), [1, 2, 3]):
        ours, stock = Loader(dataset, 130, threads=3), DataLoader(dataset, 130)
        for found, expected in zip(ours, stock, strict=True):
            assert type(found) is type(expected)
            if isinstance(found, dict):
                assert found.pop("name") == expected.pop("name")
            torch.testing.assert_close(found, expected)


def test_an_overridden_getitems_is_honoured(store_path):
    class Negated(ArenaDataset):
        def __getitems__(self, indices):
            return [(image, -label) for image, label in super().__getitems__(indices)]

    assert labels_of(Loader(Negated(store_path), 500)) == [-i for i in range(1000)]


def test_a_transform_assigned_later_is_honoured(ds):
    loader = Loader(ds, 4)
    assert next(iter(loader))[1].tolist() == [0, 1, 2, 3]
    ds.target_transform = lambda label: label * 10
    assert next(iter(loader))[1].tolist() == [0, 10, 20, 30]


def test_collate_fn_gets_a_list_of_samples(ds, images):
    samples = next(iter(Loader(ds, 3, collate_fn=lambda samples: samples)))
    assert isinstance(samples, list)
    assert [label for _, label in samples] == [0, 1, 2]
    assert samples[2][0].flags.writeable
    assert np.array_equal(samples[2][0], images[2])
    assert labels_of(Loader(ds, 400, collate_fn=dlstore.collate)) == list(range(1000))


def test_collate_fn_gets_samples_after_ops(ds, images):
    views = ops.Views([ops.CenterCrop(4)], [lambda image: int(image.sum())])
    samples = next(iter(Loader(ds, 3, ops={"image": [views]}, collate_fn=list)))
    (crop, total), label = samples[2]
    assert (type(label), label) == (int, 2)
    assert total == images[2].sum()
    assert torch.equal(crop, torch.from_numpy(images[2, 4:8, 3:7]))


def test_a_loader_can_be_pickled(ds):
    loader = Loader(ds, 100, shuffle=True, ops={"image": [ops.RandomCrop(4)]})
    copy = pickle.loads(pickle.dumps(loader))
    torch.testing.assert_close(list(loader), list(copy))


def test_numpy_is_the_output_without_torch(store_path):
    code = """
        import sys
        sys.modules["torch"] = None
        import numpy as np
        from dlstore import ArenaDataset, Loader, ops
        ds = ArenaDataset(sys.argv[1])
        image, label = next(iter(Loader(ds, 4, shuffle=True, ops={"image": [ops.ToTensor()]})))
        ds.target_transform = float
        print(type(image).__name__, image.shape, next(iter(Loader(ds, 4)))[1].dtype)
    """
    assert run_python(code, store_path).stdout == "ndarray (4, 1, 12, 10) float64\n"
