"""Our own side: packed views in a `Mix`, under `Loader`."""

import os

import torch  # noqa: F401  (or the first batch would import it)

from benchmarks.tokens.corpus import BATCH, ROW, WEIGHTS
from dlstore import ArenaDataset, Loader, Mix, Writer

SETTINGS = {row: [{}] for row in ("concat", "best_fit", "start")}


def build(corpus, source, folder):
    documents = corpus.split(source)
    with Writer(folder / "a.dls") as writer:
        for _ in range(corpus.blocks(source)):
            writer.extend(documents)


def packed(job, path):
    os.environ["DLSTORE_CACHE"] = str(job.cache)
    return ArenaDataset(path).packed(ROW, strategy=job.strategy)


def begin(job, state):
    sources = {name: (packed(job, job.folder / name / "a.dls"), w) for name, w in WEIGHTS.items()}
    loader = Loader(Mix(sources), BATCH, shuffle=True, seed=0, infinite=True)
    if state:
        loader.load_state_dict(state)
    batches = (
        {"tokens": b["input_ids"], "positions": b["position_ids"], "segments": b["seq_idx"]}
        for b in loader
    )
    return batches, loader.state_dict


def plan(job):
    return packed(job, job.folder).metadata["packing"]


def windows(job):
    os.environ["DLSTORE_CACHE"] = str(job.cache)
    everything = ArenaDataset([job.folder / name / "a.dls" for name in WEIGHTS])
    return iter(Loader(everything.windows(ROW), BATCH, shuffle=True))
