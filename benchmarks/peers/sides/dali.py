"""DALI with no GPU: its file reader, and its decoder that crops as it goes."""

import itertools

import torch
from nvidia.dali import fn, pipeline_def, types

from benchmarks.data import MEAN, STD
from benchmarks.peers.sides import _files
from benchmarks.peers.workloads import CORES, CROP

build = _files.build


def settings(work):
    return [{"mmap": False}, {"mmap": True}] if work.disk else [{"mmap": True}]


@pipeline_def(num_threads=CORES, device_id=None)
def pipeline_of(work, folder, mmap):
    files, ids = fn.readers.file(
        files=[_files.path_of(folder, index) for index in range(work.count)],
        labels=list(range(work.count)),
        shuffle_after_epoch=True,
        dont_use_mmap=not mmap,
    )
    if work.name == "hdd":
        return files.shape(), ids
    images = fn.decoders.image_random_crop(
        files, random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3]
    )
    images = fn.crop_mirror_normalize(
        fn.resize(images, size=[CROP, CROP]),
        dtype=types.FLOAT,
        mean=[255 * mean for mean in MEAN],
        std=[255 * std for std in STD],
        mirror=fn.random.coin_flip(),
    )
    return images, ids


def loader(work, folder, mmap):
    pipeline = pipeline_of(work, folder, mmap, batch_size=work.batch_size)

    def next_batch():
        x, ids = (torch.from_dlpack(output.as_tensor()) for output in pipeline.run())
        return {"x": x.view(-1) if work.name == "hdd" else x, "id": ids.view(-1)}

    return lambda: itertools.islice(iter(next_batch, None), work.count // work.batch_size)
