"""FFCV, with its compiled pipeline on the CPU."""

import io

import numpy as np
import torch
from ffcv import fields, transforms
from ffcv.fields import decoders
from ffcv.fields.rgb_image import IMAGE_MODES
from ffcv.loader import Loader, OrderOption
from ffcv.writer import DatasetWriter
from numba.core import event
from PIL import Image

from benchmarks.data import MEAN, STD
from benchmarks.peers.sides._batches import NORMALIZE_FASHION, NORMALIZE_PHOTOS
from benchmarks.peers.workloads import CORES, CROP

COMPILING = event.TimingListener()
event.register("numba:compiler_lock", COMPILING)


def seconds_compiling():
    return COMPILING.duration


def store_untouched(field, destination, jpeg, malloc):
    """FFCV would encode the image again, and the sides would then decode different files."""
    destination["mode"] = IMAGE_MODES["jpg"]
    destination["width"], destination["height"] = Image.open(io.BytesIO(jpeg)).size
    destination["data_ptr"], storage = malloc(len(jpeg))
    storage[:] = np.frombuffer(jpeg, np.uint8)


fields.RGBImageField.encode = store_untouched


def build(work, records, folder):
    rows = [(record["x"], record["id"]) for record in records]
    if work.decodes_jpegs:
        layout = {"x": fields.RGBImageField("jpg"), "id": fields.IntField()}
    elif work.name == "hdd":
        layout = {"x": fields.BytesField(), "id": fields.IntField(), "size": fields.IntField()}
        rows = [(np.frombuffer(x, np.uint8), index, len(x)) for x, index in rows]
    else:
        # It has no uint16 tensors.
        dtype = np.dtype("i2" if work.source == "tokens" else "u1")
        layout = {"x": fields.NDArrayField(dtype, rows[0][0].shape), "id": fields.IntField()}
        rows = [(x.view(dtype), index) for x, index in rows]
    DatasetWriter(str(folder / "a.beton"), layout, num_workers=CORES).from_indexed_dataset(rows)


def settings(work):
    # Its manual gives these two for data that does and does not fit in memory.
    if work.disk:
        return [{"threads": CORES, "os_cache": os_cache} for os_cache in (True, False)]
    if work.decodes_jpegs:
        return [{"threads": CORES, "normalize": by} for by in ("ffcv", "torch")]
    return [{"threads": threads} for threads in (1, CORES)]


def pipeline_of(work, normalize):
    if work.name == "hdd":
        return [decoders.BytesDecoder()]
    if not work.decodes_jpegs:
        return [decoders.NDArrayDecoder(), transforms.ToTensor()]
    steps = [
        decoders.RandomResizedCropRGBImageDecoder((CROP, CROP)),
        transforms.RandomHorizontalFlip(),
    ]
    if normalize == "ffcv":
        mean, std = 255 * np.array(MEAN), 255 * np.array(STD)
        steps.append(transforms.NormalizeImage(mean, std, np.dtype("f4")))
    return [*steps, transforms.ToTensor(), transforms.ToTorchImage()]


def loader(work, folder, threads, os_cache=True, normalize="ffcv"):
    batches = Loader(
        str(folder / "a.beton"),
        work.batch_size,
        num_workers=threads,
        os_cache=os_cache,
        order=OrderOption.RANDOM if os_cache else OrderOption.QUASI_RANDOM,
        pipelines={"x": pipeline_of(work, normalize)},
        drop_last=False,
    )

    def named(columns):
        x = columns[0]
        if work.name == "hdd":
            x = columns[2].view(-1)
        elif work.name == "threads":
            x = NORMALIZE_FASHION(x.unsqueeze(1))
        elif work.source == "tokens":
            x = x.view(torch.uint16)
        elif normalize == "torch":
            x = NORMALIZE_PHOTOS(x)
        return {"x": x, "id": columns[1].view(-1)}

    return lambda: map(named, batches)
