"""Hugging Face datasets: mapped Arrow, by random access or as a stream of shuffled shards."""

import datasets
from torch.utils.data import DataLoader

from benchmarks.peers.sides import _stock
from benchmarks.peers.sides._values import buffered_records, decode, encode

SHARDS = 16
datasets.disable_progress_bars()


def build(work, records, folder):
    values = [encode(work, record) for record in records]
    datasets.Dataset.from_dict({"value": values}).save_to_disk(folder)


def settings(work):
    streamed = [{"workers": workers, "stream": True} for workers in work.worker_counts[:2]]
    return _stock.settings(work) + (streamed if work.disk else [])


def loader(work, folder, workers, stream=False):
    dataset = datasets.load_from_disk(folder)
    if not stream:
        dataset = dataset.with_format("arrow")

        def fetch(indices):
            return decode(work, dataset[indices.tolist()]["value"].to_pylist())

        return _stock.by_batch(work, lambda: fetch, workers)
    rows = dataset.to_iterable_dataset(SHARDS).shuffle(buffer_size=buffered_records(work))

    def collate(samples):
        return decode(work, [sample["value"] for sample in samples])

    options = {"collate_fn": collate, **_stock.worker_options(workers)}
    return _stock.finished(work, DataLoader(rows, work.batch_size, **options))
