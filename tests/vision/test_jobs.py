"""The examples of the four jobs, on stores that their own `dlstore build` lines make.

Objects are bright on a dark ground, so that a test can see where they are.
"""

import argparse
import importlib
import io
import json
import re
import shlex
import subprocess
import sys
import tarfile

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from pycocotools.coco import COCO

from dlstore import ArenaDataset, Loader, ops
from examples import detection, diffusion, segmentation, volumes
from tests.examples import EXAMPLES

SIZES = [(64, 48), (48, 64), (56, 56), (72, 40)]  # widths and heights


@pytest.fixture(autouse=True)
def offline_in_a_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES.parent))
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def lines_of(example, start):
    """The arguments of the docstring's commands."""
    found = re.findall(rf"^    {start} (.*)", example.__doc__, re.MULTILINE)
    assert found
    return list(map(shlex.split, found))


def build(example, without=None):
    for line in lines_of(example, "dlstore"):
        arguments = [word for word in line if word != without]
        subprocess.run([sys.executable, "-m", "dlstore", *arguments], check=True)


@pytest.fixture
def train(monkeypatch, capsys):
    def run(example, *options):
        (line,) = lines_of(example, "python")
        monkeypatch.setattr(sys, "argv", [*line, *options])
        example.main()
        return capsys.readouterr().out

    return run


def rectangle(i):
    """A size, and a box that is off centre, so that a flip moves it."""
    return SIZES[i % 4], (2 + i % 3, 4, 22 + i % 3, 30 + i % 5)


def picture(size, box, mode="RGB", colour="white"):
    image = Image.new(mode, size)
    if box:
        ImageDraw.Draw(image).rectangle([*box[:2], box[2] - 1, box[3] - 1], colour)
    return image


def bright_box(image):
    """`image` is 3 x H x W."""
    return Image.fromarray((image[0] > 0.5).numpy()).getbbox()


def annotation(number, image_id, box, iscrowd=0):
    left, top, right, bottom = box
    return {
        "id": number,
        "image_id": image_id,
        "category_id": 7,
        "bbox": [left, top, right - left, bottom - top],
        "area": (right - left) * (bottom - top),
        "iscrowd": iscrowd,
        "segmentation": [[left, top, right, top, right, bottom, left, bottom]],
    }


@pytest.fixture
def coco(tmp_path):
    """Of four images, one has no object, and one has a crowd, which is not drawn."""
    (tmp_path / "annotations").mkdir()
    for split in ("train2017", "val2017"):
        (tmp_path / split).mkdir()
        images, annotations = [], [annotation(99, 101, (30, 32, 40, 39), iscrowd=1)]
        for i in range(4):
            size, box = rectangle(i)
            picture(size, box if i else None).save(tmp_path / split / f"{i}.jpg", quality=95)
            images.append(
                {"id": 100 + i, "file_name": f"{i}.jpg", "width": size[0], "height": size[1]}
            )
            annotations += [annotation(i, 100 + i, box)] if i else []
        categories = [{"id": 2, "name": "disc"}, {"id": 7, "name": "block"}]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (tmp_path / f"annotations/instances_{split}.json").write_text(json.dumps(content))


@pytest.mark.parametrize(("without", "kinds"), [(None, ["bbox", "segm"]), ("--masks", ["bbox"])])
def test_detection_trains_even_on_an_image_with_no_objects(coco, train, without, kinds):
    build(detection, without)
    tiny = ["--backbone=resnet18", "--size=64", "--regions=4", "--epochs=1", "--batch-size=2"]
    (scores,) = re.findall(r"epoch 0: loss \d+\.\d+, (.*)", train(detection, *tiny))
    assert re.findall(r"(\w+) AP [01]\.\d+", scores) == kinds


class BrightFinder(torch.nn.Module):
    def forward(self, images):
        return [self.find(image) for image in images]

    def find(self, image):
        boxes = torch.tensor(bright_box(image) or []).view(-1, 4)
        ones = torch.ones(len(boxes))
        return {"boxes": boxes, "labels": 7 * ones, "scores": ones, "masks": image[None, :1]}


def test_a_perfect_detector_scores_one(coco):
    build(detection)
    dataset = ArenaDataset("val.dls", fields=("image", "image_id"))
    loader = Loader(dataset, 3, ops={"image": [ops.ToTensor()]})
    truth = COCO("annotations/instances_val2017.json")
    scores = detection.evaluate(BrightFinder(), loader, truth, ["bbox", "segm"])
    assert scores == pytest.approx({"bbox": 1, "segm": 1})


def test_detr_gets_boxes_on_their_objects_and_has_a_finite_loss(coco):
    build(detection)
    (batch,) = detection.detr_batches("train.dls", 4, size=128)
    assert sorted(len(target["boxes"]) for target in batch["labels"]) == [0, 1, 1, 1]
    for image, mask, target in zip(*batch.values(), strict=True):
        assert torch.equal(mask.bool(), image[0] != 0)
        height, width = mask[:, 0].sum(), mask[0].sum()
        for box in target["boxes"] * torch.tensor([width, height] * 2):
            corners = torch.cat([box[:2] - box[2:] / 2, box[:2] + box[2:] / 2])
            assert corners.tolist() == pytest.approx(bright_box(image), abs=1.5)

    transformers = importlib.import_module("transformers")  # only now is it offline
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage2"]
    )
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=32, num_queries=5, num_labels=8, **layers
    )
    loss = transformers.DetrForObjectDetection(config)(**batch).loss
    assert loss.isfinite() and loss.requires_grad


@pytest.fixture
def voc(tmp_path):
    for folder in ("JPEGImages", "SegmentationClass"):
        (tmp_path / "VOC2012" / folder).mkdir(parents=True)
    for i in range(21):
        picture(*rectangle(i)).save(tmp_path / f"VOC2012/JPEGImages/{i}.jpg", quality=95)
        if i:  # most of VOC's images have no mask
            mask = picture(*rectangle(i), "P", 15)
            mask.putpalette(bytes(range(256)) * 3)
            mask.save(tmp_path / f"VOC2012/SegmentationClass/{i}.png")
    build(segmentation)


def test_segmentation_learns(voc, train):
    tiny = ["--model=lraspp_mobilenet_v3_large", "--size=48", "--crop=48", "--epochs=4"]
    output = train(segmentation, *tiny, "--batch-size=6")
    losses = re.findall(r"loss (\d+\.\d+), mean IoU [01]\.\d+", output)
    assert len(losses) == 4 and float(losses[-1]) < float(losses[0]) / 2


def test_a_perfect_segmenter_scores_nearly_one(voc):
    class Threshold(torch.nn.Module):
        def forward(self, images):
            labels = 15 * (images[:, 0] > 0.1)
            return {"out": torch.nn.functional.one_hot(labels, 21).permute(0, 3, 1, 2)}

    args = argparse.Namespace(store="voc.dls", size=96, crop=48, batch_size=2)
    _, val = segmentation.make_loaders(args, torch.device("cpu"))
    assert segmentation.mean_iou(Threshold(), val, 21) > 0.93


def test_volumes_learns_a_rare_foreground(tmp_path, train):
    random = np.random.default_rng(0)
    for i, shape in enumerate([(30, 40, 50), (40, 40, 40), (6, 50, 40)]):
        mask = np.zeros(shape, np.uint8)
        mask[1:5, 10 * i : 10 * i + 4, 20:25] = 1
        scan = (random.normal(0, 0.3, shape) + 3 * mask)[None].astype(np.float32)
        for folder, array in (("images", scan), ("labels", mask)):
            (tmp_path / "scans" / folder).mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / "scans" / folder / f"{i}.npy", array)
    build(volumes)
    tiny = ["--patch=8", "--epochs=3", "--steps=20", "--batch-size=12", "--lr=0.02"]
    assert float(re.findall(r"epoch 2: Dice (\S+)", train(volumes, *tiny))[0]) > 0.8


def add_member(tar, name, content):
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))


@pytest.fixture
def shards(tmp_path):
    """A caption begins with its image's aspect ratio."""
    (tmp_path / "shards").mkdir()
    for shard in range(2):
        with tarfile.open(tmp_path / f"shards/{shard:05}.tar", "w") as tar:
            for i in range(12 * shard, 12 * shard + 12):
                size, file = [(80, 40), (40, 80), (50, 50)][i // 8], io.BytesIO()
                extension, kind = [("jpg", "JPEG"), ("png", "PNG"), ("webp", "WEBP")][i % 3]
                picture(size, (5, 5, 30, 30)).save(file, kind)
                add_member(tar, f"{i:09}.{extension}", file.getvalue())
                add_member(tar, f"{i:09}.json", json.dumps({"status": "success"}).encode())
                add_member(tar, f"{i:09}.txt", f"{size[0] / size[1]} café{'!' * i}".encode())
        (tmp_path / f"shards/{shard:05}_stats.json").write_text("{}")
    build(diffusion)


def test_diffusion_learns(shards, train):
    output = train(diffusion, "--size=32", "--multiple=8", "--epochs=5", "--batch-size=4")
    losses = re.findall(r"loss (\d+\.\d+) in 3 buckets", output)
    assert len(losses) == 5 and float(losses[-1]) < float(losses[0]) * 2 / 3


def test_captions_stay_with_their_buckets(shards):
    args = argparse.Namespace(train="train.dls", size=32, multiple=8, batch_size=4)
    captions = set()
    for images, rows in diffusion.make_loader(args, torch.device("cpu")):
        height, width = images.shape[2:]
        assert (images.min(), images.max()) == (-1, 1)
        for tokens in rows:
            caption = bytes(tokens[tokens > 0].tolist()).decode()
            assert width / height == pytest.approx(float(caption[:3]), rel=0.25)
            captions.add(caption)
    assert len(captions) == 24
