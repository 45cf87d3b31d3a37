"""The examples and the manual's samples that need torchvision or timm."""

import re

import pytest
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import dlstore
from tests.docs.pages import PAGES, blocks_of, needs_vision, run_python
from tests.examples import run_example
from tests.ops.helpers import photo


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    for i in range(9):
        path = folder / "imagenet/train" / f"class{i % 2}" / f"{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        photo(40 + i, 70 - i, seed=i).save(path)
    dlstore.build(folder / "imagenet/train", folder / "train.dls", quiet=True).close()
    return folder / "train.dls"


def test_timm_training_validates_after_each_epoch(store):
    tiny = ["--model=test_vit", "--epochs=2", "--warmup-epochs=0", "--batch-size=4"]
    output = run_example("timm_training.py", store, store, *tiny)
    assert re.findall(r"epoch (\d): \d of 9 right", output) == ["0", "1"]


def test_dino_has_a_finite_loss_in_each_epoch(store):
    tiny = ["--arch=shufflenet_v2_x0_5", "--large=32", "--small=16", "--prototypes=64"]
    output = run_example("dino.py", store, *tiny, "--epochs=2", "--batch-size=4")
    assert re.findall(r"epoch (\d): loss \d+\.\d+", output) == ["0", "1"]


@pytest.mark.parametrize("page", [p for p in PAGES if any(map(needs_vision, blocks_of(p)))])
def test_samples_run(page, store, monkeypatch):
    monkeypatch.chdir(store.parent)
    for block in filter(needs_vision, blocks_of(page)):
        run_python(block, page)


def test_the_readmes_port_gives_the_same_samples(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    (diff,) = [block.text for block in blocks_of("README.md") if block.language == "diff"]
    transform = v2.Compose([v2.CenterCrop(32), v2.PILToTensor()])

    def samples(sign):
        names = {"dlstore": dlstore, "ImageFolder": ImageFolder, "DataLoader": DataLoader}
        names["transform"] = transform
        exec("\n".join(line[2:] for line in diff.splitlines() if line[0] == sign), names)
        ((images, labels),) = names["loader"]
        return sorted(zip(labels.tolist(), images.tolist(), strict=True))

    assert samples("+") == samples("-")
