"""Every way of reading a dataset."""

import pickle

import numpy as np

from dlstore import Loader, ops


def ways_to_read(ds):
    """Those that apply to this dataset, as functions of one like it, by name."""
    everything = list(range(len(ds)))
    ways = {
        "index": lambda ds: [ds[i] for i in everything],
        "iter": list,
        "slice": lambda ds: ds[::-1][0],
        "batch": lambda ds: ds.batch(everything),
        "getitems": lambda ds: list(ds.__getitems__(everything)),
        "prefetch": lambda ds: ds.prefetch(everything) or ds[-1],
        "pickle": lambda ds: pickle.loads(pickle.dumps(ds))[0],
        "facts": lambda ds: (len(ds), ds.fields, ds.classes),
        "metadata": lambda ds: ds.metadata,
        "source_index": lambda ds: ds.source_index,
        "loader": lambda ds: list(Loader(ds, 4, output="numpy", threads=1)),
    }
    if "label" not in ds.fields:
        return ways
    field = ds.fields[0]
    ways |= {
        "targets": lambda ds: ds.targets,
        "samples": lambda ds: list(ds.samples),
        "column": lambda ds: ds.column(field),
        "buffer": lambda ds: [bytes(ds.buffer(i, field)) for i in everything],
    }
    if isinstance(ds.column(field)[0], np.ndarray):
        ways |= {
            "lengths": lambda ds: ds.lengths(field),
            "read": lambda ds: [ds.read(i, field, np.s_[1:, -9:]) for i in everything],
            "windows": lambda ds: (windows := ds.windows(field, 40)).batch(range(len(windows))),
        }
    elif field != "image":
        return ways
    crop = {field: [ops.CenterCrop(2)]}
    return ways | {"ops": lambda ds: list(Loader(ds, 4, ops=crop, output="numpy", threads=1))}
