"""ops.compile keeps a transform's meaning: by ops where it can, and by the transform where not."""

import subprocess
import sys

import numpy as np
import pytest
import timm.data
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torchvision import models
from torchvision import transforms as v1
from torchvision.transforms import v2

from dlstore import ArenaDataset, Loader, ops
from dlstore.ops.base import Op
from tests.vision.sides import dull_photo, ours, theirs

IMAGE = dull_photo(70, 90)
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FLOATS = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
#: Two steps of a byte, after Normalize.
ROUNDING = 2 / 255 / min(STD)


class Darker(v2.RandomInvert):
    def transform(self, image, params):
        return v2.functional.adjust_brightness(image, 0.5)


def patched():
    flip = v1.RandomHorizontalFlip(1)
    flip.forward = v1.functional.vflip
    return flip


def hooked():
    flip = v1.RandomHorizontalFlip(1)
    flip.register_forward_hook(lambda module, given, image: v1.functional.invert(image))
    return flip


def callables(transform):
    return [item for item in ops.compile(transform) if not isinstance(item, Op)]


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.Resize(48), v1.CenterCrop(40), v1.ToTensor(), v1.Normalize(MEAN, STD)]),
        v1.Compose([v1.PILToTensor(), v1.ConvertImageDtype(torch.float), v1.CenterCrop((9, 11))]),
        v2.Compose(
            [v2.Resize(48, max_size=50), *FLOATS, v2.Normalize(MEAN, STD), v2.ToPureTensor()]
        ),
        v2.Compose([v2.ToImage(), v2.Resize((30, 40)), v2.RandomInvert(1), v2.ToPILImage()]),
        v2.Compose([v2.Pad(2, fill={"others": 9}), v2.ToImage(), v2.ToTensor()]),
        v2.RandomCrop((76, 94), padding=(1, 2, 3, 4), fill=9),
        v1.RandomCrop((76, 94), padding=(1, 2, 3, 4), padding_mode="reflect"),
        torch.nn.Sequential(v1.CenterCrop(20), torch.nn.Identity(), v1.RandomVerticalFlip(1)),
        models.ResNet50_Weights.IMAGENET1K_V2.transforms(),
        timm.data.create_transform(48, interpolation="bicubic", crop_pct=0.9),
        timm.data.create_transform(48, crop_mode="squash", use_prefetcher=True),
        timm.data.create_transform(48, is_training=True, no_aug=True, normalize=False),
    ],
    ids=lambda transform: type(transform).__module__,
)
def test_a_fixed_recipe_compiles_whole_and_gives_the_same_sample(transform):
    (got,), (expected,) = ours(transform, IMAGE), theirs(transform, IMAGE)
    assert_allclose(got, expected, atol=1 if got.dtype == np.uint8 else ROUNDING, strict=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"auto_augment": "rand-m9-mstd0.5-inc1", "interpolation": "bicubic", "re_prob": 0.25},
        {"auto_augment": "original-mstd0.5", "interpolation": "random", "vflip": 0.5},
        {"re_prob": 0.5, "re_mode": "pixel", "re_count": 3, "color_jitter_prob": 0.8},
        {"grayscale_prob": 0.2, "gaussian_blur_prob": 0.5, "use_prefetcher": True},
    ],
    ids=str,
)
def test_timms_training_recipes_compile_whole(options):
    transform = timm.data.create_transform(32, is_training=True, **options)
    got, expected = (np.array(side(transform, IMAGE, 1000)) for side in (ours, theirs))
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    assert_allclose([got.mean(), got.std()], [expected.mean(), expected.std()], atol=got.std() / 8)


@pytest.mark.parametrize(
    ("before", "kept", "why"),
    [
        ([], Darker(1), "a subclass of RandomInvert"),
        ([], patched(), "a changed one"),
        ([], hooked(), "a changed one"),
        ([], v2.RandomApply([Darker(1)], 1), "it holds Darker"),
        ([], v2.Lambda(lambda image: image.rotate(10)), "no op for it"),
        ([], v2.JPEG((50, 50)), "no op for it"),
        ([], v2.Resize(30, v2.InterpolationMode.BOX), "interpolation must be"),
        (FLOATS, v2.Resize(30, antialias=False), "antialias"),
        (FLOATS, v2.Resize(33, v2.InterpolationMode.NEAREST), "other pixels"),
        (FLOATS, v2.ColorJitter(brightness=(1.5, 1.5)), "takes uint8"),
        (FLOATS, v2.RandomSolarize(0.5, 1), "takes uint8"),
        (FLOATS, v2.RandomRotation((20, 20), expand=True), "another size"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_an_op_would_change_stays_a_callable(before, kept, why):
    transform = v2.Compose([v2.CenterCrop(60), *before, kept, v2.RandomHorizontalFlip(1)])
    assert callables(transform) == [kept]
    assert_allclose(ours(transform, IMAGE, strict=False), theirs(transform, IMAGE), atol=1e-6)
    with pytest.raises(ValueError, match=f"(?s)strict=True refuses.*{why}"):
        ops.compile(transform, strict=True)


def test_an_attribute_that_is_not_known_keeps_a_transform_a_callable():
    flip = v2.RandomHorizontalFlip()
    flip.new_argument = True
    assert callables(flip) == [flip]


def test_what_follows_several_crops_stays_as_it_is():
    stack = v1.Lambda(lambda crops: torch.stack([v1.ToTensor()(crop) for crop in crops]))
    transform = v1.Compose([v1.CenterCrop(50), v1.FiveCrop(20), stack, v1.Normalize(MEAN, STD)])
    assert_array_equal(ours(transform, IMAGE, strict=False), theirs(transform, IMAGE), strict=True)


@pytest.mark.parametrize(
    "transform",
    [
        v1.Compose([v1.ToPILImage(), v1.RandomInvert(1), v1.ToTensor()]),
        v2.Compose([Darker(1), *FLOATS]),
        v2.Compose([v2.RandomEqualize(1), Darker(1), *FLOATS]),
    ],
)
def test_a_stored_array_counts_as_the_image_that_it_holds(transform):
    ds = ArenaDataset.from_records([np.asarray(IMAGE)])
    (got,) = next(iter(Loader(ds, 1, ops=ops.compile(transform))))
    is_for_arrays = isinstance(transform.transforms[0], v1.ToPILImage)
    assert_allclose(got, transform(np.array(IMAGE) if is_for_arrays else IMAGE), atol=1e-6)


def test_compiling_imports_neither_library_by_itself():
    program = """if True:
        import sys
        from dlstore import ops
        assert ops.compile([ops.Pad(1), abs])[-1] is abs
        assert not {"torch", "torchvision", "timm"} & set(sys.modules)
        from torchvision.transforms import v2
        assert ops.compile(v2.RandomInvert()) == [ops.RandomInvert()]
        assert "timm" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_transform_with_other_attributes_stays_a_callable():
    kinds = [v2.RandomCrop, v2.Resize, v2.RandomRotation, v2.Pad, v2.RandomResizedCrop]
    for transform in [*(kind(8) for kind in kinds), v2.RandomIoUCrop(), v2.AutoAugment()]:
        for name in [name for name in vars(transform) if not name.startswith("_")]:
            value = vars(transform).pop(name)
            last = ops.compile(transform)[-1]
            assert last is transform or type(last).__name__ == type(transform).__name__
            vars(transform)[name] = value
    del (crop := v2.RandomIoUCrop()).options
    with pytest.raises(ValueError, match="its attributes are not the known ones"):
        ops.compile(crop, strict=True)
