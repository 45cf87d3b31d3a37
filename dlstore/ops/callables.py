"""Python callables, and the ops that follow them, run one sample at a time."""

from __future__ import annotations

import functools
import itertools
import random
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import numpy as np

from dlstore import _core
from dlstore.ops import guards, images, tv_tensors
from dlstore.ops.base import Op, Source, describe, nested_draw
from dlstore.ops.chain import Chain
from dlstore.ops.choices import Choice, leaves
from dlstore.ops.core import make_core
from dlstore.ops.foreign import MIXERS, family_of, name_of
from dlstore.ops.samples import Value, as_array, as_value, varying
from dlstore.values.images import is_pil
from dlstore.values.torchvision import GEOMETRIC

#: Takes some fields of a sample, and its random key. It counts each callable's nanoseconds.
Call = Callable[[Sequence[Value], int, Counter[str]], Sequence[Value]]


def runs_in_c(item: object) -> bool:
    return all(isinstance(each, Op) for each in leaves(item))


def check_callable(item: Any) -> None:
    """Refuses those of torchvision and timm that could only fail."""
    name = name_of(item)
    if isinstance(item, type) and name:
        raise TypeError(f"{item.__name__} is a class; write {item.__name__}(...)")
    if family_of(item) in MIXERS:
        raise TypeError(
            f"{type(item).__name__} mixes a batch, and a callable gets one sample; "
            "pass ops.compile(...) of it, or call a subclass in your loop"
        )
    if name == "Compose" and any(isinstance(each, Op) for each in item.transforms):
        raise TypeError("a Compose cannot call dlstore's ops; pass ops.compile(...) of it")


def is_geometric(item: Any) -> bool:
    """As far as a name can tell, for what runs in Python. In C, `Chain.moves` tells."""
    if name_of(item) in ("Compose", "RandomApply", "RandomChoice", "RandomOrder"):
        return any(map(is_geometric, item.transforms))
    names = (
        type(each).__name__ if isinstance(each, Op) else family_of(each) for each in leaves(item)
    )
    return any(map(GEOMETRIC.search, names))


def label_of(function: Callable[..., Any], names: Sequence[Hashable]) -> str:
    """What `stats()` calls it."""
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__qualname__", type(function).__qualname__)
    fields = describe(names[0] if len(names) == 1 else tuple(names))
    return f"{name.rpartition('<locals>.')[2]} on {fields}"


class _Function:
    def __init__(self, function: Callable[..., Any], names: Sequence[Hashable]) -> None:
        self._takes_types = isinstance(function, tv_tensors.Typed)
        if isinstance(function, tv_tensors.Typed):
            function = function.function
        self._function, self._label = function, label_of(function, names)
        self._is_v2 = tv_tensors.is_v2(function)

    def __call__(self, values: Sequence[Value], key: int, costs: Counter[str]) -> Sequence[Value]:
        started = time.perf_counter_ns()
        if (self._is_v2 or self._takes_types) and tv_tensors.needs_types(values):
            results = tv_tensors.call_typed(self._function, values)
        else:
            results = self._call(values)
        costs[self._label] += time.perf_counter_ns() - started
        return results

    def _call(self, values: Sequence[Value]) -> Sequence[Value]:
        result = self._function(*[value.item for value in values])
        if len(values) == 1:
            if self._is_v2:
                tv_tensors.warn_if_passed_over(self._function, values[0].item, result)
            result = [result]
        elif not isinstance(result, tuple | list) or len(result) != len(values):
            raise TypeError(f"{self._function!r} must return a tuple of its {len(values)} fields")
        return [Value(item, v.planar, v.kind) for item, v in zip(result, values, strict=True)]


class _LateOps:
    """C ops on what a callable returned, compiled once for each kind of value that comes."""

    def __init__(
        self, ops: Sequence[tuple[int, Op]], names: Sequence[Hashable], are_arrays: Sequence[bool]
    ) -> None:
        self._ops, self._names, self._are_arrays = ops, names, are_arrays
        self._compiled: dict[Hashable, tuple[_core.Pipeline, list[Chain]]] = {}

    def _compile(
        self, fields: dict[int, Any], values: Sequence[Value]
    ) -> tuple[_core.Pipeline, list[Chain]]:
        sources = [Source(self._names[at], *field) for at, field in fields.items()]
        for at, source in zip(fields, sources, strict=True):
            source.example = shape = as_array(values[at].item).shape
            if (
                source.kind != values[at].kind
                and source.kind.layout
                and guards.seems_channels_last(shape)
            ):
                raise ValueError(
                    f"{self._ops[0][1]!r} takes C x H x W from a callable that gives a tensor or "
                    f"follows ToTensor, and {describe(source.name)} is {shape}"
                )
        chains = list(map(Chain, sources))
        for (draw, op), chain in itertools.product(self._ops, chains):
            chain.add(op, draw, [source.name for source in sources], chains)
        return make_core([[chain] for chain in chains]), chains

    def __call__(self, values: Sequence[Value], key: int, costs: Counter[str]) -> Sequence[Value]:
        arrays, fields = [], {}
        for at, value in enumerate(values):
            is_plain = isinstance(value.item, int | float | str | np.generic)
            if is_plain and not self._are_arrays[at] and len(values) > 1:
                continue  # a label or a caption beside its image
            array = as_array(value.item)
            if array.dtype.kind in "OSU":
                raise TypeError(
                    f"{self._ops[0][1]!r} cannot follow a callable that gives {type(value.item)}"
                )
            kind, mode = value.kind_of(array), value.item.mode if is_pil(value.item) else ""
            arrays.append(array)
            fields[at] = array.dtype, varying(array.shape, kind), kind, mode
        if (signature := tuple(fields.items())) not in self._compiled:
            self._compiled[signature] = self._compile(fields, values)
        pipeline, chains = self._compiled[signature]
        results, outputs = list(values), cast(list[Any], pipeline.run(tuple(arrays), key))
        for at, array, chain in zip(fields, outputs, chains, strict=True):
            results[at] = result = as_value(array, chain.mode, chain.planar, chain.output_kind)
            if chain.mode == "P":
                results[at] = result._replace(
                    item=images.with_info_of(result.item, values[at].item)
                )
        return results


class _LateChoice:
    """A choice that has a callable among its options."""

    def __init__(self, choice: Choice, draw: int, options: Sequence[Call]) -> None:
        self._choice, self._draw, self._calls = choice, draw, options

    def __call__(self, values: Sequence[Value], key: int, costs: Counter[str]) -> Sequence[Value]:
        number = self._choice._pick(random.Random(self._draw << 64 | key).random())
        return values if number is None else self._calls[number](values, key, costs)


class Calls:
    """Ops and callables, with the numbers of their draws, for some fields.

    `are_arrays` is false for a field that was stored as a number, text or the like.
    """

    def __init__(
        self,
        items: Sequence[tuple[int, Any]],
        names: Sequence[Hashable],
        are_arrays: Sequence[bool],
    ) -> None:
        self._calls: list[Call] = []
        for in_c, group in itertools.groupby(items, lambda numbered: runs_in_c(numbered[1])):
            if in_c:
                self._calls.append(_LateOps(list(group), names, are_arrays))
                continue
            for draw, item in group:
                if not isinstance(item, Choice):
                    self._calls.append(_Function(item, names))
                    continue
                options = [
                    [(nested_draw(nested_draw(draw, n), i), each) for i, each in enumerate(option)]
                    for n, (_, option) in enumerate(item._options())
                ]
                calls = [Calls(option, names, are_arrays) for option in options]
                self._calls.append(_LateChoice(item, draw, calls))

    def __call__(self, values: Sequence[Value], key: int, costs: Counter[str]) -> Sequence[Value]:
        for call in self._calls:
            values = call(values, key, costs)
        return values
