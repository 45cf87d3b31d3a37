import gzip
import struct
from typing import NamedTuple

import numpy as np
from PIL import Image

from dlstore.building import build as _build
from dlstore.cli import main
from dlstore.dataset import reader_of
from tests.sources.reading import save, saved


def build(source, out, **options):
    return _build(source, out, quiet=True, **options)


class Run(NamedTuple):
    status: int
    out: str
    err: str


def run(capsys, *arguments):
    capsys.readouterr()
    try:
        status = main([str(argument) for argument in arguments])
    except SystemExit as exit:
        status = exit.code
    return Run(status, *capsys.readouterr())


def picture(seed=0, size=(40, 30), mode="RGB"):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).convert(mode)


def encoded(image, format="JPEG", **options):
    return saved(image.save, format, **options)


def write_files(root, files):
    for name, data in files.items():
        save(root / name, data)
    return root


def read_files(root):
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    return {str(path.relative_to(root)): path.read_bytes() for path in paths}


def image_folder(root, each=3, size=(40, 30)):
    names = [f"{kind}/{number}.jpg" for kind in ("cat", "dog") for number in range(each)]
    return write_files(root, {name: encoded(picture(i, size)) for i, name in enumerate(names)})


def write_idx(path, array, code=0x08):
    data = struct.pack(f">2xBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def damage(path, marker):
    """Flips a bit in the first byte of `marker`."""
    data = bytearray(path.read_bytes())
    data[data.index(marker)] ^= 1
    path.write_bytes(data)


def names(ds):
    return [reader_of(ds).view.core.name(index) for index in range(len(ds))]
