"""litdata: whole chunks through obstore, or for random access a range for each record."""

import logging

from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache, downloader
from torch.utils.data import DataLoader, Subset

from benchmarks.bucket.sides import _stock

SHARD_BYTES = {"large": 64 << 20, "small": 16 << 20}
finish = _stock.finish
# It has no option for an endpoint without TLS, which obstore refuses by default.
downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
logging.getLogger("litdata").setLevel(logging.ERROR)


def build(data, records, folder):
    # This is the writer that `optimize` runs, without the seconds that its processes take to start.
    cache = Cache(str(folder), chunk_bytes=data.shard_bytes)
    for number, value in enumerate(records):
        cache[number] = value
    cache.done()
    cache.merge()


def setting(job):
    return {"workers": 2}


def loader(job, records, workers, **options):
    if not job.is_local:
        options.update(cache_dir=str(job.cache), max_cache_size=job.cache_size)
    stock = _stock.options(job, records, workers)
    if job.shuffle == "full":
        dataset = StreamingDataset(job.url, **options)
        return DataLoader(Subset(dataset, job.selection or range(job.count)), shuffle=True, **stock)
    return StreamingDataLoader(StreamingDataset(job.url, shuffle=True, **options), **stock)
