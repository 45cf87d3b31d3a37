"""A plain Dataset under DataLoader: a list in memory, or for photographs a file each."""

import pickle
from functools import partial

from torch.utils.data import DataLoader

from benchmarks.peers.sides import _files, _stock
from benchmarks.peers.sides._batches import collate, collate_dicts

LOOSE = ("photos", "files")
settings = _stock.settings


class Files:
    def __init__(self, folder):
        self.folder = folder

    def __getitem__(self, index):
        return {"x": _files.read(self.folder, index), "id": index}


class Indices(_stock.ShuffledBatches):
    def __iter__(self):
        return (indices.tolist() for indices in super().__iter__())


def build(work, records, folder):
    if work.source in LOOSE:
        _files.build(work, records, folder)
    else:
        with open(folder / "list.pickle", "wb") as file:
            pickle.dump(records, file, pickle.HIGHEST_PROTOCOL)


def collate_records(work, records):
    if work.source == "coco":
        return collate_dicts(work, records)
    return collate(work, [record["x"] for record in records], [record["id"] for record in records])


def loader(work, folder, workers):
    if work.source in LOOSE:
        dataset = Files(folder)
    else:
        with open(folder / "list.pickle", "rb") as file:
            dataset = pickle.load(file)
    options = {"collate_fn": partial(collate_records, work), **_stock.worker_options(workers)}
    return _stock.finished(work, DataLoader(dataset, batch_sampler=Indices(work), **options))
