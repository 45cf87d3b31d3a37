"""MosaicML Streaming: local MDS shards with its default shuffle."""

from streaming import MDSWriter, StreamingDataset
from streaming.base.util import clean_stale_shared_memory
from torch.utils.data import DataLoader

from benchmarks.peers.sides import _stock
from benchmarks.peers.sides._values import decode, encode
from benchmarks.peers.workloads import BUFFERED

settings = _stock.settings
# A trial ends by a signal, which leaves the shared memory behind.
clean_up = clean_stale_shared_memory


def build(work, records, folder):
    with MDSWriter(out=str(folder), columns={"value": "bytes"}) as writer:
        for record in records:
            writer.write({"value": encode(work, record)})


def loader(work, folder, workers):
    block = {"shuffle_block_size": int(work.count * BUFFERED)} if work.name == "hdd" else {}
    dataset = StreamingDataset(local=str(folder), batch_size=work.batch_size, shuffle=True, **block)

    def collate(samples):
        return decode(work, [sample["value"] for sample in samples])

    options = {"collate_fn": collate, **_stock.worker_options(workers)}
    return _stock.finished(work, DataLoader(dataset, work.batch_size, **options))
