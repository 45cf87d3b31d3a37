"""Our own side: `Loader`, or the stock DataLoader where the workload asks for workers."""

from functools import partial

import numpy as np
import torch
from torch.utils.data import DataLoader

from benchmarks.data import FASHION_MEAN, FASHION_STD, MEAN, STD
from benchmarks.peers.sides import _stock
from benchmarks.peers.sides._batches import collate_dicts
from benchmarks.peers.workloads import BUFFERED, CROP, PATCH, WINDOW
from dlstore import ArenaDataset, ImageFile, Loader, Sampler, Writer, ops

PHOTOS = [
    *(ops.RandomResizedCrop(CROP), ops.RandomHorizontalFlip()),
    *(ops.ToTensor(), ops.Normalize(MEAN, STD)),
]
OPS = {
    "threads": [ops.ToTensor(), ops.Normalize([FASHION_MEAN], [FASHION_STD])],
    "workers": [ops.RandomCrop(PATCH)],
    "jpegs": PHOTOS,
    "training": PHOTOS,
}


def build(work, records, folder):
    if work.source == "tokens":
        records = [{"x": np.concatenate([record["x"] for record in records])}]
    elif work.decodes_jpegs:
        records = ({**record, "x": ImageFile(record["x"])} for record in records)
    with Writer(folder / "a.dls", compression="lz4" if work.name == "arrays" else None) as writer:
        writer.extend(records)


def settings(work):
    if work.name == "memory":
        return _stock.settings(work)
    return [{"shuffle": "block"}] if work.name == "hdd" else [{}]


def loader(work, folder, shuffle=True, workers=0):
    ds, size = ArenaDataset(folder / "a.dls"), work.batch_size
    if workers:
        options = {"collate_fn": partial(collate_dicts, work), **_stock.worker_options(workers)}
        return _stock.finished(work, DataLoader(ds, size, sampler=Sampler(ds), **options))
    if work.source == "tokens":
        windows = Loader(ds.windows("x", WINDOW), size, shuffle)
        return lambda: ({"x": batch} for batch in windows)
    if work.name == "hdd":
        files = Loader(ds, size, shuffle, window=int((folder / "a.dls").stat().st_size * BUFFERED))
        return lambda: ({**b, "x": torch.tensor([len(file) for file in b["x"]])} for b in files)
    recipe = {"x": OPS[work.name]} if work.name in OPS else None
    return Loader(ds, size, shuffle, ops=recipe, infinite=work.name == "workers").__iter__
