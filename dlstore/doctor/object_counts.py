"""Estimates, from a sample, how many Python objects a value holds and what reading them dirties."""

import mmap
import random
import sys
from collections import deque
from contextlib import suppress
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from dlstore.support.modules import imported

_SAMPLE, _NESTED_SAMPLE = 512, 32
_MOST_REMEMBERED = 2_000_000
_ATOMS = (str, bytes, int, float)
_COLLECTIONS: tuple[Any, ...] = (list, tuple, set, frozenset, deque)
_DEEPEST = 32
_COLLECTOR_HEADER = 16
_ALIGNMENT = 16


class Count(NamedTuple):
    objects: float = 0
    bytes: float = 0


class ObjectCounter:
    """Counts each object once, however many values hold it."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self.types: set[type] = set()

    def skip(self, value: object) -> None:
        self._seen.add(id(value))

    def count(self, value: object, depth: int = 0) -> Count:
        if id(value) in self._seen or depth > _DEEPEST:
            return Count()
        self._seen.add(id(value))
        self.types.add(type(value))
        if type(value) in _ATOMS:
            return Count(1, _dirtied(value))
        groups = contents(value)
        if groups is None:
            groups = [list(attributes(value).values())]
        counts = [self._count_all(group, depth) for group in groups]
        return _sum([Count(1, _dirtied(value)), *counts])

    def _count_all(self, items: list[Any], depth: int) -> Count:
        size = _NESTED_SAMPLE if depth else _SAMPLE
        if len(items) <= size:
            return _sum([self.count(item, depth + 1) for item in items])
        # Objects that the items share are counted in the first half, so scale up only the second.
        counts = [self.count(item, depth + 1) for item in sample(items, size)]
        if depth == 0 and len(self._seen) + len(items) < _MOST_REMEMBERED:
            self._seen.update(map(id, items))  # an index elsewhere may hold the same records
        half = size // 2
        scale = (len(items) - half) / half
        objects, dirtied = _sum(counts[half:])
        return _sum([*counts[:half], Count(objects * scale, dirtied * scale)])


def sample(items: list[Any], size: int = _SAMPLE) -> list[Any]:
    """The same positions for the same length, so that two lists of the same objects overlap."""
    return random.Random(0).sample(items, min(size, len(items)))


def contents(value: Any) -> list[list[Any]] | None:
    """The Python objects in a collection, by column, or None if it is no collection."""
    if isinstance(value, dict):
        return [list(dict.keys(value)), list(dict.values(value))]
    for kind in _COLLECTIONS:
        if isinstance(value, kind):
            return [list(kind.__iter__(value))]  # a subclass's own iterator might load data
    if isinstance(value, np.ndarray):
        return [value.ravel().tolist()] if value.dtype == object else []
    if is_a(type(value), "pandas", "DataFrame"):
        return [group for _, column in value.items() for group in contents(column) or []]
    if is_a(type(value), "pandas", "Series"):
        boxed = value.dtype == object or getattr(value.dtype, "storage", None) == "python"
        return [value.tolist()] if boxed else []
    return None


def is_a(kind: type, module: str, name: str) -> bool:
    """Without importing the module: if nobody has, nothing is of its type."""
    return issubclass(kind, getattr(imported(module), name, ()))


def attributes(value: object) -> dict[str, Any]:
    """An instance's own attributes. No property is evaluated."""
    if isinstance(value, type | ModuleType | FunctionType):
        return {}
    found = {}
    with suppress(AttributeError, TypeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for owner in type(value).__mro__:
        if "__slots__" in vars(owner):
            for name, slot in vars(owner).items():
                if isinstance(slot, MemberDescriptorType):
                    with suppress(AttributeError):
                        found[name] = slot.__get__(value)
    return found


def _dirtied(value: object) -> int:
    """A reference count is in the object's header: tables and buffers kept apart stay shared."""
    if type(value) in (*_ATOMS, tuple):
        size = sys.getsizeof(value)
    else:
        size = type(value).__basicsize__ + _COLLECTOR_HEADER
    return min(-(-size // _ALIGNMENT) * _ALIGNMENT, mmap.PAGESIZE)


def _sum(counts: list[Count]) -> Count:
    return Count._make(map(sum, zip(Count(), *counts, strict=True)))
