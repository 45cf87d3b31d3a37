"""Compiles one entry of a loader's `ops=` for its fields."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlstore.ops import images
from dlstore.ops.callables import Callables, as_array
from dlstore.ops.chain import MAX_AXES, Chain, MisfitError, Op, describe, make_core
from dlstore.ops.structure import BatchOp, Concatenate, Views
from dlstore.store.schema import Schema
from dlstore.values.images import RELABEL

Value = NDArray[Any] | bytes
Stack = Callable[[list[Any]], Any]
#: Calls a function on each sample of a batch.
Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Output(NamedTuple):
    dtype: np.dtype[Any]
    #: Of a sample; None unless the samples are stacked.
    shape: tuple[int, ...] | None


class _Branch:
    """One list of `Views`, or the only one: C ops, any Python callables, and any batch op."""

    def __init__(self, starts: Sequence[Chain], ops: Sequence[tuple[int, object]]) -> None:
        self.chains = [replace(start, steps=[]) for start in starts]
        self.callables: Callables | None = None
        self.batch_op = ops[-1][1] if ops and isinstance(ops[-1][1], BatchOp) else None
        before = [op for _, op in (ops[:-1] if self.batch_op else ops)]
        for op in before:
            _check_op(op)
        for position, (draw, op) in enumerate(ops):
            if not isinstance(op, Op):
                self.callables = Callables(self.chains, before[position:])
                return
            for chain in self.chains:
                chain.add(op, draw)

    def finish(self, columns: Sequence[Any], stack: Stack, each_sample: Map) -> list[Any]:
        if not self.callables:
            return list(columns)
        samples = each_sample(self.callables, zip(*columns, strict=True))
        results = map(list, zip(*samples, strict=True))
        return list(
            map(self._run_batch_op, self.chains, results) if self.batch_op else map(stack, results)
        )

    def _run_batch_op(self, before: Chain, values: list[Any]) -> Any:
        """On what the callables gave, which is known only now."""
        arrays = [as_array(value) for value in values]
        first, op = arrays[0], self.batch_op
        kinds = {(array.dtype, array.ndim, array.shape[1:]) for array in arrays}
        if len(kinds) > 1 or first.ndim == 0 or first.dtype.hasobject or op is None:
            name = type(op).__name__
            raise ValueError(
                f"{name} takes arrays of one dtype in which only the first axis varies"
            )
        chain = Chain(before.name, before.names, first.dtype, (None, *first.shape[1:]))
        chain.add(op, 0)
        return make_core([chain], [chain]).run_batch(*arrays)


def _check_op(op: object) -> None:
    if isinstance(op, BatchOp):
        raise ValueError(f"{type(op).__name__} must be the last op")
    if isinstance(op, Views):
        raise ValueError("a list of ops can have only one Views")
    if isinstance(op, type) and issubclass(op, Op):
        raise TypeError(f"{op.__name__} is a class; write {op.__name__}(...)")
    if not isinstance(op, Op) and not callable(op):
        raise TypeError(f"{op!r} is neither one of dlstore.ops nor callable")


class Pipeline:
    """The ops of one key, ready to run. Outputs go field by field, then branch by branch."""

    def __init__(
        self, starts: Sequence[Chain], asked_modes: Sequence[str], ops: Sequence[object]
    ) -> None:
        self._starts, self._asked_modes = starts, asked_modes
        self._has_views = any(isinstance(op, Views) for op in ops)
        self._branches = branches = [_Branch(starts, numbered) for numbered in _number_draws(ops)]
        chains = [branch.chains[field] for field in range(len(starts)) for branch in branches]
        self.core = make_core(starts, chains)
        self.outputs = [Output(chain.dtype, chain.stacked_shape) for chain in chains]
        self.has_images = any(start.kind == "image" for start in starts)
        self.calls_python = any(branch.callables for branch in branches)
        self.concatenates = any(isinstance(branch.batch_op, Concatenate) for branch in branches)
        #: The bytes of the largest that Pillow has decoded for it.
        self.largest_image = 0
        #: Whether `finish` gives its columns back as they are.
        self.is_plain = not (self._has_views or self.calls_python)

    def run(self, values: Sequence[Value], key: int) -> list[NDArray[Any]]:
        """One sample's outputs, with Pillow for the images that C does not decode."""
        inputs = [
            value if isinstance(value, bytes) else _as_input(value, start)
            for value, start in zip(values, self._starts, strict=True)
        ]
        while isinstance(result := self.core.run(tuple(inputs), key), int):
            file = bytes(inputs[result])
            pixels = images.decode(file, self._starts[result].mode, self._asked_modes[result])
            inputs[result], self.largest_image = pixels, max(self.largest_image, pixels.nbytes)
        return result

    def finish(self, columns: list[Any], stack: Stack, each_sample: Map = map) -> list[Any]:
        """Turns a batch's outputs into one value for each field."""
        if self.is_plain:
            return columns
        count = len(self._branches)
        made = [
            each.finish(columns[i::count], stack, each_sample)
            for i, each in enumerate(self._branches)
        ]
        return [list(field) for field in zip(*made, strict=True)] if self._has_views else made[0]


def _as_input(value: Any, start: Chain) -> NDArray[Any]:
    if start.kind != "list":
        return np.asarray(value, order="C")
    inner: Any = start.shape[1:]
    return np.array(value, start.dtype).reshape(len(value), *inner)


def _number_draws(ops: Sequence[object]) -> list[list[tuple[int, object]]]:
    """Each branch's ops, numbered so that branches share only the draws that come before Views."""
    for at, op in enumerate(ops):
        if isinstance(op, Views):
            return [
                [*enumerate(ops[:at]), *enumerate([*view, *ops[at + 1 :]], number << 32)]
                for number, view in enumerate(op.views, 1)
            ]
    return [list(enumerate(ops))]


def _start_array(name: Hashable, names: Sequence[Hashable], schema: Schema) -> Chain:
    if schema.kind == "list" and schema.dtype is None:
        hint = f"; for one key of a list of dicts, name both: ops={{({name!r}, key): [...]}}"
        if type(name) is tuple:
            hint = "; with a path into a list, each of its dicts must have the key"
        raise MisfitError(
            "ops take a list of numbers, or of equal lists of numbers" + hint * (name is not None)
        )
    if schema.dtype is None or schema.shape is None:
        raise MisfitError(f"its arrays differ in {'their axes' if schema.dtype else 'dtype'}")
    if len(schema.shape) > MAX_AXES or schema.dtype.itemsize == 0:
        raise MisfitError(f"ops take numbers in at most {MAX_AXES} axes")
    if schema.mode and images.layout(schema.mode) != (schema.dtype, schema.shape[2:]):
        raise MisfitError(f"ops do not convert arrays to {schema.mode}, so leave decode= out")
    return Chain(name, names, schema.dtype, schema.shape, schema.mode, kind=schema.kind)


def compile_ops(
    fields: Sequence[tuple[Hashable, Schema]],
    ops: Sequence[object],
    sample: Callable[[], Sequence[Value]],
) -> Pipeline:
    """Checks `ops` against `fields`. `sample` reads their values in the first record."""
    if not isinstance(ops, list | tuple):
        raise TypeError(f"ops come in a list, such as [{ops!r}]")
    names = [name for name, _ in fields]
    starts = []
    for position, (name, schema) in enumerate(fields):
        try:
            if schema.kind == "image":
                mode = schema.mode.removeprefix(RELABEL) or images.choose_mode(
                    bytes(sample()[position])
                )
                dtype, bands = images.layout(mode)
                starts.append(Chain(name, names, dtype, (None, None, *bands), mode, kind="image"))
            elif schema.kind in ("array", "list"):
                starts.append(_start_array(name, names, schema))
            elif schema.kind == "bytes":
                raise MisfitError(
                    "ops take arrays and images, and its values are bytes; "
                    "if they are image files, store each as dlstore.ImageFile(data)"
                )
            else:
                raise MisfitError(
                    f"ops take arrays, images and lists of numbers, not {schema.kind}"
                )
        except MisfitError as misfit:
            what = repr(ops[0]) if ops else "an empty list of ops"
            raise ValueError(f"{what} does not fit {describe(name)}: {misfit}") from None
    return Pipeline(starts, [schema.mode for _, schema in fields], ops)
