"""Properties that are computed on demand."""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

__all__ = ["Overridable", "cached_property"]

Value = TypeVar("Value")

if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property
else:
    # Before 3.12 all instances share a lock, and a child forked while it is held waits forever.
    class cached_property(functools.cached_property):
        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))


class Overridable(Generic[Value]):
    """A property that an instance may assign over, as subclasses of torchvision's datasets do."""

    def __init__(self, get: Callable[[Any], Value]) -> None:
        self._get = get
        self.__doc__ = get.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        return self if instance is None else self._get(instance)  # type: ignore[return-value]
