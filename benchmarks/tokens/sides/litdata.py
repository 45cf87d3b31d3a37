"""litdata: blocks of its token format, combined. It does not know where documents end."""

import logging

import numpy as np
from litdata import CombinedStreamingDataset, StreamingDataLoader, StreamingDataset, TokensLoader
from litdata.streaming import Cache

from benchmarks.tokens.corpus import BATCH, ROW, WEIGHTS, with_bounds

SETTINGS = {
    "concat": [{"workers": n, "bounds": by} for by in ("numpy", None) for n in (0, 2)],
    "start": [{"workers": 0, "bounds": "numpy"}],
}
logging.getLogger("litdata").setLevel(logging.ERROR)


def build(corpus, source, folder):
    # Items only follow each other in a chunk, so one may hold a thousand documents.
    tokens, lengths = corpus.block(source)
    items = np.split(tokens, lengths.cumsum()[999:-1:1000]) * corpus.blocks(source)
    cache = Cache(str(folder), chunk_size=ROW * 8192, item_loader=TokensLoader())
    for index, item in enumerate(items):
        cache[index] = item
    cache.done()
    cache.merge()


def begin(job, state, workers, bounds):
    sources = [
        StreamingDataset(str(job.folder / name), item_loader=TokensLoader(ROW), shuffle=True)
        for name in WEIGHTS
    ]
    mix = CombinedStreamingDataset(sources, weights=list(WEIGHTS.values()), iterate_over_all=False)
    collate = with_both if bounds else tokens_only
    forked = {"multiprocessing_context": "fork"} if workers else {}
    loader = StreamingDataLoader(
        mix, batch_size=BATCH, num_workers=workers, collate_fn=collate, drop_last=True, **forked
    )
    if state:
        loader.load_state_dict(state)

    def batches():
        while True:
            yield from loader

    return batches(), loader.state_dict


def tokens_only(blocks):
    return {"tokens": np.array(blocks)}


def with_both(blocks):
    return with_bounds(np.array(blocks))
