"""MosaicML Streaming: whole MDS shards through boto3, one at a time for each worker."""

import logging

from streaming import MDSWriter, StreamingDataLoader, StreamingDataset
from streaming.base.util import clean_stale_shared_memory
from torch.utils.data import DataLoader, Subset

from benchmarks.bucket.sides import _stock

SHARD_BYTES = {"large": 16 << 20, "small": 8 << 20}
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


def setting(job):
    return {"workers": 8}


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
