"""Bad arguments, and errors while batches are made."""

import shutil
import traceback

import pytest
import torch
from torch.utils.data import ConcatDataset

from dlstore import ArenaDataset, CorruptError, Loader, Sampler, ops
from tests.loading.helpers import labels_of
from tests.store.helpers import flip_bit, write


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": 2.5}, TypeError, "batch_size"),
        ({"threads": 0}, ValueError, "threads"),
        ({"shuffle": "yes"}, ValueError, "shuffle"),
        ({"output": "jax"}, ValueError, "output"),
        ({"collate_fn": 3}, TypeError, "collate_fn"),
        ({"sampler": [0], "shuffle": True}, ValueError, "a sampler decides"),
        ({"sampler": [0], "world_size": 2}, ValueError, "a sampler decides"),
        ({"batch_sampler": [[0]], "batch_size": 2}, ValueError, "batch_sampler"),
        ({"output": "numpy", "pin_memory": True}, ValueError, "output='torch'"),
        ({"device": "nowhere"}, RuntimeError, "nowhere"),
        ({"ops": {"picture": [ops.ToTensor()]}}, ValueError, "'picture'.*'image', 'label'"),
        ({"ops": {"label": [ops.ToTensor()]}}, ValueError, "ToTensor.*'label'"),
        ({"ops": {"image": [ops.RandomCrop(13)]}}, ValueError, "RandomCrop.*'image'"),
        ({"ops": [ops.ToTensor()]}, TypeError, "which field"),
        ({"ops": {"image": [], 0: []}}, ValueError, "twice"),
    ],
)
def test_bad_arguments_fail_when_the_loader_is_made(ds, options, error, message):
    with pytest.raises(error, match=message):
        Loader(ds, **options)


def test_ops_need_the_stored_fields(store_path, ds):
    steps = {"image": [ops.ToTensor()]}
    with pytest.raises(ValueError, match="no transform"):
        Loader(ArenaDataset(store_path, transform=abs), 2, ops=steps)
    with pytest.raises(TypeError, match=r"ConcatDataset.*not list"):
        Loader(ConcatDataset([ds, [ds[0]]]), 2, ops=steps)
    with pytest.raises(TypeError, match="ArenaDataset"):
        Loader(str(store_path), 2)


def test_a_state_of_another_dataset_or_sampler_is_refused(ds):
    state = Loader(ds, 4, sampler=Sampler(ds)).state_dict()
    with pytest.raises(ValueError, match="dataset"):
        Loader(ds[:10], 4, shuffle=True).load_state_dict(state)
    with pytest.raises(ValueError, match="not the state"):
        Loader(ds, 4, sampler=[1, 2]).load_state_dict(state)


@pytest.mark.parametrize("where", ["transform", "op"])
def test_an_exception_arrives_in_order_with_its_traceback_and_record(store_path, images, where):
    def picky(image):
        if (image == images[537]).all():
            raise ZeroDivisionError("not this one")
        return image

    if where == "transform":
        loader = Loader(ArenaDataset(store_path, transform=picky), 100)
    else:
        loader = Loader(ArenaDataset(store_path), 100, ops={"image": [picky]})
    seen = []
    with pytest.raises(ZeroDivisionError, match="not this one") as caught:
        seen.extend(loader)
    assert labels_of(seen) == list(range(500))
    report = "".join(traceback.format_exception(caught.value))
    assert "in picky" in report
    assert "record 537" in report


def test_damage_stops_the_pass_at_its_own_batch(store_path, tmp_path, images):
    path = shutil.copy(store_path, tmp_path / "damaged.dls")
    content = bytearray(path.read_bytes())
    content[content.index(images[650].tobytes())] ^= 1
    path.write_bytes(content)
    seen = []
    with pytest.raises(CorruptError, match=r"damaged\.dls: record 6\d\d"):
        seen.extend(Loader(ArenaDataset(path), 100))
    assert labels_of(seen) == list(range(600))


def test_damage_to_a_listed_field_stops_the_pass_at_its_own_batch(tmp_path):
    texts = [f"<{i}>" + "." * 5000 for i in range(200)]
    path = write(tmp_path / "texts.dls", [(text, i) for i, text in enumerate(texts)])
    flip_bit(path, path.read_bytes().index(b"<155>"))
    loader, seen = Loader(ArenaDataset(path, fields=(0,)), 10), []
    with pytest.raises(CorruptError, match=r"texts\.dls: record 15\d"):
        seen.extend(loader)
    assert [text for (batch,) in seen for text in batch] == texts[:150]
    assert loader.stats()["samples"] == 150


def test_a_samplers_bad_index_is_an_index_error(ds):
    with pytest.raises(IndexError, match="1000"):
        list(Loader(ds, 2, sampler=[0, 1000]))


def test_without_a_gpu_pinning_warns_and_cuda_fails_as_in_torch(ds, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.warns(UserWarning, match="no GPU"):
        assert labels_of(Loader(ds, 400, pin_memory=True)) == list(range(1000))
    with pytest.raises((AssertionError, RuntimeError), match=r"CUDA|NVIDIA"):
        Loader(ds, 4, device="cuda:63")


def test_batches_arrive_on_the_device():
    ds = ArenaDataset.from_records([{"x": torch.ones(i), "y": i, "name": "a"} for i in range(4)])
    (batch,) = Loader(ds, 4, device="meta")
    assert {tensor.device.type for tensor in (batch["y"], *batch["x"])} == {"meta"}
    assert batch["name"] == ["a"] * 4
