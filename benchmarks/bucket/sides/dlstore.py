"""Our own side. `Loader` hands every record's bytes to the loop, which checks them."""

import dlstore
from benchmarks.data import MEAN, STD
from benchmarks.peers.workloads import CROP

SHARD_BYTES = {"large": 256 << 20, "small": 64 << 20}


def build(data, records, folder):
    rows = ({"x": value, "id": number} for number, value in enumerate(records))
    # A shard ends with the record that fills it, where the peers' end before that one.
    size = data.shard_bytes - data.record_bytes
    dlstore.build(rows, f"{folder}/", shard_size=size, quiet=True).close()


def settings(job):
    if job.shuffle == "full":
        return [{}]
    return [{"window": f"{job.cache_size // 2 // job.ranks >> 20}MiB"}]


def loader(job, records, **options):
    opening = {} if job.is_local else {"cache": job.cache, "cache_size": job.cache_size}
    if job.decodes:
        ops = dlstore.ops
        crop = [ops.RandomResizedCrop(CROP), ops.RandomHorizontalFlip()]
        options["ops"] = {"x": [*crop, ops.ToTensor(), ops.Normalize(MEAN, STD)]}
        opening["kinds"] = {"x": "image"}
    dataset = dlstore.ArenaDataset(job.url, **opening)
    if job.selection:
        dataset = dataset[list(job.selection)]
    shuffle = "block" if job.shuffle == "block" else True
    return dlstore.Loader(dataset, job.batch_size, shuffle, **options)


def finish(job, records, batch):
    return batch if job.decodes else {"id": records.check(batch["x"])}
