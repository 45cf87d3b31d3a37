"""All records' bytes in one NumPy array in memory, the usual cure for copy-on-write."""

import numpy as np

from benchmarks.peers.sides import _stock
from benchmarks.peers.sides._values import decode, encode

settings = _stock.settings


def build(work, records, folder):
    values = [encode(work, record) for record in records]
    np.save(folder / "starts.npy", np.cumsum([0, *map(len, values)]))
    np.save(folder / "values.npy", np.frombuffer(b"".join(values), np.uint8))


def loader(work, folder, workers):
    starts, values = np.load(folder / "starts.npy"), memoryview(np.load(folder / "values.npy"))

    def fetch(indices):
        bounds = zip(starts[indices].tolist(), starts[indices + 1].tolist(), strict=True)
        return decode(work, [values[start:end] for start, end in bounds])

    return _stock.by_batch(work, lambda: fetch, workers)
