"""A port of torchvision's detection code gives what torchvision gives."""

import json
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close
from torchvision import datasets, models, transforms
from torchvision import tv_tensors as tv
from torchvision.transforms import v2

import dlstore
from dlstore import ArenaDataset, Loader, Writer, ops
from dlstore.cli import main
from tests.ops.helpers import noise

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FLIP = v2.RandomHorizontalFlip(1)
FLOATS = v2.ToDtype(torch.float32, scale=True)
TRANSFORMS = [
    v2.Compose([FLIP, v2.Resize((17, 23))]),
    v2.Compose([v2.ToImage(), v2.RandomPerspective(p=1), v2.CenterCrop(12), FLOATS]),
    v2.Compose([v2.ToImage(), v2.RandomCrop(9), v2.SanitizeBoundingBoxes(), v2.ToPureTensor()]),
    v2.RandomApply([v2.ConvertBoundingBoxFormat("CXCYWH")], 1),
    v2.ToImage(),
]
KINDS = {(1, "boxes"): "xywh", (1, "labels"): "labels", (1, "masks"): "mask:NHW"}
KINDS |= {(1, "points"): "keypoints"}


def sample(count=2, height=20, width=30, format="XYWH"):
    size = {"canvas_size": (height, width)}
    boxes = torch.tensor([[1.0, 2, 15, 16], [25, 1, 2, 2]])[:count]
    return Image.fromarray(noise(height, width, 3)), {
        "boxes": tv.BoundingBoxes(boxes, format=format, **size),
        "labels": torch.arange(count),
        "masks": tv.Mask(noise(count, height, width) % 2),
        "points": tv.KeyPoints(boxes.reshape(count, 2, 2), **size),
        "image_id": 7,
    }


def assert_same(got, expected):
    assert type(got) is type(expected) or isinstance(got, Image.Image)
    if isinstance(got, dict):
        assert got.keys() == expected.keys()
        got, expected = tuple(got.values()), tuple(expected.values())
    if isinstance(got, tuple | list):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(got, Image.Image):
        assert (got.mode, got.size) == (expected.mode, expected.size)
        assert got.tobytes() == expected.tobytes()
    else:
        assert_close(got, expected)
        assert getattr(got, "__dict__", None) == getattr(expected, "__dict__", None)


def seeded(function, *arguments):
    torch.manual_seed(0)
    return function(*arguments)


@pytest.fixture
def coco(tmp_path):
    images, annotations = [], []
    for id, (height, width) in enumerate([(40, 50), (48, 36), (44, 44)]):
        Image.fromarray(noise(height, width, 3)).save(tmp_path / f"{id}.png")
        images.append({"id": id, "file_name": f"{id}.png", "height": height, "width": width})
        for n in range(id + 1):
            shape = {"bbox": [n, 2, 20, 24], "segmentation": [[n, 2, n + 20, 2, n, 26]]}
            ids = {"id": len(annotations), "image_id": id, "category_id": 1}
            annotations.append({**ids, **shape, "area": 240, "iscrowd": 0})
    categories = [{"id": 1, "name": "cat"}]
    path = tmp_path / "instances.json"
    path.write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    return path


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_v2_transform_gets_its_types(transform, count):
    image, target = record = sample(count)
    pair = ArenaDataset.from_records([record], transforms=transform)
    assert pair.kinds == KINDS
    assert_same(seeded(pair.__getitem__, 0), seeded(transform, *record))
    assert_same(seeded(pair.__getitems__, [0]), [seeded(transform, *record)])
    flat = {"image": image, **target}
    whole = ArenaDataset.from_records([flat], transform=transform)
    assert_same(seeded(whole.__getitem__, 0), seeded(transform, flat))


def test_transforms_gets_the_later_fields_that_belong_to_the_image():
    image, target = sample()
    fields = ("image", "boxes", "image_id", "masks")
    ds = ArenaDataset.from_records([{"image": image, **target}], fields=fields, transforms=FLIP)
    assert_same(ds[0], FLIP(image, target["boxes"], 7, target["masks"]))


def test_the_types_come_through_workers():
    ds = ArenaDataset.from_records([sample()], transforms=FLIP)
    (batch,) = Loader(ds, 1, num_workers=1, collate_fn=list)
    assert_same(batch, [FLIP(*sample())])


@pytest.mark.parametrize("channels_first", [False, True])
def test_an_image_may_be_an_array(channels_first):
    image, target = sample()
    stored = v2.functional.pil_to_tensor(image) if channels_first else np.array(image)
    ds = ArenaDataset.from_records([(stored, target)], transforms=TRANSFORMS[1])
    assert_same(seeded(ds.__getitem__, 0), seeded(TRANSFORMS[1], image, target))


def test_a_mask_file_is_resized_as_a_mask_and_stays_pil_beside_pil():
    image, mask = sample()[0], Image.fromarray(noise(20, 30) % 3 * 100)
    ds = ArenaDataset.from_records([(image, mask)], kinds={1: "mask"}, transforms=TRANSFORMS[0])
    expected = TRANSFORMS[0](image, tv.Mask(mask))
    assert_same(ds[0], (expected[0], Image.fromarray(expected[1][0].numpy())))
    ds.transforms = v2.Compose([v2.ToImage(), TRANSFORMS[0], FLOATS])
    assert_same(ds[0], ds.transforms(image, tv.Mask(mask)))


def test_what_was_right_with_arrays_still_gets_them():
    def wrap(image, target):
        boxes = torch.from_numpy(target["boxes"])
        return image, tv.BoundingBoxes(boxes, format="XYWH", canvas_size=image.size[::-1])

    ds = ArenaDataset.from_records([sample()], transforms=v2.Compose([wrap, FLIP]))
    assert_same(ds[0][1], FLIP(*sample())[1]["boxes"])
    ds.transforms = v2.Compose([v2.ColorJitter(0.5), v2.PILToTensor(), FLOATS])
    assert type(ds[0][1]["boxes"]) is np.ndarray
    ds.transforms = v2.Compose([lambda *both: both, FLIP])
    assert_same(ds[0], FLIP(*sample()))


def test_what_a_v2_transform_cannot_do_is_named():
    image, points = sample()[0], np.ones((1, 2, 3), np.float32)
    for record, options, message in [
        ((image, points), {"kinds": {1: "keypoints"}, "transforms": FLIP}, "visibility.*ops="),
        ((image, [{"b": [1] * 4}]), {"kinds": {(1, "b"): "xyxy"}, "transforms": FLIP}, "list"),
        (sample(), {"target_transform": FLIP}, "as transforms="),
        (sample(), {"transforms": FLIP, "decode": False}, "decoded image"),
        ((image, noise(2, 20, 30)), {"kinds": {1: "mask"}, "transforms": FLIP}, "mask:NHW"),
    ]:
        with pytest.raises(ValueError, match=message):
            ArenaDataset.from_records([record], **options)[0]


def test_geometry_on_the_image_alone_gets_a_warning():
    class Preset:
        transforms = FLIP

        def __call__(self, *both):
            return self.transforms(*both)

    ds = ArenaDataset.from_records([sample()])
    with pytest.warns(UserWarning, match="does not move with the image.*transforms="):
        ArenaDataset(ds, transform=FLIP)
    with pytest.warns(UserWarning, match="does not move with 0"):
        Loader(ds, 1, ops={0: ops.compile(FLIP)})
    for wrapper in (Preset(), transforms.Compose([FLIP])):
        with pytest.warns(UserWarning, match=r"pass its \.transforms"):
            ArenaDataset(ds, transforms=wrapper)
    ArenaDataset(ds, transform=FLIP, fields=[0])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"shuffle": True},
        {"workers": 1},
        {"workers": 1, "transform": lambda record: record},
        {"shard_size": "1MiB"},
    ],
    ids=lambda options: "-".join(options),
)
def test_a_build_of_torchvisions_coco_keeps_the_types(coco, options):
    keys = ("boxes", "labels", "masks")
    source = datasets.CocoDetection(coco.parent, coco)
    source = datasets.wrap_dataset_for_transforms_v2(source, target_keys=keys)
    out = coco.parent / ("shards" if "shard_size" in options else "coco.dls")
    ds = dlstore.build(source, out, **options)
    assert ds.kinds == {(1, "boxes"): "xyxy", (1, "labels"): "labels", (1, "masks"): "mask:NHW"}
    recipe = {(0, *ds.kinds): ops.compile(FLIP)}
    ((_, targets),) = Loader(ds, 3, ops=recipe)
    for at, index in enumerate(ds.source_index.tolist()):
        expected = FLIP(*source[index])
        assert_same(ArenaDataset(ds, transforms=FLIP)[at][1], expected[1])
        assert targets["boxes"][at].tolist() == expected[1]["boxes"].tolist()


def test_a_writer_infers_from_any_record_and_yields_to_given_kinds(tmp_path):
    names, kinds = ("image", "target"), {("target", "masks"): "mask:DHW"}
    with Writer(tmp_path / "a.dls", names=names, kinds=kinds) as writer:
        writer.add((sample()[0], {"image_id": 1}))
        writer.add(sample())
    inferred = {("target", key): kind for (_, key), kind in KINDS.items()}
    assert ArenaDataset(tmp_path / "a.dls").kinds == inferred | kinds
    semantic = [(sample()[0], tv.Mask(noise(1, 20, 30)))]
    assert ArenaDataset.from_records(semantic).kinds == {1: "mask:CHW"}
    assert ArenaDataset.from_records([(tv.Image(noise(3, 4, 4)), 1)]).kinds == {}


def test_types_that_no_kind_describes_are_stored_with_a_warning():
    rotated = tv.BoundingBoxes([[1.0, 2, 3, 4, 5]], format="XYWHR", canvas_size=(9, 9))
    for records, why in [
        ([{"boxes": sample(format=f)[1]["boxes"]} for f in ("XYWH", "XYXY")], "in another"),
        ([{"boxes": rotated}], "no kind describes"),
        ([{"boxes": [sample()[1]["boxes"]]}], "in a list"),
    ]:
        with pytest.warns(UserWarning, match=f"field 'boxes'.*{why}") as caught:
            ds = ArenaDataset.from_records(records * 2)
        assert (len(caught), len(ds), ds.kinds) == (1, 2 * len(records), {})


def test_an_append_in_another_box_format_is_told_and_still_opens(tmp_path, capsys):
    dlstore.build([sample()], tmp_path, append=True)
    ds = dlstore.build([sample(1, format="XYXY")], tmp_path, append=True)
    assert (len(ds), ds.kinds) == (2, KINDS)
    assert "is 'xyxy', but is read as" in capsys.readouterr().err


def test_cocos_own_annotations_get_a_warning(coco, capsys):
    main(["build", str(coco), str(path := coco.parent / "raw.dls")])
    assert "--arrays" in "".join(capsys.readouterr())
    for make in [
        lambda: Loader(ArenaDataset(path), 1, ops={"image": [ops.RandomHorizontalFlip()]}),
        lambda: ArenaDataset(path, transform=FLIP),
        lambda: ArenaDataset(path, transforms=FLIP, fields=("image", "annotations")),
    ]:
        with pytest.warns(UserWarning, match="'annotations'.*--arrays") as caught:
            make()
        assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        Loader(ArenaDataset(path), 1, ops={"image": [ops.ToTensor()]})
        Loader(ArenaDataset(path, fields=["image"]), 1, ops={"image": ops.compile(FLIP)})
        ArenaDataset(path, transform=v2.ColorJitter(1))


def test_a_detectors_preset_compiles():
    preset = models.detection.FasterRCNN_ResNet50_FPN_Weights.DEFAULT.transforms()
    records = [sample(), sample(1, 25, 28)]
    recipe = {0: ops.compile(preset, strict=True)}
    ((images, _),) = Loader(ArenaDataset.from_records(records), 2, ops=recipe)
    assert_same(images, [preset(image) for image, _ in records])


def test_the_other_presets_stay_callables():
    image = sample()[0]
    preset = models.segmentation.FCN_ResNet50_Weights.DEFAULT.transforms()
    steps = [preset, v2.Normalize((1, 2, 3), (4, 5, 6))]
    (batch,) = Loader(ArenaDataset.from_records([image]), 1, ops=ops.compile(steps))
    assert_close(batch[0], v2.Compose(steps)(image))
    flow = models.optical_flow.Raft_Small_Weights.DEFAULT.transforms()
    ds = ArenaDataset.from_records([(image, FLIP(image))])
    (batch,) = Loader(ds, 1, ops={(0, 1): ops.compile(flow)})
    assert_close([each[0] for each in batch], flow(*ds[0]))
    video = models.video.R3D_18_Weights.DEFAULT.transforms()
    clip = torch.from_numpy(noise(2, 3, 20, 30))
    (batch,) = Loader(ArenaDataset.from_records([clip], kinds="TCHW"), 1, ops=ops.compile(video))
    assert_close(batch[0], video(clip))


@pytest.mark.parametrize("num_workers", [0, 1])
def test_images_of_several_sizes_after_a_callable(num_workers):
    records = [sample(), sample(1, 25, 28)]
    ds = ArenaDataset.from_records(records)
    transform = v2.Compose([v2.ToImage(), v2.RandomPerspective(0, 1), FLOATS])
    recipe = {(0, *KINDS): ops.compile(transform)}
    with pytest.raises(RuntimeError, match=r"field 0 is stacked.*PadToBatch.*Batched\(list\)"):
        list(Loader(ds, 2, ops=recipe, num_workers=num_workers))
    recipe[0] = [ops.Batched(list)]
    ((images, targets),) = Loader(ds, 2, ops=recipe, num_workers=num_workers)
    for at, record in enumerate(records):
        image, target = transform(*record)
        assert_same(images[at], image.as_subclass(torch.Tensor))
        for key in ("boxes", "labels", "masks"):
            assert_same(targets[key][at], target[key].as_subclass(torch.Tensor))


def test_the_manuals_collate_feeds_a_detector(coco):
    def collate(records):
        return [record.pop("image") for record in records], records

    ds = dlstore.build(coco, coco.parent / "coco.dls", masks=True)
    fields = ("image", "boxes", "labels", "masks", "area", "iscrowd")
    recipe = {fields: [ops.RandomHorizontalFlip(), ops.SanitizeBoundingBoxes(), ops.ToTensor()]}
    ((images, targets),) = Loader(ds, 3, ops=recipe, collate_fn=collate)
    backbone = torch.nn.Conv2d(3, 4, 8, 8)
    backbone.out_channels = 4
    anchors = models.detection.rpn.AnchorGenerator(((16,),), ((1.0,),))
    model = models.detection.MaskRCNN(backbone, 2, 40, rpn_anchor_generator=anchors)
    losses = model(images, targets)
    assert "loss_mask" in losses and sum(losses.values()).isfinite()
