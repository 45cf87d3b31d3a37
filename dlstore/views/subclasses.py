"""What a user's subclass of ArenaDataset has taken over."""

from __future__ import annotations

from dlstore._core import Indexable


def overrides_getitem(dataset: Indexable) -> bool:
    return type(dataset).__getitem__ is not Indexable.__getitem__


def numbers_itself(dataset: Indexable) -> bool:
    """Whether its samples, and so its `targets`, may not be one for each record."""
    return overrides_getitem(dataset) or type(dataset).__len__ is not Indexable.__len__
