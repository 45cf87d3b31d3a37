"""Zephon: documents are mixed and then packed. Segments follow from its positions."""

import logging

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from zephon import Pipeline
from zephon.io import Dataset, InMemoryShard
from zephon.work import StaticMixtureWorkSource

from benchmarks.tokens.corpus import BATCH, PADDING, ROW, WEIGHTS

# Memory is its fastest source, but would not hold the largest corpus.
SETTINGS = {
    "concat": [{"runner": runner, "source": "memory"} for runner in ("inline", "threads")],
    "best_fit": [{"runner": "inline", "source": "memory", "bins": bins} for bins in (8, 64)],
    "plan": [{"runner": "inline", "source": "memory", "bins": 256}],
    "start": [{"runner": "inline", "source": "parquet"}],
}
logging.getLogger("zephon").setLevel(logging.ERROR)


def build(corpus, source, folder):
    tokens, lengths = corpus.block(source)
    offsets = np.append(0, lengths.cumsum()).astype(np.int32)
    table = pa.table({"input_ids": pa.ListArray.from_arrays(offsets, tokens)})
    for number in range(corpus.blocks(source)):
        pyarrow.parquet.write_table(table, folder / f"{number:03}.parquet")


def opened(folder, source):
    if source == "parquet":
        return Dataset.from_path(folder.name, str(folder))
    column = pyarrow.parquet.read_table(folder)["input_ids"].to_numpy()
    return Dataset.from_dict(folder.name, {0: InMemoryShard([{"input_ids": d} for d in column])})


def begin(job, state, runner, source, bins=None):
    sources = [opened(job.folder / name, source) for name in WEIGHTS]
    work = StaticMixtureWorkSource(
        sources, WEIGHTS, shuffle_within_shard=True, exhausted_policy="repeat"
    )
    packing = {"algorithm": "wrap"}
    if job.strategy == "best_fit":
        packing = {"algorithm": "best_fit", "num_bins": bins, "pad_token_id": PADDING}
    pipeline = Pipeline(work).pack_flat(ROW, **packing).batch(BATCH)
    decoded = {"parquet": {"rg_cache": {"root": str(job.cache)}}} if source == "parquet" else {}
    pipeline = pipeline.options(runner=runner, io_options=decoded)
    if state:
        pipeline.restore(state)
    return map(stacked, pipeline), pipeline.checkpoint


def stacked(batch):
    rows = [record.payload for record in batch.records]
    tokens, positions = (np.array([row[key] for row in rows]) for key in ("input_ids", "positions"))
    return {
        "tokens": tokens,
        "positions": positions,
        "segments": (positions == 0).cumsum(1, np.int32),
    }
