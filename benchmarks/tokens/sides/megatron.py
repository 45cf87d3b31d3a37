"""Megatron Core: a blend of `GPTDataset`s, which also make labels and a loss mask."""

import itertools
import os
from types import SimpleNamespace

import numpy as np
import torch
from megatron.core.datasets import indexed_dataset
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.gpt_dataset import GPTDataset, GPTDatasetConfig
from torch.utils.data import DataLoader

from benchmarks.peers.sides._stock import worker_options
from benchmarks.tokens.corpus import BATCH, END, ROW, WEIGHTS, with_bounds

SETTINGS = {
    "concat": [{"workers": n, "bounds": by} for by in ("own", "numpy") for n in (0, 2)],
    "start": [{"workers": 0, "bounds": "numpy"}],
}
TOKENIZER = SimpleNamespace(eod=END, vocab_size=1 << 16, unique_identifiers="none")


class IndexWriter(indexed_dataset._IndexWriter):
    """The original loops over the documents in Python."""

    def _sequence_pointers(self, lengths):
        return (lengths.cumsum() - lengths) * 2


def build(corpus, source, folder):
    tokens, lengths = corpus.block(source)
    np.tile(tokens, corpus.blocks(source)).tofile(folder / "a.bin")
    lengths = np.tile(lengths, corpus.blocks(source))
    with IndexWriter(str(folder / "a.idx"), np.uint16) as writer:
        writer.write(lengths, None, np.arange(len(lengths) + 1))


def begin(job, state, workers, bounds):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    config = GPTDatasetConfig(
        random_seed=0,
        sequence_length=ROW,
        blend=([str(job.folder / name / "a") for name in WEIGHTS], list(WEIGHTS.values())),
        split="1,0,0",
        path_to_cache=str(job.cache),
        tokenizer=TOKENIZER,
        reset_position_ids=bounds == "own",
        reset_attention_mask=False,
        eod_mask_loss=False,
        create_attention_mask=False,
    )
    # A little under one epoch, or it would index two.
    size = int(0.9 * sum(path.stat().st_size for path in job.folder.glob("*/a.bin")) / 2 / ROW)
    blend = BlendedMegatronDatasetBuilder(GPTDataset, [size, 0, 0], lambda: True, config).build()[0]
    consumed = state or 0
    order = (index % size for index in itertools.count(consumed))
    collate = with_segments if bounds == "own" else with_both
    loader = DataLoader(blend, BATCH, sampler=order, collate_fn=collate, **worker_options(workers))

    def batches():
        nonlocal consumed
        for batch in loader:
            consumed += BATCH
            yield batch

    return batches(), lambda: consumed


def with_segments(samples):
    tokens, positions = (
        np.stack([s[key].numpy() for s in samples]) for key in ("tokens", "position_ids")
    )
    return {
        "tokens": tokens,
        "positions": positions,
        "segments": (positions == 0).cumsum(1, np.int32),
    }


def with_both(samples):
    return with_bounds(np.stack([sample["tokens"].numpy() for sample in samples]))
