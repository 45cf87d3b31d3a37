"""What follows the first Python callable in a list of ops, run one sample at a time."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.ops import images
from dlstore.ops.chain import Chain, Op, make_core
from dlstore.ops.values import ToTensor
from dlstore.values.tensors import has_torch, to_array, to_tensor

Call = Callable[[Sequence[Any]], Sequence[Any]]

_has_torch = functools.cache(has_torch)  # it is asked for every sample


def _is_pil(value: object) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def _is_tensor(value: object) -> bool:
    module = sys.modules.get("torch")
    return module is not None and isinstance(value, module.Tensor)


def as_array(value: Any) -> NDArray[Any]:
    if _is_tensor(value):
        value = to_array(value)
    elif _is_pil(value):
        value = np.array(value).view(np.uint8) != 0 if value.mode == "1" else np.array(value)
    return np.asarray(value, order="C")


def _present(array: NDArray[Any], chain: Chain) -> Any:
    """A sample as torchvision would pass it on: an image as PIL, and a tensor after ToTensor."""
    if chain.mode:
        return images.to_pil(array, chain.mode)
    return to_tensor(array) if chain.planar and _has_torch() else array


def _call(function: Callable[..., Any], values: Sequence[Any]) -> Sequence[Any]:
    result = function(*values)
    if len(values) == 1:
        return [result]
    if not isinstance(result, tuple | list) or len(result) != len(values):
        raise TypeError(f"{function!r} must return a tuple of its {len(values)} fields")
    return result


class _LateOps:
    """C ops on what a callable returned, compiled once for each kind of value that comes."""

    def __init__(
        self, names: Sequence[Hashable], ops: Sequence[Op], planar: Sequence[bool]
    ) -> None:
        """`planar` tells, for each field, whether a ToTensor has come before."""
        self._names, self._ops, self._planar = names, ops, planar
        self._compiled: dict[Hashable, tuple[_core.Pipeline, list[Chain]]] = {}

    def _compile(self, kinds: Sequence[tuple[Any, ...]]) -> tuple[_core.Pipeline, list[Chain]]:
        starts = [
            Chain(name, self._names, *kind) for name, kind in zip(self._names, kinds, strict=True)
        ]
        chains = [replace(start, steps=[]) for start in starts]
        for chain, op in itertools.product(chains, self._ops):
            chain.add(op, 0)
        return make_core(starts, chains), chains

    def __call__(self, values: Sequence[Any]) -> Sequence[Any]:
        arrays, kinds = [], []
        for value, was_planar in zip(values, self._planar, strict=True):
            array = as_array(value)
            planar = array.ndim == 3 and not _is_pil(value) and (was_planar or _is_tensor(value))
            if planar:
                array = np.ascontiguousarray(array.transpose(1, 2, 0))
            shape = (None, None, array.shape[2]) if array.ndim == 3 else (None,) * array.ndim
            if array.dtype.hasobject:
                raise TypeError(
                    f"{self._ops[0]!r} cannot follow a callable that gives {type(value)}"
                )
            arrays.append(array)
            kinds.append((array.dtype, shape, value.mode if _is_pil(value) else "", planar))
        key = tuple(kinds)
        if key not in self._compiled:
            self._compiled[key] = self._compile(kinds)
        pipeline, chains = self._compiled[key]
        return list(map(_present, cast(list[Any], pipeline.run(tuple(arrays), 0)), chains))


class Callables:
    """Runs `ops`, the first of them a callable, on the outputs of one branch's `chains`."""

    def __init__(self, chains: Sequence[Chain], ops: Sequence[Any]) -> None:
        self._chains = chains
        self._calls: list[Call] = []
        planar = [chain.planar for chain in chains]
        for in_c, group in itertools.groupby(ops, lambda op: isinstance(op, Op)):
            run = list(group)
            if not in_c:
                self._calls += [functools.partial(_call, function) for function in run]
                continue
            for op in run:
                if op._is_random:
                    raise ValueError(f"{op!r} must come before the Python callable {ops[0]!r}")
            self._calls.append(_LateOps(chains[0].names, run, planar))
            if any(isinstance(op, ToTensor) for op in run):
                planar = [True] * len(chains)

    def __call__(self, arrays: Sequence[NDArray[Any]]) -> list[Any]:
        values: Sequence[Any] = list(map(_present, arrays, self._chains))
        for call in self._calls:
            values = call(values)
        return [as_array(value) if _is_pil(value) else value for value in values]
