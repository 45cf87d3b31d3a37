"""SPDL: a pipeline of threads over loose files, decoding with its FFmpeg or with torchvision."""

import math
import random

import spdl.io
import torch
from spdl.pipeline import PipelineBuilder

from benchmarks.peers.sides import _files
from benchmarks.peers.sides._batches import NORMALIZE_PHOTOS, collate
from benchmarks.peers.sides._stock import ShuffledBatches
from benchmarks.peers.workloads import CROP

build = _files.build


def settings(work):
    decoders = ("ffmpeg", "torchvision")
    return [{"threads": n, "decoder": name} for n in work.worker_counts for name in decoders]


def random_box(width, height):
    """RandomResizedCrop's width, height, left and top."""
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        w, h = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < w <= width and 0 < h <= height:
            return w, h, random.randint(0, width - w), random.randint(0, height - h)
    return width, height, 0, 0


def decode_with_ffmpeg(jpeg):
    packets = spdl.io.demux_image(jpeg)
    box = ":".join(map(str, random_box(packets.width, packets.height)))
    flip = "hflip," if random.random() < 0.5 else ""
    filters = f"crop={box},{flip}scale={CROP}:{CROP}:flags=bilinear,format=rgb24"
    return spdl.io.decode_packets(packets, filter_desc=filters)


def loader(work, folder, threads, decoder):
    def load(indices):
        files = [_files.read(folder, index) for index in indices.tolist()]
        if decoder == "ffmpeg":
            frames = spdl.io.convert_frames([decode_with_ffmpeg(file) for file in files])
            images = spdl.io.to_torch(frames).permute(0, 3, 1, 2)
        else:
            images = collate(work, files, indices)["x"]
        return {"x": NORMALIZE_PHOTOS(images), "id": torch.from_numpy(indices)}

    def epoch():
        builder = PipelineBuilder().add_source(ShuffledBatches(work))
        pipeline = builder.pipe(load, concurrency=threads).add_sink(3).build(num_threads=threads)
        with pipeline.auto_stop():
            yield from pipeline

    return epoch
