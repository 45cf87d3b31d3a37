"""Python callables among the ops."""

import os
import time

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import ImageOps

import dlstore
from dlstore import ImageFile, Loader, ops
from tests.ops.helpers import encode, photo
from tests.ops.test_exif import tagged

COUNT = 24
RANDOM = [ops.RandomResizedCrop(16), ops.TrivialAugmentWide(), ops.RandomHorizontalFlip()]
RANDOM += [ops.ToTensor(), ops.RandomErasing(value="random")]


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    records = (
        {"image": ImageFile(encode(photo(30, 40, i), "PNG")), "text": f"cat {i}", "label": i}
        for i in range(COUNT)
    )
    return dlstore.build(records, tmp_path_factory.mktemp("store") / "a.dls", quiet=True)


def batch_of(ds, recipe, **options):
    (batch,) = Loader(ds, COUNT, ops=recipe, seed=1, **options)
    return batch


def unchanged(value):
    return value


def slow(value):
    time.sleep(0.005)
    return value


def process_id(value):
    return os.getpid()


@pytest.mark.parametrize("at", range(len(RANDOM) + 1))
def test_the_ops_after_a_callable_draw_what_they_would_in_c(ds, at):
    got, expected = (
        batch_of(ds, {"image": [*RANDOM[:at], step, *RANDOM[at:]]})["image"]
        for step in (unchanged, ops.Pad(0))
    )
    assert got.equal(expected)


def test_text_and_labels_go_through_callables(ds):
    batch = batch_of(ds, {"text": [str.upper], "label": [lambda label: label % 2]})
    assert (batch["text"][3], batch["label"].tolist()) == ("CAT 3", [0, 1] * (COUNT // 2))


def test_what_a_callable_makes_of_text_can_be_padded(ds):
    ids, lengths = batch_of(ds, {"text": [lambda s: list(s.encode()), ops.PadSequence(-1)]})["text"]
    assert (ids[0].tolist(), lengths[9:11].tolist()) == ([*b"cat 0", -1], [5, 6])


def test_the_lists_of_several_keys_run_in_the_order_given(ds):
    def caption(image, text):
        return image, f"{text} {image.size}"

    recipe = {
        "image": [ops.CenterCrop(8)],
        ("image", "text"): [caption],
        ("image", "label"): [ops.Pad(1), ops.ToTensor()],
    }
    batch = batch_of(ds, recipe)
    assert (batch["text"][0], batch["image"].shape[1:]) == ("cat 0 (8, 8)", (3, 10, 10))
    assert batch["label"].equal(torch.arange(COUNT))


def test_a_choice_may_hold_a_callable(ds):
    plain = np.array(batch_of(ds, {"image": [ops.CenterCrop(8)]})["image"].tolist())
    recipe = {"image": [ops.CenterCrop(8), ops.RandomApply([ImageOps.invert])]}
    got = batch_of(ds, recipe)["image"].numpy()
    is_inverted = (got != plain).any((1, 2, 3), keepdims=True)
    assert 4 < is_inverted.sum() < COUNT - 4
    assert_array_equal(got, np.where(is_inverted, 255 - plain, plain))
    assert_array_equal(batch_of(ds, recipe, num_workers=1)["image"], got)


def test_each_view_has_a_copy_of_what_a_callable_gave(ds):
    views = ops.Views([torch.Tensor.zero_], [])
    first, second = batch_of(ds, {"image": [ops.ToTensor(), unchanged, views]})["image"]
    assert not first.any() and second.any()


def test_callables_run_in_the_workers(ds):
    assert os.getpid() not in batch_of(ds, {"label": [process_id]}, num_workers=1)["label"]


@pytest.mark.parametrize("workers", [0, 1])
def test_stats_name_the_callable_that_costs_most(ds, workers):
    recipe = {"image": [unchanged, ops.Resize((8, 8)), slow], "text": [unchanged]}
    loader = Loader(ds, 4, ops=recipe, num_workers=workers)
    list(loader)
    seconds = loader.stats()["callable_seconds"]
    assert len(seconds) == 3 and seconds["slow on field 'image'"] >= 0.005 * COUNT
    assert list(seconds.values()) == sorted(seconds.values(), reverse=True)


def test_an_error_in_a_callable_names_its_record(ds):
    with pytest.raises(ZeroDivisionError) as raised:
        batch_of(ds, {"label": [lambda label: 1 / (label - 5)]})
    assert raised.value.index == 5


def test_a_batched_callable_gets_all_the_captions_at_once(ds):
    def tokenize(captions):
        return {"lengths": torch.tensor([len(each) for each in captions])}

    recipe = {"image": [ops.Resize((4, 4))], "text": [str.strip, ops.Batched(tokenize)]}
    assert batch_of(ds, recipe)["text"]["lengths"].tolist() == [5] * 10 + [6] * 14
    assert batch_of(ds, {"text": [ops.Batched(len)]}, num_workers=1)["text"] == COUNT
    with pytest.raises(ValueError, match="a key of its own"):
        batch_of(ds, {("image", "text"): [ops.Batched(len)]})


@pytest.mark.parametrize("before", [[], [ops.Pad(0)], [unchanged, ops.Pad(0)]], ids=len)
def test_a_palette_image_comes_with_its_palette(before):
    image = photo(9, 12).quantize(16)
    recipe = [*before, lambda each: each.convert("RGB")]
    (batch,) = Loader(dlstore.ArenaDataset.from_records([image]), 1, ops=recipe)
    assert_array_equal(batch[0], image.convert("RGB"))


@pytest.mark.parametrize("turn", [ImageOps.exif_transpose, lambda x: ImageOps.exif_transpose(x)])
def test_the_first_callable_sees_the_exif_data(turn):
    ds = dlstore.ArenaDataset.from_records([ImageFile(tagged(photo(20, 30), "JPEG", 6))])
    assert next(iter(Loader(ds, 1, ops=[turn]))).shape == (1, 30, 20, 3)
