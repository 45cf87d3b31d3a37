"""HDF5, with a Blosc lz4 chunk for each sample."""

import h5py
import hdf5plugin
import numpy as np

from benchmarks.peers.sides import _stock

settings = _stock.settings


def build(work, records, folder):
    data = np.array([record["x"] for record in records])
    blosc = hdf5plugin.Blosc(cname="lz4", shuffle=hdf5plugin.Blosc.SHUFFLE)
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("x", data=data, chunks=(1, *data.shape[1:]), **blosc)


def loader(work, folder, workers):
    def open_here():
        # A chunk cache only costs time when samples are not read twice in a row.
        array = h5py.File(folder / "a.h5", rdcc_nbytes=0)["x"]
        return lambda indices: {"x": np.array([array[i] for i in indices.tolist()]), "id": indices}

    return _stock.by_batch(work, open_here, workers)
