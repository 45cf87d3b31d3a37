"""WebDataset: shuffled tar shards through a shuffle buffer, batched in the workers."""

from functools import partial

import webdataset
from torch.utils.data import DataLoader

from benchmarks.peers.sides import _stock
from benchmarks.peers.sides._values import buffered_records, decode, encode

SHARDS = 8
settings = _stock.settings


def build(work, records, folder):
    count = -(-len(records) // SHARDS)
    with webdataset.ShardWriter(f"{folder}/%03d.tar", maxcount=count, verbose=0) as writer:
        for record in records:
            writer.write({"__key__": str(record["id"]), "bin": encode(work, record)})


def collate(work, samples):
    return decode(work, [sample["bin"] for sample in samples])


def loader(work, folder, workers):
    shards, is_endless = sorted(map(str, folder.iterdir())), work.name == "workers"
    stream = webdataset.WebDataset(
        shards, shardshuffle=False if is_endless else SHARDS, resampled=is_endless
    )
    stream = stream.shuffle(buffered_records(work))
    batches = stream.batched(work.batch_size, collation_fn=partial(collate, work))
    options = {"collate_fn": dict, **_stock.worker_options(workers)}
    return _stock.finished(work, DataLoader(batches, None, **options))
