"""Batches of every shape that `device=` must handle, for the tests with and without a GPU."""

import collections
import dataclasses
import types

import torch
from torch.nn.utils.rnn import pack_sequence


@dataclasses.dataclass(frozen=True, slots=True)
class Targets:
    boxes: torch.Tensor
    names: list


class Nested:
    """Its `to` takes nothing but a device, and it has no `record_stream`."""

    def __init__(self, tensors):
        self.tensors = tensors

    def to(self, device):
        return Nested([tensor.to(device) for tensor in self.tensors])


class InPlace:
    __slots__ = ("mask",)

    def __init__(self, mask):
        self.mask = mask

    def to(self, *arguments, **options):
        self.mask = self.mask.to(*arguments, **options)


def odd_batch(samples):
    def one():
        return torch.tensor(samples)

    return collections.UserDict(
        plain=(one(), "text"),
        targets=[Targets(one(), ["a"])],
        nested=Nested([one(), one()]),
        in_place=InPlace(one()),
        packed=pack_sequence([one(), one()[:1]]),
        space=types.SimpleNamespace(x=one()),
    )


def moved_tensors(batch):
    """All but the packed sequence's batch sizes, which must stay on the CPU."""
    assert type(batch) is collections.UserDict and batch["packed"].batch_sizes.is_cpu
    return [
        batch["plain"][0],
        batch["targets"][0].boxes,
        *batch["nested"].tensors,
        batch["in_place"].mask,
        batch["packed"].data,
        batch["space"].x,
    ]
