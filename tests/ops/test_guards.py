"""Fields without a kind, or with one that the ops pass by, are not silently wrong."""

from contextlib import suppress
from inspect import signature

import numpy as np
import pytest
import torch
from PIL import Image

from dlstore import ArenaDataset, ImageFile, Loader, Writer, ops
from dlstore.ops.base import Source
from dlstore.ops.callables import is_geometric
from dlstore.ops.chain import Chain
from tests.ops.helpers import encode, noise, photo

pytestmark = pytest.mark.filterwarnings("error:ops")

FLIP, RESIZE = ops.RandomHorizontalFlip(1), ops.Resize((50, 50))
IMAGE, BOXES = noise(40, 64, 3), np.float32([[10, 20, 30, 35]])
LABELS = np.kron(noise(5, 8) % 2, np.ones((8, 8), np.uint8))


def first(record, recipe, **options):
    return next(iter(Loader(ArenaDataset.from_records([record], **options), 1, ops=recipe)))


def png(pixels):
    return ImageFile(encode(Image.fromarray(pixels), "PNG"))


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (13, 256, 256), (3, 8, 8)])
@pytest.mark.parametrize("op", [FLIP, RESIZE, ops.ToTensor(), ops.RandomInvert()], ids=repr)
def test_channels_first_is_refused(shape, op):
    with pytest.raises(ValueError, match=r"kinds=\{'x': 'CHW'\}"):
        first({"x": noise(*shape)}, {"x": [op]})


@pytest.mark.parametrize("shape", [(64, 64, 13), (9, 9, 200), (4, 64, 3), (64, 64, 64), (3, 64)])
def test_channels_last_is_not(shape):
    assert np.array_equal(first(noise(*shape), [FLIP])[0], noise(*shape)[:, ::-1])


@pytest.mark.parametrize(
    "other", [BOXES, BOXES[:0], BOXES[:, :2], noise(7, 40, 64), np.arange(3), BOXES.tolist()]
)
@pytest.mark.parametrize("op", [FLIP, ops.RandomRot90()], ids=repr)
def test_what_has_no_pixels_on_the_images_grid_is_refused(other, op):
    for key in (("image", "other"), ("other", "image")):
        for before in ([], [RESIZE]):
            with pytest.raises(ValueError, match="kinds="):
                first({"image": IMAGE, "other": other}, {"image": before, key: [op]})


def test_an_image_may_be_brought_to_anothers_shape_first():
    for key in ((0, 1), (1, 0)):
        batch = first((IMAGE, noise(20, 20, 3)), {0: [ops.Resize((20, 20))], key: [FLIP]})
        assert batch[0].shape == batch[1].shape


def test_an_ops_name_tells_whether_it_moves_as_its_steps_do():
    """After a callable, only the name is known in advance."""
    given = {"size": 8, "padding": 1, "axis": 0, "degrees": 9, "min_size": 8, "max_size": 9}
    given |= {"target_size": (8, 8), "buckets": [(8, 8)], "kernel_size": 3, "bits": 4}
    given |= {"threshold": 9, "sharpness_factor": 2}
    checked = 0
    for kind in (getattr(ops, name) for name in ops.__all__):
        needed = [n for n, p in signature(kind).parameters.items() if p.default is p.empty]
        if getattr(kind, "_may_be_chosen", False) and set(needed) <= given.keys():
            op = kind(*map(given.get, needed))
            chain = Chain(Source(None, np.dtype("u1"), (None, None, 3), mode="RGB"))
            with suppress(ValueError, NotImplementedError):  # those for boxes, and for batches
                chain.add(op, 0, [None], [chain])
                assert is_geometric(op) == bool(chain.moves), op
                checked += 1
    assert checked > 25


def test_keypoints_without_a_kind_get_a_warning_and_a_smaller_copy_none():
    with pytest.warns(UserWarning, match="kinds=.*keypoints"):
        first((IMAGE, np.ones((2, 17, 3))), {(0, 1): [FLIP]})
    assert first((IMAGE, IMAGE[::4, ::4]), {(0, 1): [FLIP]})[1].shape == (1, 10, 16, 3)


@pytest.mark.parametrize(
    "mask", [LABELS * 200, LABELS.astype(np.int64), png(LABELS * 200), png(LABELS * np.uint16(999))]
)
def test_a_mask_does_not_blend(mask):
    batch = first({"image": IMAGE, "mask": mask}, {("image", "mask"): [RESIZE]})
    assert len(batch["mask"].unique()) == 2
    steps = [RESIZE, ops.ColorJitter(0.5), ops.ToTensor(), ops.Normalize(0.5, 0.5)]
    got = first((IMAGE, mask), {(0, 1): steps}, kinds={1: "mask"})[1]
    assert got.shape == (1, 50, 50) and got.unique().tolist() == batch["mask"].unique().tolist()


@pytest.mark.parametrize("mask", [LABELS, png(LABELS)])
@pytest.mark.parametrize("op", [RESIZE, ops.ToTensor()], ids=repr)
def test_what_may_be_a_mask_gets_a_warning_where_its_values_change(mask, op):
    with pytest.warns(UserWarning, match=r"kinds=\{1: 'mask'\}"):
        first((IMAGE, mask), {(0, 1): [op]})
    first((IMAGE, mask), {(0, 1): [op]}, kinds={1: "image"})
    first((IMAGE, mask), {(0, 1): [FLIP, ops.Resize(20, {1: "nearest"}), ops.ToTensor(fields=[0])]})


def test_an_x_ray_is_not_taken_for_its_mask():
    record = {"scan": png(LABELS * np.uint16(4000)), "mask": png(LABELS)}
    steps = [RESIZE, ops.ToDtype(torch.float32, scale=True), ops.ToTensor()]
    batch = first(record, {("scan", "mask"): steps}, kinds={"mask": "mask"})
    assert (batch["scan"].shape, batch["scan"].dtype) == ((1, 1, 50, 50), torch.float32)
    assert len(batch["scan"].unique()) > 2 and batch["mask"].unique().tolist() == [0, 1]


def test_a_chain_that_can_only_give_black_is_refused():
    with pytest.raises(ValueError, match="black; use PILToTensor"):
        first(IMAGE, [ops.ToTensor(), FLIP, ops.ToDtype(torch.uint8)])
    with pytest.warns(UserWarning, match="is for 0 to 255"):
        first(IMAGE, [ops.ToTensor(), ops.Normalize(120, 58)])
    assert first(LABELS * 255, [ops.ToTensor(), ops.ToDtype(torch.int64)]).max() == 1


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"image": [FLIP]}, "'boxes'.* does not move with 'image'"),
        ({("image", "boxes"): [FLIP], "image": [RESIZE]}, "does not move"),
        ({("image", "boxes"): [ops.SanitizeBoundingBoxes()]}, "'labels'.* keeps the rows"),
        ({("image", "boxes"): [ops.RandomIoUCrop()]}, "add SanitizeBoundingBoxes"),
    ],
)
def test_a_field_that_is_left_behind_gets_a_warning(recipe, message):
    record = {"image": IMAGE, "boxes": BOXES, "labels": [1]}
    kinds = {"boxes": "xyxy", "labels": "labels"}
    with pytest.warns(UserWarning, match=message):
        first(record, recipe, kinds=kinds)
    first(record, {"image": [FLIP]}, kinds=kinds, fields=["image"])


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"boxes": [FLIP]}, "needs its image"),
        ({"image": [RESIZE], ("image", "boxes"): [FLIP]}, "moved without the others"),
        ({("image", "boxes"): [ops.Pad(1, 0, "reflect")]}, "mirrored border"),
        ({"image": [ops.RandomIoUCrop()]}, "needs boxes"),
        ({"image": [ops.RandomCrop(3, around="mask")]}, "no mask among"),
        ({"image": [ops.CenterCrop((2, 3, 4))]}, "2 spatial axes"),
        ({"image": [ops.RandomFlip(2)]}, "no axis 2"),
        ({"image": [FLIP, ops.ResizeToBucket([(8, 8)])]}, "first geometry"),
        ({"volume": [ops.Resize(4)]}, "last two axes"),
        ({"volume": [ops.RandomInvert()]}, "two spatial axes"),
    ],
)
def test_an_op_that_does_not_fit_a_kind(recipe, message):
    record = {"image": IMAGE, "boxes": BOXES, "volume": noise(5, 6, 7)}
    with pytest.raises(ValueError, match=message):
        first(record, recipe, kinds={"boxes": "xyxy", "volume": "DHW"})


@pytest.mark.parametrize("options", [{"kinds": {"jpg": "image"}}, {"decode": {"jpg": "RGB"}}])
@pytest.mark.parametrize("format", ["JPEG", "BMP"])
def test_a_bytes_field_reaches_ops(options, format):
    record, recipe = {"jpg": encode(photo(8, 8), format)}, {"jpg": [ops.CenterCrop(4)]}
    expected = first({"jpg": ImageFile(record["jpg"])}, recipe)["jpg"]
    assert first(record, recipe, **options)["jpg"].equal(expected)
    with pytest.raises(ValueError, match="kinds="):
        first(record, recipe)


@pytest.mark.parametrize(
    ("image", "mask", "kinds", "message"),
    [
        ((40, 64, 3), (1, 40, 64), {1: "mask"}, "'mask:NHW'"),
        ((3, 64, 64), (64, 64), {0: "image"}, "'CHW'"),
        ((1, 9, 9, 9), (9, 9, 9), {0: "CDHW"}, "are DHW, and those of field 1 are HW"),
        ((1, 9, 9, 9), (9, 9, 9), {0: "CDHW", 1: "mask:HWD"}, "are HWD"),
        ((40, 64, 3), (64, 40), {1: "mask"}, "a mask is 64 x 40, and its image 40 x 64"),
    ],
)
def test_fields_whose_axes_disagree_are_refused(image, mask, kinds, message):
    with pytest.raises(ValueError, match=message):
        first((noise(*image), noise(*mask)), {(0, 1): [FLIP]}, kinds=kinds)


@pytest.mark.parametrize("function", [torch.from_numpy, lambda x: x.transpose(2, 0, 1)])
def test_what_a_callable_gives_is_checked_too(function):
    with pytest.raises(ValueError, match=r"C x H x W|H x W x C"):
        first(IMAGE, [function, FLIP])


@pytest.mark.parametrize(
    ("boxes", "op", "message"),
    [
        (BOXES / 64, FLIP, "in pixels"),
        (BOXES, ops.SanitizeBoundingBoxes(), "'labels' keeps the rows"),
        (BOXES, ops.ExifTranspose(), "drawn on the upright"),
    ],
)
def test_doubtful_boxes_get_a_warning(boxes, op, message):
    record = {"image": png(IMAGE), "boxes": boxes, "labels": [3]}
    with pytest.warns(UserWarning, match=message):
        first(record, {("image", "boxes"): [op]}, kinds={"boxes": "xyxy"})


def test_a_mask_that_gets_the_images_fill_gets_a_warning():
    with pytest.warns(UserWarning, match="gets the fill 114 too"):
        first((IMAGE, LABELS), {(0, 1): [ops.Pad(1, 114)]}, kinds={1: "mask"})


def test_a_damaged_first_record_can_still_be_skipped(tmp_path):
    records = [
        {"x": noise(300, 301 + i, 3, seed=i), "boxes": BOXES.repeat(300, 0)} for i in range(4)
    ]
    with Writer(tmp_path / "a.dls", kinds={"boxes": "xyxy"}) as writer:
        writer.extend(records)
    data = bytearray((tmp_path / "a.dls").read_bytes())
    data[data.index(BOXES.tobytes() * 8) + 9] ^= 1
    (tmp_path / "a.dls").write_bytes(data)
    loader = Loader(ArenaDataset(writer.path), 2, ops={("x", "boxes"): [RESIZE]}, on_error="skip")
    with pytest.warns(UserWarning, match="skipped record 0"):
        assert len(list(loader)) == 2
