"""The datasets that the records in this folder are about. Never change one: add another.

A block shuffle depends on a store's size, and the default seed and a saved state on its digest, so
the stores are golden files. Paths are relative to `surroundings`.
"""

import contextlib
import hashlib
import os
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch.utils.data import ConcatDataset, StackDataset, Subset

import dlstore
from dlstore import ArenaDataset

RELEASED = Path(__file__).parent
GOLDEN = RELEASED.with_name("golden")
RELEASES = sorted(path.parent.name for path in RELEASED.glob("*/interface.txt"))

RAW, LZ4, SHARDS = "sampling/raw.dls", "sampling/lz4.dls", "sampling/shards"


@contextlib.contextmanager
def surroundings():
    """Fixes what the default seed and ranks come from."""
    with (
        contextlib.chdir(GOLDEN),
        mock.patch.dict(os.environ),
        torch.random.fork_rng(devices=[]),
        warnings.catch_warnings(),
    ):
        os.environ.pop("RANK", None)
        torch.default_generator.manual_seed(2024)
        warnings.filterwarnings("ignore", ".*sorted by label")
        yield


def noise(seed, *shape):
    """Unlike NumPy's generators, this will never change."""
    data = hashlib.shake_128(str(seed).encode()).digest(int(np.prod(shape)))
    return np.frombuffer(data, np.uint8).reshape(shape)


def records(ids, repeats=1):
    """Over 256 bytes each, since a block shuffle treats all smaller records alike."""
    for i in ids:
        yield {
            "id": i,
            "label": i * i % 7 % 3,
            "image": np.tile(noise(i, 10, 8, 3), (repeats, 1, 1)),
            "mask": np.tile(noise(-i, 10, 8), (repeats, 1)),
            "tokens": noise(i + 0.5, 1 + i * 37 % 70).astype(np.uint16),
        }


def write_missing_stores():
    stores = {
        RAW: (records(range(101)), {}),
        LZ4: (records(range(200, 240), repeats=8), {"compress": "lz4"}),
        SHARDS: (records(range(300, 361)), {"shard_size": 12_000}),
    }
    for name, (source, options) in stores.items():
        if not (GOLDEN / name).exists():
            (GOLDEN / name).parent.mkdir(exist_ok=True)
            dlstore.build(list(source), GOLDEN / name, workers=0, quiet=True, **options)


def ids(path=RAW, **options):
    """A dataset whose samples are `(id,)`."""
    return ArenaDataset(path, fields=["id"], **options)


def scattered(count, among, step=17):
    return [(3 + i * step) % among for i in range(count)]


def unchanged(sample):
    return sample


class Subclass(ArenaDataset):
    def __getitem__(self, index):
        return super().__getitem__(index)


# Many have 40 records, so that a saved state must tell them apart by more than their length.
DATASETS = {
    "store": ids,
    "store, read": lambda: ids(io="read", verify=False),
    "store, transform": lambda: ids(transform=unchanged),
    "store, subclass": lambda: Subclass(RAW, fields=["id"]),
    "store, other field": lambda: ArenaDataset(RAW, fields=["label"]),
    "lz4": lambda: ids(LZ4),
    "linked": lambda: ArenaDataset("linked.dls", fields=["label"]),
    "shards": lambda: ids(SHARDS),
    "two stores": lambda: ids([RAW, LZ4]),
    "two stores, swapped": lambda: ids([LZ4, RAW]),
    # It is packed again in every run, so its digest and size are those of today's writer.
    "from_records": lambda: ArenaDataset.from_records(records(range(400, 440)), fields=["id"]),
    "slice": lambda: ids()[10:50],
    "other slice": lambda: ids()[11:51],
    "backward slice": lambda: ids()[90:10:-2],
    "slice of slice": lambda: ids()[5:][::2][:40],
    "slice of shards": lambda: ids(SHARDS)[10:50],
    "index list": lambda: ids()[scattered(40, 101)],
    "other index list": lambda: ids()[scattered(40, 101, 19)],
    "int32 indices": lambda: ids()[np.array(scattered(40, 101, 23), np.int32) - 50],
    "repeated indices": lambda: ids()[scattered(40, 13)],
    "mask": lambda: ids()[np.arange(101) % 5 > 2],
    "slice of index list": lambda: ids()[scattered(90, 101)][3:83:2],
    "windows": lambda: ArenaDataset(RAW).windows("tokens", 32),
    "overlapping windows": lambda: ArenaDataset(RAW).windows("tokens", 200, 150),
    "spaced windows": lambda: ArenaDataset(RAW).windows("tokens", 140, 150),
    "windows of images": lambda: ArenaDataset(LZ4).windows("image", 16, 80),
    "windows of selection": lambda: ArenaDataset(SHARDS)[5:55].windows("tokens", 16),
    "selection of windows": lambda: ArenaDataset(RAW).windows("tokens", 32)[20:60],
    "Subset of list": lambda: Subset(ids(), scattered(40, 101, 29)),
    "Subset of range": lambda: Subset(ids(), range(1, 81, 2)),
    "Subset of tensor": lambda: Subset(ids(), torch.tensor(scattered(40, 101, 31)) - 50),
    "Subset of Subset": lambda: Subset(Subset(ids(SHARDS), range(3, 60)), scattered(40, 57)),
    "ConcatDataset": lambda: ConcatDataset([ids(), ids(LZ4), ids(SHARDS)]),
    "ConcatDataset, swapped": lambda: ConcatDataset([ids(LZ4), ids(), ids(SHARDS)]),
    "ds + ds": lambda: ids(LZ4) + ids(LZ4),
    "ds + ds + ds": lambda: ids()[:20] + ids(LZ4) + ids(SHARDS)[:20],
    "ds + list": lambda: ids(LZ4) + [(i,) for i in range(3)],
    "nested": lambda: Subset(Subset(ids()[20:], range(50)) + ids(LZ4), scattered(40, 90)),
    "StackDataset": lambda: StackDataset(ids()[:40], ids(LZ4)),
    "StackDataset by name": lambda: StackDataset(a=ids()[:61], b=ids(SHARDS)),
    "Subset of StackDataset": lambda: Subset(StackDataset(ids(), ids()), range(40)),
    "list": lambda: list(range(500, 541)),
    "range": lambda: range(1003),
    "Subset of plain list": lambda: Subset(list(range(100)), scattered(40, 100)),
}
