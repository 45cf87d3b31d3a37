"""litdata: local chunks under its own loader, with its token format for tokens."""

from functools import partial

import numpy as np
from litdata import StreamingDataLoader, StreamingDataset, TokensLoader
from litdata.streaming import Cache

from benchmarks.peers.sides import _stock
from benchmarks.peers.sides._values import decode, encode
from benchmarks.peers.workloads import WINDOW

settings = _stock.settings


def build(work, records, folder):
    # This is the writer that `optimize` runs, without the seconds that its processes take to start.
    if work.source == "tokens":
        cache = Cache(str(folder), chunk_size=WINDOW * 8192, item_loader=TokensLoader())
    else:
        cache = Cache(str(folder), chunk_bytes="64MB")
    for index, record in enumerate(records):
        cache[index] = record["x"] if work.source == "tokens" else encode(work, record)
    cache.done()
    cache.merge()


def loader(work, folder, workers):
    if work.source == "tokens":
        dataset = StreamingDataset(str(folder), item_loader=TokensLoader(WINDOW), shuffle=True)
        collate = stack_windows
    else:
        dataset, collate = StreamingDataset(str(folder), shuffle=True), partial(decode, work)
    options = {"collate_fn": collate, **_stock.worker_options(workers)}
    loader = StreamingDataLoader(dataset, batch_size=work.batch_size, **options)
    return _stock.finished(work, loader)


def stack_windows(windows):
    return {"x": np.array(windows)}
