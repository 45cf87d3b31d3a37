"""WebDataset: tar shards streamed over plain HTTP, through a shuffle buffer in each worker."""

import os
import urllib.request
from operator import itemgetter

import webdataset
from torch.utils.data import DataLoader

from benchmarks.bucket.sides import _stock
from benchmarks.peers.workloads import CORES

SHARD_BYTES = {"large": 64 << 20, "small": 4 << 20}
finish = _stock.finish


def build(data, records, folder):
    count = data.shard_bytes // data.record_bytes
    with webdataset.ShardWriter(f"{folder}/%04d.tar", maxcount=count, verbose=0) as writer:
        for number, value in enumerate(records):
            writer.write({"__key__": str(number), "bin": value})


def settings(job):
    if job.shuffle == "full" and not job.selection:
        return []
    if job.decodes or job.ranks > 1 or job.data.name != "large":
        return [{"workers": CORES, "through": "urllib"}]
    # Only curl tries again.
    through = "curl" if job.has_faults else "urllib"
    return [{"workers": workers, "through": through} for workers in (8, 12)]


def loader(job, records, workers, through):
    if through == "urllib":
        webdataset.gopen_schemes["http"] = lambda url, *_, **__: urllib.request.urlopen(url)
    root = job.url if job.is_local else f"{os.environ['AWS_ENDPOINT_URL']}/{job.folder.name}"
    shards = [f"{root}/{name}" for name in sorted(os.listdir(job.folder))]
    # It needs no cache, and one pays only if it holds everything.
    cache = str(job.cache) if job.cache_size > job.data.size else None
    wanted = {f"{number}.bin" for number in job.selection or ()}
    stream = webdataset.WebDataset(
        shards,
        shardshuffle=len(shards),
        nodesplitter=webdataset.split_by_node,
        cache_dir=cache,
        select_files=wanted.__contains__ if wanted else None,
        empty_check=False,
    )
    values = stream.shuffle(1000).map(itemgetter("bin"))
    return DataLoader(values, **_stock.options(job, records, workers))
