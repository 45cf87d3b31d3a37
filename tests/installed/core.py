"""Packs and reads datasets in an environment that has dlstore's dependencies and nothing else."""

import importlib.util
import json
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

import dlstore
from dlstore import ArenaDataset, Loader, Writer, ops


def command(*arguments):
    line = [sys.executable, "-I", "-m", "dlstore", *map(str, arguments)]
    return subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout


def check_records(folder):
    records = [
        {"id": i, "name": f"n{i}", "x": np.full((40, 50), i, np.float32)} for i in range(100)
    ]
    with Writer(folder / "records.dls", compression="lz4") as writer:
        writer.extend(records)
    assert (folder / "records.dls").stat().st_size < 100 * records[0]["x"].nbytes / 4

    with pickle.loads(pickle.dumps(ArenaDataset(folder / "records.dls"))) as dataset:
        dataset.prefetch(range(100))
        np.testing.assert_equal(list(dataset), records)
        assert dataset.batch([7, 3])["x"][:, 0, 0].tolist() == [7, 3]
        assert dataset.column("id").tolist() == list(range(100))
        batches = Loader(dataset, 16, shuffle=True, seed=1)
        order = np.concatenate([batch["id"] for batch in batches]).tolist()
        assert order != sorted(order) == list(range(100))

    doubled = ArenaDataset.from_records(range(5), transform=lambda number: 2 * number)
    assert next(iter(Loader(doubled, 5))).tolist() == [0, 2, 4, 6, 8]


def check_photos(folder):
    rng = np.random.default_rng(0)
    names = ("0.jpg", "1.jpg", "2.jpg", "3.png", "4.webp")
    files = [folder / "photos" / label / name for label in ("cat", "dog") for name in names]
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        noise = Image.fromarray(rng.integers(0, 256, (30, 40, 3), np.uint8))
        noise.resize((160, 120)).save(file, subsampling=number % 3, progressive=number == 7)

    store = folder / "photos.dls"
    command("build", folder / "photos", store, "--quiet")
    command("verify", store)
    assert json.loads(command("info", store, "--json"))["records"] == 10

    dataset = ArenaDataset(store)
    assert dataset.classes == ["cat", "dog"]
    with mock.patch("PIL.Image.open", side_effect=AssertionError("left to Pillow")):
        ((crops, labels),) = Loader(dataset, 10, ops={"image": [ops.CenterCrop(50)]})
    assert labels.tolist() == [0] * 5 + [1] * 5
    expected = np.stack([np.asarray(Image.open(file))[35:85, 55:105] for file in files])
    np.testing.assert_array_equal(crops, expected)

    augment = [ops.RandomResizedCrop(32), ops.RandomHorizontalFlip(), ops.ToTensor()]
    ((images, _),) = Loader(dataset, 10, ops={"image": augment})
    assert (images.shape, images.dtype) == ((10, 3, 32, 32), np.float32)
    assert 0.4 < images.mean() < 0.6


def check_doctor():
    assert json.loads(command("doctor", "--json"))["machine"]["allowed_cpus"] >= 1


if __name__ == "__main__":
    assert importlib.util.find_spec("torch") is None, "torch is installed here"
    with tempfile.TemporaryDirectory() as scratch:
        check_records(Path(scratch))
        check_photos(Path(scratch))
    check_doctor()
    print(f"The core works without torch, and reads through {dlstore.io_backend()}.")
