"""MosaicML Streaming: whole MDS shards through boto3, one at a time for each worker."""

import logging

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset
from streaming.base.util import clean_stale_shared_memory
from torch.utils.data import DataLoader, Subset

from benchmarks.bucket.sides import _stock
from benchmarks.peers.workloads import CORES

SHARD_BYTES = {"large": 16 << 20, "small": 4 << 20}
finish = _stock.finish
# A trial ends by a signal, which leaves the shared memory behind.
clean_up = clean_stale_shared_memory
logging.getLogger("streaming").setLevel(logging.ERROR)


class Values(StreamingDataset):
    def get_item(self, sample_id, retry=7):
        return super().get_item(sample_id, retry)["value"]


def build(data, records, folder):
    with MDSWriter(out=str(folder), columns={"value": "bytes"}, size_limit=data.shard_bytes) as out:
        for value in records:
            out.write({"value": value})


def settings(job):
    if job.selection:
        return [{"workers": 6}]
    # Its default shuffle mixes more shards than the cache holds. This one is its cheapest.
    order = {"shuffle_algo": "naive" if job.shuffle == "full" else "py1s", "num_canonical_nodes": 1}
    if job.shuffle == "block":
        order["shuffle_block_size"] = 16 * job.batch_size
    if job.decodes or job.ranks > 1 or job.data.name == "sharded":
        tried = [(CORES, 512)]
    else:
        tried = [(8, 128), (8, 512)] if job.data.name == "large" else [(0, 8192), (CORES, 8192)]
    return [{"workers": workers, "predownload": ahead, **order} for workers, ahead in tried]


def loader(job, records, workers, **options):
    if job.is_local:
        options["local"] = job.url
    else:
        options.update(remote=job.url, local=str(job.cache), cache_limit=job.cache_size)
    dataset = Values(batch_size=job.batch_size, shuffle=True, **options)
    # Or the forked workers share the connection that fetched the index, and mix up its replies.
    dataset.streams[0]._downloader.clean_up()
    stock = _stock.options(job, records, workers)
    if job.selection:
        # In the order of the shards, so that none is fetched twice.
        return DataLoader(Subset(dataset, sorted(job.selection)), **stock)
    return StreamingDataLoader(dataset, **stock)
