"""LMDB, without locks or copies, in one long read transaction."""

import lmdb

from benchmarks.peers.sides import _stock
from benchmarks.peers.sides._values import decode, encode


def build(work, records, folder):
    pairs = ((record["id"].to_bytes(8), encode(work, record)) for record in records)
    with lmdb.open(str(folder), map_size=1 << 40) as database, database.begin(write=True) as change:
        change.cursor().putmulti(pairs, append=True)


def settings(work):
    # Its manual says to turn read-ahead off for random reads of data larger than memory.
    more = [{"workers": work.worker_counts[-1], "readahead": False}] if work.disk else []
    return _stock.settings(work) + more


def loader(work, folder, workers, readahead=True):
    def open_here():
        database = lmdb.open(str(folder), readonly=True, lock=False, readahead=readahead)
        get = database.begin(buffers=True).get
        return lambda indices: decode(work, [get(i.to_bytes(8)) for i in indices.tolist()])

    return _stock.by_batch(work, open_here, workers)
