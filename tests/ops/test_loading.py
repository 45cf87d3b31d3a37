"""The ops as users meet them: on a store, through a Loader."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from PIL import Image, ImageOps

import dlstore
from dlstore import ArenaDataset, ImageFile, Loader, ops
from tests.ops.helpers import difference, encode, noise, photo, pillow

EXAMPLE = Path(__file__).parents[2] / "examples" / "imagenet.py"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Every file is named .JPEG, whatever it holds."""
    root = tmp_path_factory.mktemp("photos")
    kinds = [
        lambda image: encode(image.quantize(9), "PNG"),
        encode,
        lambda image: encode(image.convert("L")),
        lambda image: encode(image.convert("CMYK")),
        lambda image: encode(image, progressive=True),
        lambda image: encode(image.convert("RGBA"), "PNG"),
        lambda image: encode(image, "WEBP"),
        lambda image: encode(image, "BMP"),
        lambda image: encode(image.resize((1, 1))),
    ]
    for i in range(21):
        path = root / f"class{i // 11}" / f"{i:02}.JPEG"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(kinds[i % len(kinds)](photo(40 + i, 70 - i, seed=i)))
    return root


@pytest.fixture(scope="module")
def store(folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "photos.dls"
    dlstore.build(folder, path, quiet=True).close()
    return path


def test_a_folder_of_all_kinds_loads_as_pillow_sees_it(folder, store):
    loader = Loader(ArenaDataset(store), 8, ops={"image": [ops.Resize((24, 32))]})
    images = torch.cat([images for images, _ in loader])
    assert (images.shape, images.dtype) == ((21, 24, 32, 3), torch.uint8)
    for got, path in zip(images.numpy(), sorted(folder.glob("*/*")), strict=True):
        expected = pillow(path.read_bytes()).resize((32, 24), Image.Resampling.BILINEAR)
        assert difference(got, expected).mean() < 0.5


def test_views_are_the_same_for_any_thread_count_and_new_each_epoch(store):
    view = [ops.RandomResizedCrop(16), ops.RandomHorizontalFlip()]
    recipe = {"image": [ops.Views(view, view), ops.ToTensor(), ops.ToDtype(torch.bfloat16)]}

    def two_epochs(threads):
        loader = Loader(ArenaDataset(store), 4, seed=1, ops=recipe, threads=threads)
        epochs = [[torch.stack(views) for views, _ in loader] for _ in range(2)]
        return torch.stack([torch.cat(epoch, dim=1) for epoch in epochs])

    alone = two_epochs(1)
    assert (alone.shape, alone.dtype) == ((2, 2, 21, 3, 16, 16), torch.bfloat16)
    assert torch.equal(alone, two_epochs(3))
    assert not torch.equal(alone[0], alone[1])
    assert not torch.equal(alone[:, 0], alone[:, 1])


def test_a_callable_follows_the_decoder(store):
    def first_batch(*more):
        recipe = {"image": [ops.CenterCrop(20), *more]}
        return next(iter(Loader(ArenaDataset(store), 9, ops=recipe)))[0]

    expected = (255 - first_batch()).permute(0, 3, 1, 2) / 255
    assert torch.equal(first_batch(ImageOps.invert, ops.ToTensor()), expected)


def test_an_image_with_its_palette_mask():
    def record(seed):
        labels = np.kron(noise(4, 5, seed=seed) % 3, np.ones((16, 16), np.uint8))
        image = encode(Image.fromarray(labels * 100).convert("RGB"), quality=100)
        mask = Image.fromarray(labels)
        mask.putpalette(noise(768).tobytes())
        return {"image": ImageFile(image), "mask": mask}

    recipe = [ops.RandomCrop(30), ops.RandomHorizontalFlip(), ops.ToTensor()]
    dataset = ArenaDataset.from_records(map(record, range(6)))
    (batch,) = Loader(dataset, 6, ops={("image", "mask"): recipe})
    assert torch.equal((batch["image"][:, 0] * 2.55).round().byte(), batch["mask"])


@pytest.mark.parametrize("mode", ["P", "I;16", "I;16B", "I", "F", "1", "YCbCr"])
def test_stored_pil_images_keep_their_values(mode):
    image = photo(9, 12).convert("L" if "16" in mode else mode).convert(mode)
    dataset = ArenaDataset.from_records([{"x": image}])
    (batch,) = Loader(dataset, 1, ops={"x": [ops.CenterCrop((9, 12))]}, output="numpy")
    assert_array_equal(batch["x"][0], image)


def test_ragged_tokens_are_padded():
    dataset = ArenaDataset.from_records({"ids": np.arange(n, dtype=np.uint16)} for n in (2, 0, 3))
    (batch,) = Loader(dataset, 3, ops={"ids": [ops.ToDtype(torch.int64), ops.PadSequence(-1)]})
    padded, lengths = batch["ids"]
    assert padded.tolist() == [[0, 1, -1], [-1, -1, -1], [0, 1, 2]]
    assert lengths.tolist() == [2, 0, 3]


@pytest.mark.parametrize("compression", [None, "lz4"])
def test_patches_of_large_arrays(tmp_path, compression):
    array = np.arange(900 * 700 * 2, dtype=np.int32).reshape(900, 700, 2)
    with dlstore.Writer(tmp_path / "large.dls", compression=compression) as writer:
        writer.extend([{"x": array}] * 3)
    loader = Loader(ArenaDataset(tmp_path / "large.dls"), 3, ops={"x": [ops.RandomCrop(50)]})
    (batch,) = loader
    for patch in batch["x"].numpy():
        top, left = divmod(int(patch[0, 0, 0]) // 2, 700)
        assert_array_equal(patch, array[top : top + 50, left : left + 50])


@pytest.mark.parametrize("format", ["JPEG", "PNG", "BMP"])
def test_a_truncated_image_names_its_record(format):
    file = encode(photo(60, 60), format)
    dataset = ArenaDataset.from_records(
        {"image": ImageFile(file[:-300] if i == 3 else file)} for i in range(5)
    )
    with pytest.raises(dlstore.CorruptError, match=r"record 3\b.*truncated"):
        list(Loader(dataset, 2, ops={"image": [ops.RandomCrop(8)]}))


def test_a_damaged_image_names_its_source_file(tmp_path):
    file, path = encode(photo(60, 60)), tmp_path / "photos" / "cats" / "tom.jpg"
    path.parent.mkdir(parents=True)
    path.write_bytes(file[: len(file) // 2 + 200])
    dataset = dlstore.build(tmp_path / "photos", tmp_path / "photos.dls", check_images="none")
    with pytest.raises(dlstore.CorruptError, match=r"tom\.jpg.*truncated"):
        list(Loader(dataset, 1, ops={"image": [ops.Resize((8, 8))]}))


def test_the_imagenet_example_on_two_ranks(store):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    command = [*torchrun, EXAMPLE, store, store, "--epochs=2", "--batch-size=4"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert re.findall(r"epoch (\d): \d+ of 21 right", done.stdout) == ["0", "1"]
