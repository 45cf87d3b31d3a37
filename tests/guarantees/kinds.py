"""A small store of every kind, and the values that it must give.

The stores in golden/ were written from these, by `python -m tests.guarantees.kinds`. They stand for
the files that users keep, so never change a kind or write its store again: add another.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np
from PIL import Image

import dlstore
from dlstore import Writer
from dlstore.values.images import linked_image
from tests.guarantees.helpers import labelled, noise

GOLDEN = Path(__file__).with_name("golden")
METADATA = {"purpose": "a test", "mean": np.array([0.25, 0.5], np.float32)}


FIXED = labelled(noise(i, 30, 30) for i in range(6))
RAGGED = labelled(noise(i, 20 + 5 * i, 15).astype(np.int16) for i in range(6))
REPETITIVE = labelled(np.tile(noise(i, 10 + i, 25), (2, 1)) for i in range(14))
LARGE = labelled(np.repeat(noise(i, 150, 2), 120, axis=1).astype(np.uint16) for i in range(3))
APART = labelled([noise(0, 2, 256), noise(1, 130, 256)])
LAYOUTS = [[{number: None}] for number in range(1030)]
PICTURES = [Image.fromarray(noise(i, 20, 16, 3)) for i in range(6)]
IMAGES = labelled(
    Image.frombytes(mode, (16, 12), picture.tobytes())
    for picture, mode in zip(PICTURES, ["RGB", "L", "I;16", "RGBA", "CMYK", "HSV"], strict=True)
)
VALUES = [
    *(None, True, -(2**63), 2**70, -0.0, float("nan"), "é\udcff😀", b"\0\xff", Path("a/b.txt")),
    *(np.float16(1.5), np.datetime64("2001-02-03"), np.array(7), np.zeros((0, 3), "f8")),
    np.array([1.5, -2], ml_dtypes.bfloat16),
    np.array([(1, [2.5, 3])], [("a", "<i4"), ("b", "<f4", 2)]),
    np.array(["ab", "c"]),
    *([], [1, -300, 2**40], [0.5, 1e300], [1, "a", [2.0], None, 2]),
    [{number: number} for number in range(260)],
    {(1, "a"): {None: (), 2.5: b""}, b"k": {}},
    ("text " * 400, bytes(70_000)),
]


def written(records, compression=None):
    def make(path):
        with Writer(path, compression, metadata=METADATA) as writer:
            writer.extend(records)

    return make


def write_pictures(folder):
    """As PPM files with fixed times, which are the same wherever they are written."""
    paths = [folder / "ab"[i // 3] / f"{i}.ppm" for i in range(len(PICTURES))]
    for path, picture in zip(paths, PICTURES, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"P6 16 20 255\n" + picture.tobytes())
        os.utime(path, ns=(10**18, 10**18))
    return paths


def make_folder(path):
    write_pictures(Path("pictures"))
    dlstore.build("pictures", path, shuffle=True, workers=0, metadata=METADATA, quiet=True)


def make_linked(path):
    """The links lead to the working folder, so that the store can move between machines."""
    with Writer(path, names=["image", "label"], metadata=METADATA) as writer:
        writer._manifest["link_root"] = "/proc/self/cwd"
        for number, file in enumerate(write_pictures(Path("pictures"))):
            link = linked_image(str(file), file.stat().st_size, 10**18, "RGB")
            writer.add((link, number // 3))


def make_shards(path):
    dlstore.build(RAGGED, path, shard_size=6000, workers=0, metadata=METADATA, quiet=True)


class Kind(NamedTuple):
    #: In the order of the source.
    records: list
    make: Callable[[Path], None]


CLASSIFIED = [(picture, number // 3) for number, picture in enumerate(PICTURES)]

KINDS = {
    "raw-unindexed.dls": Kind(FIXED, written(FIXED)),
    "raw-indexed.dls": Kind(RAGGED, written(RAGGED)),
    "raw-apart.dls": Kind(APART, written(APART)),
    "lz4-heads.dls": Kind(REPETITIVE, written(REPETITIVE, "lz4")),
    "lz4-chunks.dls": Kind(LARGE, written(LARGE, "lz4")),
    "own-layouts.dls": Kind(LAYOUTS, written(LAYOUTS)),
    "values.dls": Kind(VALUES, written(VALUES, "lz4")),
    "images.dls": Kind(IMAGES, written(IMAGES)),
    "shuffled-folder.dls": Kind(CLASSIFIED, make_folder),
    "linked.dls": Kind(CLASSIFIED, make_linked),
    "shards": Kind(RAGGED, make_shards),
}

if __name__ == "__main__":
    import contextlib
    import tempfile

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name, kind in KINDS.items():
            if not (GOLDEN / name).exists():
                kind.make(GOLDEN / name)
