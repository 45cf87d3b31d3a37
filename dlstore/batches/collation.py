"""`collate`, and the stand-ins with which the stock DataLoader uses the C gather."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dlstore.batches.builder import BatchBuilder
from dlstore.batches.stacking import stack_samples
from dlstore.values.indices import Indices


class Unread(NamedTuple):
    """Stands for samples that would only be collated, so that they are never made."""

    builder: BatchBuilder
    indices: Indices


class Untransformed(list[Any]):
    """Samples as they are stored, which `collate` joins as `ds.batch` would."""

    __slots__ = ("builder",)
    builder: Callable[[], BatchBuilder]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def collate(samples: Sequence[Any]) -> Any:
    """A `collate_fn` for the stock DataLoader.

    Untransformed records become tensors in one C gather, structured as by `ds.batch`. What a
    transform or a subclass returns is collated as `default_collate` does.
    """
    if type(samples) is Unread:
        return samples.builder.read(samples.indices)
    if type(samples) is Untransformed:
        return samples.builder().from_samples(samples)
    return stack_samples(samples, as_tensors=True)
