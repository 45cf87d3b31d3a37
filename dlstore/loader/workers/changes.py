"""Whether a dataset has changed since persistent workers took their copies of it."""

from __future__ import annotations

import inspect
import itertools
from typing import Any

from dlstore.dataset import ArenaDataset
from dlstore.values.nested import PLAIN, attributes_of

_DEEPEST = 5
_MOST_ITEMS = 64  # of a longer collection, only the length and this many items are looked at


class Snapshot:
    """The objects within a few steps of some values. It keeps them, so their ids stay theirs."""

    def __init__(self, *values: Any) -> None:
        self._kept: dict[int, Any] = {}
        self.marks = [self._marks_of(value, _DEEPEST) for value in values]

    def _marks_of(self, value: Any, depth: int) -> Any:
        if type(value) in PLAIN:
            return repr(value) if type(value) is float else value
        is_new, self._kept[id(value)] = id(value) not in self._kept, value
        if not depth or not is_new or inspect.ismodule(value) or inspect.isclass(value):
            return id(value)
        if isinstance(value, list | tuple):
            size, parts = len(value), list(value[:: len(value) // _MOST_ITEMS + 1])
        elif isinstance(value, dict):
            size, parts = len(value), list(itertools.islice(value.values(), _MOST_ITEMS))
        elif isinstance(value, ArenaDataset):
            size, parts = 0, [value.transform, value.target_transform, value.transforms]
            parts += [part for name, part in vars(value).items() if not name.startswith("_")]
        else:
            size, parts = 0, list(attributes_of(value).values())
        return id(value), size, [self._marks_of(part, depth - 1) for part in parts]
