"""litdata: whole chunks through obstore, or for random access a range for each record."""

import logging
from concurrent.futures import ThreadPoolExecutor

from botocore.config import Config
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache, downloader
from torch.utils.data import DataLoader, Subset

from benchmarks.bucket.sides import _stock
from benchmarks.peers.workloads import CORES

SHARD_BYTES = {"large": 32 << 20, "small": 4 << 20}
finish = _stock.finish
# It has no option for an endpoint without TLS, which obstore refuses by default.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
logging.getLogger("litdata").setLevel(logging.ERROR)


class OnThreads:
    """Asks for a batch's records at once, as each takes two requests."""

    def __init__(self, dataset, threads):
        self.dataset, self.pool, self.is_ready = dataset, ThreadPoolExecutor(threads), False

    def __getitems__(self, numbers):
        if not self.is_ready:  # its first read sets it up, which threads must not do together
            self.is_ready = bool(self.dataset[numbers[0]])
        return list(self.pool.map(self.dataset.__getitem__, numbers))


def build(data, records, folder):
    # This is the writer that `optimize` runs, without the seconds that its processes take to start.
    cache = Cache(str(folder), chunk_bytes=data.shard_bytes)
    for number, value in enumerate(records):
        cache[number] = value
    cache.done()
    cache.merge()


def settings(job):
    if job.shuffle == "full":
        return [{"workers": CORES, "threads": 32}]
    # With eight workers on a machine it stalls once the cache is full.
    if job.ranks > 1:
        return [{"workers": 1}]
    if job.decodes or job.data.name != "large":
        return [{"workers": CORES}]
    return [{"workers": workers} for workers in (4, 6)]


def loader(job, records, workers, threads=1):
    options = {} if job.is_local else {"cache_dir": job.cache, "max_cache_size": job.cache_size}
    stock = _stock.options(job, records, workers)
    if job.shuffle == "full":
        options["storage_options"] = {"config": Config(max_pool_connections=threads)}
        dataset = OnThreads(StreamingDataset(job.url, **options), threads)
        return DataLoader(Subset(dataset, job.selection or range(job.count)), shuffle=True, **stock)
    return StreamingDataLoader(StreamingDataset(job.url, shuffle=True, **options), **stock)
