"""Every way of reading a dataset."""

import functools
import pickle

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from dlstore import ArenaDataset, ImageFile, Loader, Mix, Writer, ops
from tests.guarantees.helpers import noise
from tests.ops.helpers import encode


def ways_to_read(ds):
    """Those that apply to this dataset, as functions of one like it, by name."""
    everything = list(range(len(ds)))
    ways = {
        "index": lambda ds: [ds[i] for i in everything],
        "iter": list,
        "slice": lambda ds: ds[::-1][0],
        "batch": lambda ds: ds.batch(everything),
        "getitems": lambda ds: list(ds.__getitems__(everything)),
        "prefetch": lambda ds: ds.prefetch(everything) or ds[-1],
        "pickle": lambda ds: pickle.loads(pickle.dumps(ds))[0],
        "facts": lambda ds: (len(ds), ds.fields, ds.classes),
        "metadata": lambda ds: ds.metadata,
        "source_index": lambda ds: ds.source_index,
        "loader": lambda ds: list(Loader(ds, 4, output="numpy", threads=1)),
    }
    if "label" not in ds.fields:
        return ways
    field = ds.fields[0]
    ways |= {
        "targets": lambda ds: ds.targets,
        "samples": lambda ds: list(ds.samples),
        "column": lambda ds: ds.column(field),
        "buffer": lambda ds: [bytes(ds.buffer(i, field)) for i in everything],
    }
    if isinstance(ds.column(field)[0], np.ndarray):
        ways |= {
            "lengths": lambda ds: ds.lengths(field),
            "read": lambda ds: [ds.read(i, field, np.s_[1:, -9:]) for i in everything],
            "windows": lambda ds: (windows := ds.windows(field, 40)).batch(range(len(windows))),
        }
    elif field != "image":
        return ways
    crop = {field: [ops.CenterCrop(2)]}
    return ways | {"ops": lambda ds: list(Loader(ds, 4, ops=crop, output="numpy", threads=1))}


def write_varied(path):
    """A store for `ways_through_views` and `ways_through_ops`, with a file for each decoder."""
    exif = Image.Exif()
    exif[Base.Orientation] = 3
    with Writer(path, kinds={"mask": "mask", "boxes": "xyxy"}) as writer:
        for n, format in enumerate(["JPEG", "PNG", "WEBP"]):
            writer.add(
                {
                    "image": ImageFile(
                        encode(Image.fromarray(noise(n, 24, 32, 3)), format, exif=exif)
                    ),
                    "mask": noise(n, 24, 32),
                    "boxes": np.array([[1, 2, 20, 22]] * n, np.float32).reshape(n, 4),
                    "tokens": noise(n, 900 + 400 * n).astype(np.int32),
                    "ids": [7] * (300 * n + 1),
                    "label": n,
                }
            )
    return path


def load(ds, **options):
    loader = Loader(ds, 2, shuffle=True, seed=1, output="numpy", threads=1, **options)
    loader.set_epoch(0)
    return list(loader)


def only(ds, *fields):
    return ArenaDataset(ds, fields=fields)


def ways_through_views():
    views = {
        "selection": lambda ds: only(ds, "tokens", "label")[[2, 0, 2]],
        "concatenation": lambda ds: only(ArenaDataset([ds[1:], ds[:1]]), "mask", "ids"),
        "join": lambda ds: only(ds.with_columns(other=ds[::-1]), "label", ("other", "mask")),
        "rows": lambda ds: only(ds.with_columns(weight=np.eye(3)), "weight", "mask"),
        "windows": lambda ds: ds.windows("tokens", 1000),
        "packing": lambda ds: ds.packed("ids", 400),
        "plan": lambda ds: ds[::-1].packed("tokens", 1500, strategy="best_fit"),
    }

    def read(make, ds):
        view = make(ds)
        view.prefetch(range(len(view)))
        return view[-1], view.batch(range(len(view)))

    def mix(ds):
        return load(Mix({"a": (views["windows"](ds), 2), "b": (views["windows"](ds[1:]), 1)}))

    return {name: functools.partial(read, make) for name, make in views.items()} | {"mix": mix}


def ways_through_ops():
    """Between them, these use every decoder and every family of kernels."""
    colour = [
        *(ops.ExifTranspose(), ops.RandomResizedCrop(16), ops.ColorJitter(0.4, 0.4, 0.4, 0.1)),
        *(ops.RandomEqualize(1), ops.GaussianBlur(3), ops.RandomAdjustSharpness(2, 1)),
        *(ops.ToTensor(), ops.Normalize([0.5] * 3, [0.2] * 3), ops.RandomErasing(1)),
    ]
    geometry = [
        *(ops.RandomZoomOut(p=1, side_range=(1, 1.5)), ops.RandomRotation(20, "bilinear")),
        *(ops.RandomRot90(), ops.RandomCrop(16, around="mask"), ops.RandomResize(8, 20)),
        *(ops.SanitizeBoundingBoxes(labels_getter=None), ops.PadToBatch()),
    ]
    return {
        "classification": lambda ds: load(
            only(ds, "image", "label"),
            ops={("image", "label"): [*colour, ops.MixUp(num_classes=3)]},
        ),
        "detection": lambda ds: load(ds, ops={("image", "mask", "boxes"): geometry}),
        "ragged": lambda ds: load(
            only(ds, "tokens", "ids"),
            ops={"tokens": [ops.Concatenate()], "ids": [ops.PadSequence()]},
        ),
        "shapes": lambda ds: ds.shapes("image", upright=True),
    }


def through_workers(ds):
    """A batch is large enough for a slot."""
    tiled = ArenaDataset(ds, fields=["tokens"], transform=lambda tokens: np.resize(tokens, 1 << 15))
    return load(tiled, num_workers=2, multiprocessing_context="fork")
