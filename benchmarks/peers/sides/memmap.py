"""One mapped array for each field, and one NumPy call a batch."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.peers.sides import _stock
from benchmarks.peers.workloads import PATCH

settings = _stock.settings


def build(work, records, folder):
    for key in ("x",) if work.source == "tokens" else ("x", "id"):
        np.save(folder / f"{key}.npy", np.array([record[key] for record in records]))


def loader(work, folder, workers):
    def open_here():
        # As plain arrays, since the memmap class adds microseconds to every call.
        arrays = {path.stem: np.asarray(np.load(path, "r")) for path in folder.iterdir()}
        if work.name == "workers":
            return patches(arrays)
        return lambda indices: {key: array.take(indices, 0) for key, array in arrays.items()}

    return _stock.by_batch(work, open_here, workers)


def patches(arrays):
    windows = sliding_window_view(arrays["x"], (PATCH, PATCH), (1, 2))
    random = np.random.default_rng()

    def fetch(indices):
        tops, lefts = random.integers(windows.shape[1], size=(2, len(indices)))
        return {"x": windows[indices, tops, lefts], "id": arrays["id"][indices]}

    return fetch
