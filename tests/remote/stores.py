"""Stores to read from servers. Each is unique, since a process remembers pages by content."""

import os
import uuid

import numpy as np

import dlstore
from dlstore import ArenaDataset

SIZE = 110_000


def record(index, size=SIZE):
    data = np.random.default_rng(index).integers(256, size=size + index % 7, dtype=np.uint8)
    return {"data": data, "label": index, "text": f"record {index}"}


def write(path, count, size=SIZE, first=0, **options):
    """Its time is long past, so that a server's version of it can be relied on."""
    records = (record(first + index, size) for index in range(count))
    dlstore.build(records, path, quiet=True, metadata={uuid.uuid4().hex: 1}, **options).close()
    for file in path.iterdir() if os.path.isdir(path) else [path]:
        os.utime(file, (1e9 + first, 1e9 + first))
    return ArenaDataset(path)


def is_right(sample, size=SIZE):
    return np.array_equal(sample["data"], record(int(sample["label"]), size)["data"])


def labels_of(batches, size=SIZE):
    """Checks every record."""
    labels = []
    for batch in batches:
        for data, label in zip(batch["data"], batch["label"], strict=True):
            assert is_right({"data": np.asarray(data), "label": label}, size)
            labels.append(int(label))
    return labels


def used_on_disk(folder):
    statuses = [file.stat() for file in folder.iterdir()]
    return sum(max(status.st_size, status.st_blocks * 512) for status in statuses)
