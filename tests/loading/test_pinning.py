"""The path that `pin_memory=True` takes, with ordinary memory standing in for pinned memory."""

import contextlib

import torch

from dlstore import Loader, ops


def test_batches_are_the_very_tensors_that_torch_allocated(ds, monkeypatch):
    recipe = {"image": [ops.ToTensor(), ops.ToDtype(torch.bfloat16)]}
    expected = list(Loader(ds, 300, ops=recipe))
    allocated, empty = [], torch.empty

    def allocate(*arguments, pin_memory=False, **options):
        tensor = empty(*arguments, **options)
        allocated.extend([tensor] * pin_memory)
        return tensor

    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: tensor)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    found = list(Loader(ds, 300, ops=recipe, pin_memory=True))

    assert {id(tensor) for batch in found for tensor in batch} == set(map(id, allocated))
    torch.testing.assert_close(found, expected)
