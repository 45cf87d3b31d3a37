"""A batch of dicts that are keyed by data, such as counts of words."""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from dlstore.support.lazy import cached_property


class Keys(dict[Hashable, None]):
    """All that a store's dicts have, in order. Its batches share them, also from workers."""

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(list(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)


@functools.lru_cache(maxsize=8)
def _unpickled(data: bytes) -> Keys:
    return Keys.fromkeys(pickle.loads(data))  # type: ignore[return-value]


class SparseBatch(dict[Hashable, Any]):
    """The usual dict of columns, but that of an optional key is made when it is asked for.

    Whatever needs all of them, such as iteration, makes them all.
    """

    #: For each sample, a dict of the keys that not all records have. For a lone sample, its dict.
    optional: Any = None
    #: Empty once all columns are made.
    _keys = Keys()

    @classmethod
    def of(cls, keys: Keys, made: Iterable[tuple[Hashable, Any]], optional: Any) -> SparseBatch:
        batch = cls(made)
        batch._keys, batch.optional = keys, optional
        if keys:  # json takes a dict that holds nothing for an empty one
            batch[next(iter(keys))]
        return batch

    def parts(self) -> tuple[Keys, list[tuple[Hashable, Any]], Any]:
        """The arguments of `of`."""
        return self._keys, list(super().items()), self.optional

    def __missing__(self, key: Hashable) -> Any:
        if key not in self._keys:
            raise KeyError(key)
        self[key] = column = _column(self.optional, key)
        return column

    def __contains__(self, key: object) -> bool:
        return key in self._keys or super().__contains__(key)

    def __len__(self) -> int:
        return len(self._keys) + sum(key not in self._keys for key in super().__iter__())

    def get(self, key: Hashable, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __reduce__(self) -> tuple[Any, ...]:
        return SparseBatch.of, self.parts()

    def _make_all(self) -> None:
        if self._keys:
            columns = {key: self[key] for key in (*self._keys, *super().keys())}
            self._keys = Keys()
            super().clear()
            super().update(columns)


def _column(rows: Any, key: Hashable) -> Any:
    if isinstance(rows, list):
        return [row.get(key) if row else None for row in rows]
    return rows.get(key) if rows else None


def _on_all_columns(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        for each in arguments:
            if isinstance(each, SparseBatch):
                each._make_all()
        return method(*arguments)

    return call


for _name in (
    *("keys", "values", "items", "copy", "pop", "popitem", "setdefault", "clear", "__delitem__"),
    *("__iter__", "__reversed__", "__repr__", "__eq__", "__ne__", "__or__", "__ror__"),
):
    setattr(SparseBatch, _name, _on_all_columns(getattr(dict, _name)))
