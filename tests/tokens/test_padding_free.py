"""A real model's loss on packed rows is that of their documents, run apart."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM

from dlstore import ArenaDataset, Loader, padding_free
from tests.tokens.helpers import flat, pieces_of, store_of


@pytest.fixture(scope="module")
def rows():
    generator = np.random.default_rng(0)
    docs = [generator.integers(50, size=n, dtype=np.uint16) for n in (9, 1, 30, 14, 5, 41, 2, 17)]
    records = (
        {
            "input_ids": d,
            "labels": np.where(d < 9, -100, d.astype(int)),
            "attention_mask": d * 0 + 1,
        }
        for d in docs
    )
    fields = "input_ids", "labels", "attention_mask"
    return ArenaDataset.from_records(records).packed(fields, 32, strategy="best_fit")


@pytest.mark.parametrize("keep_padding", [False, True])
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_the_loss_is_that_of_the_documents_apart(rows, attention, keep_padding):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=50, num_hidden_layers=2, initializer_range=0.3, **sizes)
    model = LlamaForCausalLM._from_config(config, attn_implementation=attention)
    total = count = 0
    for ids, labels in zip(flat(pieces_of(rows)), flat(pieces_of(rows, "labels")), strict=True):
        if targets := sum(label != -100 for label in labels[1:]):
            total += targets * model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()
            count += targets
    (batch,) = Loader(rows, len(rows))
    inputs = padding_free(batch, keep_padding=keep_padding)
    assert model(**inputs).loss.item() == pytest.approx(total / count, rel=1e-5)
    mixed = model(inputs["input_ids"], labels=inputs["labels"]).loss.item()
    assert mixed != pytest.approx(total / count, rel=1e-3)


def test_the_lengths_are_those_that_flash_attention_takes():
    rows = store_of([3, 7, 1]).packed("input_ids", 6)
    (inputs,) = DataLoader(rows, 2, collate_fn=padding_free)
    assert inputs["input_ids"].tolist() == [list(range(1, 12))]
    assert inputs["labels"].tolist() == [[-100, 2, 3, -100, 5, 6, -100, 8, 9, 10, -100]]
    assert inputs["seq_idx"].tolist() == [[0, 0, 0, 1, 1, 1, 2, 2, 2, 2, 3]]
    assert inputs["cu_seq_lens_q"].tolist() == inputs["cu_seq_lens_k"].tolist() == [0, 3, 6, 10, 11]
    assert inputs["cu_seq_lens_q"].dtype == inputs["seq_idx"].dtype == torch.int32
    assert type(inputs["max_length_q"]) is int and inputs["max_length_k"] == 4
    with pytest.raises(TypeError, match=r"rows of ds\.packed"):
        padding_free({"input_ids": inputs["input_ids"]})
