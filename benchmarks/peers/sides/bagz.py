"""bagz, uncompressed, with its index in memory and a batch read in one call."""

import bagz

from benchmarks.peers.sides import _stock
from benchmarks.peers.sides._values import decode, encode


def build(work, records, folder):
    with bagz.Writer(str(folder / "a.bag")) as writer:
        for record in records:
            writer.write(encode(work, record))


def settings(work):
    ours = [{**setting, "threads": 1} for setting in _stock.settings(work)]
    return ours + ([{"workers": ours[0]["workers"], "threads": 64}] if work.disk else [])


def loader(work, folder, workers, threads):
    def open_here():
        in_memory = bagz.LimitsStorage.IN_MEMORY
        options = bagz.Reader.Options(limits_storage=in_memory, max_parallelism=threads)
        reader = bagz.Reader(str(folder / "a.bag"), options)
        return lambda indices: decode(work, reader.read_indices(indices))

    return _stock.by_batch(work, open_here, workers)
