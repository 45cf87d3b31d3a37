"""Walking the containers of samples and batches that Python code has made."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

from dlstore.values.sparse import SparseBatch

Change = Callable[[Any], Any]

#: Types that hold nothing.
PLAIN = frozenset({int, float, bool, str, bytes, type(None)})


def map_items(value: Any, change: Change) -> Any:
    """A container like `value` with each item changed; anything else as it is."""
    kind = type(value)
    if kind is dict:
        return {key: change(item) for key, item in value.items()}
    if kind is list or kind is tuple:
        return kind([change(item) for item in value])
    if kind is SparseBatch:
        keys, made, optional = value.parts()
        return SparseBatch.of(keys, [(key, change(item)) for key, item in made], change(optional))
    if (items := items_of(value)) is None:
        return value
    changed = {key: change(item) for key, item in items.items()}
    if all(changed[key] is item for key, item in items.items()):
        return value
    if isinstance(value, tuple):
        return kind(*changed.values()) if hasattr(value, "_fields") else kind(changed.values())
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return kind(changed)
    # A copy keeps what a subclass has besides its items.
    clone = copy.copy(value)
    for key, item in changed.items():
        if isinstance(value, MutableMapping | list | deque):
            clone[key] = item
        else:
            object.__setattr__(clone, key, item)  # a dataclass may be frozen
    return clone


def items_of(value: Any) -> Mapping[Any, Any] | None:
    """By key, position or attribute; None unless it is a container."""
    if type(value) is SparseBatch:  # what it holds, without making the other columns
        return {"made": dict(value.parts()[1]), "optional": value.optional}
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, SimpleNamespace) or hasattr(type(value), "__dataclass_fields__"):
        return attributes_of(value)
    return None


def attributes_of(value: Any) -> dict[str, Any]:
    """An instance's own, whether in its `__dict__` or in slots."""
    state = object.__getstate__(value) if hasattr(type(value), "__slots__") else None
    return getattr(value, "__dict__", {}) | (state[1] if isinstance(state, tuple) else {})


def map_deeply(value: Any, kinds: type | tuple[type, ...], change: Change) -> Any:
    """Changes each value of these kinds, in containers of any kind."""
    if isinstance(value, kinds):
        return change(value)
    if type(value) in PLAIN:
        return value
    return map_items(value, lambda item: map_deeply(item, kinds, change))
