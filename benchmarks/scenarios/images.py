"""JPEGs through RandomResizedCrop(224), a flip and Normalize, from the page cache."""

import ctypes
import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import DataLoader, RandomSampler

from benchmarks.data import MEAN, STD
from benchmarks.harness import HERE, Bench, check_same
from benchmarks.scenarios._photos import cache_name, store_of
from dlstore import Loader, ops

BATCH = 32
CORES = len(os.sched_getaffinity(0))
WORKER_COUNTS = (CORES, 2 * CORES)
Side = Callable[[], int]


def ours(dataset: Any, recipe: list[Any], batches: int) -> Side:
    """A whole pass, so that no work is done ahead while another side is being timed."""
    chosen = RandomSampler(dataset, num_samples=batches * BATCH)
    return passes(Loader(dataset, BATCH, sampler=chosen, ops={"image": recipe}))


def stock(name: str, dataset: Any, batches: int) -> dict[str, Side]:
    chosen = RandomSampler(dataset, num_samples=batches * BATCH)
    return {
        f"{name}, {workers} workers": passes(
            DataLoader(dataset, BATCH, sampler=chosen, num_workers=workers, persistent_workers=True)
        )
        for workers in WORKER_COUNTS
    }


def passes(loader: Iterable[Any]) -> Side:
    def one_pass() -> int:
        count = 0
        for images, labels in loader:
            check_same(sorted(images.shape[1:]), [3, 224, 224])
            count += len(labels)
        return count

    return one_pass


def crop_decode_alone(vision: Any, paths: list[str], count: int) -> Side:
    """Calls libjpeg-turbo from a thread for each core, on files in memory and boxes drawn ahead."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "crop_decode.so")
        command = ["cc", "-O2", "-shared", "-fPIC", HERE / "crop_decode.c", "-o", library, "-ljpeg"]
        subprocess.run(command, check=True)
        crop_decode = ctypes.CDLL(str(library)).crop_decode

    def jobs() -> Iterator[tuple[Any, ...]]:
        for index in RandomSampler(paths, num_samples=count):
            with Image.open(paths[index]) as image:
                if image.format != "JPEG" or image.mode == "CMYK":
                    continue
                draw = vision.transforms.RandomResizedCrop.get_params
                top, left, height, width = draw(image, (0.08, 1), (3 / 4, 4 / 3))
            file, box = Path(paths[index]).read_bytes(), (left, top, width, height)
            yield file, (ctypes.c_uint32 * 4)(*box), 3 * height * image.width

    work, pool = list(jobs()), ThreadPoolExecutor(CORES)
    room = max(size for _, _, size in work)

    def decode_share(first: int) -> int:
        out = ctypes.create_string_buffer(room)
        for file, box, _ in work[first::CORES]:
            crop_decode(file, ctypes.c_size_t(len(file)), box, out)
        return len(work[first::CORES])

    return lambda: sum(pool.map(decode_share, range(CORES)))


def as_files(dataset: Any, folder: Path) -> None:
    for index, label in enumerate(dataset.targets):
        path = folder / f"{label:05}" / f"{index:08}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(dataset.buffer(index, "image"))


def run(bench: Bench) -> None:
    warnings.filterwarnings("ignore", "This DataLoader will create")
    vision = bench.require("torchvision")
    v1, v2 = vision.transforms, bench.require("torchvision.transforms.v2")
    folder = bench.photos(bench.size(2000, quick=200))
    store = store_of(bench, folder)
    small = store_of(bench, folder, "256", short_side=256, quality=90)
    small_folder = bench.cached(cache_name(folder, "256"), lambda to: as_files(small, to))
    batches = bench.size(8, quick=2) * CORES

    def recipe(module: Any) -> list[Any]:
        crop = [module.RandomResizedCrop(224), module.RandomHorizontalFlip()]
        return [*crop, module.ToTensor(), module.Normalize(MEAN, STD)]

    image_folder = vision.datasets.ImageFolder(folder, v1.Compose(recipe(v1)))
    plain = Loader(store[:8], 8, ops={"image": [ops.CenterCrop(224), *recipe(ops)[2:]]})
    centre = v1.Compose([v1.CenterCrop(224), *recipe(v1)[2:]])
    expected = [centre(image_folder.loader(path)) for path, _ in image_folder.samples[:8]]
    check_same(next(iter(plain))[0], torch.stack(expected), tolerance=1e-5)

    pillow = stock("ImageFolder", image_folder, batches)
    pillow_small = stock(
        "ImageFolder, short side 256",
        vision.datasets.ImageFolder(small_folder, image_folder.transform),
        batches,
    )
    paths = [path for path, _ in image_folder.samples]
    sides = {
        "dlstore": ours(store, recipe(ops), 2 * batches),
        "dlstore, short side 256": ours(small, recipe(ops), 4 * batches),
        "libjpeg-turbo's crop decode alone": crop_decode_alone(vision, paths, batches * BATCH),
        **pillow,
        **pillow_small,
    }
    result = bench.rates(f"normalized float32, {CORES} cores", sides, unit="images/s", rounds=3)
    result.ratio("dlstore", *pillow, target=3.3)
    result.ratio("dlstore", "libjpeg-turbo's crop decode alone", target=0.8)
    result.ratio("dlstore, short side 256", *pillow, target=8)
    result.ratio("dlstore, short side 256", *pillow_small)

    decoded = vision.datasets.ImageFolder(
        folder,
        v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]),
        loader=lambda path: vision.io.decode_image(path, "RGB"),
    )
    peers = stock("decode_image with v2", decoded, batches)
    sides = {"dlstore": ours(store, recipe(ops)[:2], 2 * batches), **peers}
    result = bench.rates(f"uint8, {CORES} cores", sides, unit="images/s", rounds=3)
    result.ratio("dlstore", *peers, target=2)
