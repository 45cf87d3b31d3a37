"""zarr, with a Blosc lz4 chunk for each sample and a batch read in one call."""

import numpy as np
import zarr

from benchmarks.peers.sides import _stock

settings = _stock.settings


def build(work, records, folder):
    data = np.array([record["x"] for record in records])
    blosc = zarr.codecs.BloscCodec(cname="lz4", shuffle="shuffle")
    zarr.create_array(folder, data=data, chunks=(1, *data.shape[1:]), compressors=blosc)


def loader(work, folder, workers):
    def open_here():
        array = zarr.open_array(folder, mode="r")
        return lambda indices: {"x": array.oindex[indices], "id": indices}

    return _stock.by_batch(work, open_here, workers)
