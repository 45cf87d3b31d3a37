"""Grain: documents are shuffled, mixed and then packed. They come from `np.memmap`."""

import grain
import numpy as np
from absl import flags

from benchmarks.tokens.corpus import BATCH, ROW, WEIGHTS

SETTINGS = {
    "concat": [{"workers": 0}, {"workers": 2}],
    "best_fit": [{"workers": n, "bins": bins} for n, bins in ((0, 32), (0, 256), (2, 256))],
    "plan": [{"workers": 0, "bins": 1024}],
    "start": [{"workers": 0}],
}
flags.FLAGS.mark_as_parsed()


def build(corpus, source, folder):
    tokens, lengths = corpus.block(source)
    with open(folder / "tokens", "wb") as values, open(folder / "offsets", "wb") as offsets:
        np.zeros(1, np.uint32).tofile(offsets)
        for number in range(corpus.blocks(source)):
            tokens.tofile(values)
            (lengths.cumsum() + number * len(tokens)).astype(np.uint32).tofile(offsets)


class Documents:
    def __init__(self, folder):
        self.folder = folder
        self.tokens = np.asarray(np.memmap(folder / "tokens", np.uint16, "r"))
        self.offsets = np.asarray(np.memmap(folder / "offsets", np.uint32, "r"))

    def __reduce__(self):
        return Documents, (self.folder,)

    def __len__(self):
        return len(self.offsets) - 1

    def __getitem__(self, index):
        return {"x": self.tokens[self.offsets[index] : self.offsets[index + 1]]}


def begin(job, state, workers, bins=None):
    sources = [grain.MapDataset.source(Documents(job.folder / name)) for name in WEIGHTS]
    shuffled = [source.shuffle(seed=0).repeat() for source in sources]
    mixed = grain.MapDataset.mix(shuffled, list(WEIGHTS.values()))
    # Its threads only slow a source that is in memory.
    documents = mixed.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    if job.strategy == "concat":
        rows = grain.experimental.ConcatThenSplitIterDataset(documents, length_struct={"x": ROW})
    else:
        rows = grain.experimental.BestFitPackIterDataset(
            documents, length_struct={"x": ROW}, num_packing_bins=bins
        )
    batched = rows.batch(BATCH)
    if workers:
        batched = batched.mp_prefetch(grain.MultiprocessingOptions(workers, 8))
    iterator = iter(batched)
    if state:
        iterator.set_state(state)
    batches = (
        {"tokens": b["x"], "positions": b["x_positions"], "segments": b["x_segment_ids"]}
        for b in iterator
    )
    return batches, iterator.get_state
