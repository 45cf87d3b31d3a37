"""Whole jobs on a real GPU: `make test-gpu`. Without one it fails."""

import gc

import lightning
import numpy as np
import pytest
import torch
from accelerate import Accelerator
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention

from dlstore import ArenaDataset, Loader, Mix, ops, padding_free
from tests.gpu.on_a_gpu import PLACES, planes
from tests.tokens.helpers import store_of


def pairs(count=256):
    return ArenaDataset.from_records((np.full(4, i, np.float32), i) for i in range(count))


def test_flash_attention_keeps_the_documents_of_packed_rows_apart():
    rows = store_of([9, 1, 30, 14, 5, 41, 2, 17]).packed("input_ids", 32, strategy="best_fit")
    (inputs,) = Loader(rows, len(rows), collate_fn=padding_free, device="cuda")
    torch.manual_seed(0)
    embedding = torch.randn(120, 2, 64, device="cuda", dtype=torch.float16)
    tokens = inputs["input_ids"][0]
    lengths = [inputs[f"{name}_{side}"] for name in ("cu_seq_lens", "max_length") for side in "qk"]
    together = varlen_attn(*[embedding[tokens]] * 3, *lengths)
    apart = [
        scaled_dot_product_attention(*[piece.transpose(0, 1)] * 3).transpose(0, 1)
        for piece in embedding[1:].split([9, 1, 30, 14, 5, 32, 9, 2, 17])
    ]
    torch.testing.assert_close(together, torch.cat(apart)[tokens - 1], atol=5e-3, rtol=0)


@pytest.mark.parametrize("options", PLACES, ids=str)
def test_a_mixture_with_new_weights_and_a_resume_gives_the_batches_of_the_cpu(options):
    def batches(**place):
        sources = {
            name: (store_of(range(1, size)).packed("input_ids", 16), 1)
            for name, size in {"a": 40, "b": 25}.items()
        }
        first, second = (
            Loader(Mix(sources), 4, shuffle=True, seed=1, infinite=True, **place, **options)
            for _ in range(2)
        )
        for step, batch in zip(range(12), first, strict=False):
            yield batch["input_ids"].tolist()
            if step == 5:
                first.set_weights({"a": 1, "b": 9})
        second.load_state_dict(first.state_dict())
        yield from (batch["input_ids"].tolist() for _, batch in zip(range(9), second, strict=False))

    assert list(batches(device="cuda")) == list(batches())


@pytest.mark.parametrize("options", PLACES, ids=str)
def test_padded_batches_arrive(options):
    ds = ArenaDataset.from_records({"x": np.arange(1 + i % 50)} for i in range(512))
    loaders = [
        Loader(ds, 8, ops={"x": [ops.PadSequence()]}, **place, **options)
        for place in ({}, {"device": "cuda"})
    ]
    for plain, moved in zip(*loaders, strict=True):
        torch.testing.assert_close(moved, plain, check_device=False)
        assert all(each.is_cuda for each in torch.utils._pytree.tree_leaves(moved))


@pytest.mark.parametrize("place", [{"device": "cuda"}, {"pin_memory": True}], ids=str)
def test_workers_forked_beside_pinned_batches_leave_them_alone(place):
    def collecting(value):
        gc.collect()
        return value

    other = iter(Loader(planes(), 16, **place))
    for _ in range(3):
        garbage = [next(other)]
        garbage.append(garbage)
        del garbage
        ds = ArenaDataset.from_records(range(4), transform=collecting)
        loader = Loader(ds, 2, num_workers=2, multiprocessing_context="fork", **place)
        assert torch.cat(list(loader)).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("options", PLACES, ids=str)
def test_a_compiled_step_with_cuda_graphs_gets_every_batch(options):
    step = torch.compile(lambda batch: (batch.float() + 1).amax((1, 2)), mode="reduce-overhead")
    found = [step(batch).clone() for batch in Loader(planes(), 64, device="cuda", **options)]
    assert torch.cat(found).tolist() == [index % 251 + 1 for index in range(2048)]


def test_accelerate_moves_the_batches():
    loader = Accelerator().prepare(Loader(pairs(), 8, shuffle=True))
    labels = torch.cat([labels for _, labels in loader])
    assert labels.is_cuda and sorted(labels.tolist()) == list(range(256))


@pytest.mark.parametrize("place", [{}, {"pin_memory": True}, {"device": "cuda"}], ids=str)
def test_lightning_trains_on_every_record(place):
    seen = []

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            seen.extend(batch[1].tolist())
            return self.layer(batch[0]).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 1e-6)

    trainer = lightning.Trainer(accelerator="cuda", devices=1, max_epochs=2, barebones=True)
    trainer.fit(Model(), Loader(pairs(), 8, shuffle=True, **place))
    assert sorted(seen) == sorted([*range(256)] * 2)
