"""Compiles one entry of a loader's `ops=` for its fields."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlstore.images import RELABEL
from dlstore.ops import images
from dlstore.ops.callables import Tail, as_array
from dlstore.ops.chain import MAX_AXES, Chain, MisfitError, Op, describe, make_pipeline
from dlstore.ops.structure import PadSequence, Views
from dlstore.store.schema import Schema

Value = NDArray[Any] | bytes
Column = NDArray[Any] | list[NDArray[Any]]
Collate = Callable[[list[Any]], Any]
Blame = Callable[[Exception, int], None]


class Output(NamedTuple):
    dtype: np.dtype[Any]
    #: None where it varies from sample to sample.
    shape: tuple[int, ...] | None


class _View:
    """One view of all the fields: C ops, then perhaps Python callables, then perhaps padding."""

    def __init__(self, starts: Sequence[Chain], ops: Sequence[tuple[int, object]]) -> None:
        self.chains = [replace(start, steps=[]) for start in starts]
        self.tail: Tail | None = None
        self.padding: PadSequence | None = None
        if ops and isinstance(ops[-1][1], PadSequence):
            self.padding, ops = ops[-1][1], ops[:-1]
        for _, op in ops:
            _check_op(op)
        for position, (draw, op) in enumerate(ops):
            if not isinstance(op, Op):
                self.tail = Tail(self.chains, [later for _, later in ops[position:]])
                return
            for chain in self.chains:
                chain.add(op, draw)
        if self.padding:
            for chain in self.chains:
                chain.add(self.padding, 0)

    def finish(self, columns: Sequence[Any], collate: Collate, blame: Blame | None) -> list[Any]:
        if self.tail:
            samples = []
            for row, arrays in enumerate(zip(*columns, strict=True)):
                try:
                    samples.append(self.tail(arrays))
                except Exception as error:
                    if blame:
                        blame(error, row)
                    raise
            join = _alike_arrays if self.padding else collate
            columns = [join(list(results)) for results in zip(*samples, strict=True)]
        if not self.padding:
            return list(columns)
        try:
            return [
                self.padding._pad(column, self.padding._fill(chain, column[0].dtype))
                for chain, column in zip(self.chains, columns, strict=True)
            ]
        except MisfitError as misfit:
            raise ValueError(f"{self.padding!r} does not fit its input: {misfit}") from None


def _alike_arrays(values: list[Any]) -> list[NDArray[Any]]:
    arrays = [as_array(value) for value in values]
    kinds = {(array.dtype, array.ndim, array.shape[1:]) for array in arrays}
    if len(kinds) > 1 or arrays[0].ndim == 0 or arrays[0].dtype.hasobject:
        raise ValueError(
            "PadSequence takes arrays of one dtype in which only the first axis varies"
        )
    return arrays


def _check_op(op: object) -> None:
    if isinstance(op, PadSequence):
        raise ValueError("PadSequence must be the last op")
    if isinstance(op, Views):
        raise ValueError("a list of ops can have only one Views")
    if isinstance(op, type) and issubclass(op, Op):
        raise TypeError(f"{op.__name__} is a class; write {op.__name__}(...)")
    if not isinstance(op, Op) and not callable(op):
        raise TypeError(f"{op!r} is neither one of dlstore.ops nor callable")


class FieldOps:
    """The ops of one key, ready to run. Outputs go field by field, then view by view."""

    def __init__(
        self, starts: Sequence[Chain], asked_modes: Sequence[str], ops: Sequence[object]
    ) -> None:
        self._starts, self._asked_modes = starts, asked_modes
        self._has_views = any(isinstance(op, Views) for op in ops)
        self._views = [_View(starts, numbered) for numbered in _number_draws(ops)]
        chains = list(zip(*(view.chains for view in self._views), strict=True))
        jpeg_channels = [images.JPEG_CHANNELS.get(start.mode, 0) for start in starts]
        self.pipeline = make_pipeline(starts, jpeg_channels, chains)
        self.outputs = [Output(view.dtype, view.fixed_shape) for views in chains for view in views]
        self.calls_python = any(view.tail for view in self._views)
        #: Whether `finish` gives its columns back as they are.
        self.is_plain = not (self._has_views or self.calls_python or self._views[0].padding)

    def redo(self, values: Sequence[Value], key: int) -> list[NDArray[Any]]:
        """Runs one sample, with Pillow for the images that C does not decode."""
        inputs = [v if isinstance(v, bytes) else np.asarray(v, order="C") for v in values]
        # A photograph stays with libjpeg when only its mask needs Pillow.
        for spare_jpegs in (True, False):
            for i, (value, start) in enumerate(zip(inputs, self._starts, strict=True)):
                if not isinstance(value, bytes):
                    continue
                is_jpeg = start.mode in images.JPEG_CHANNELS and value.startswith(b"\xff\xd8")
                if not (spare_jpegs and is_jpeg):
                    inputs[i] = images.decode(value, start.mode, self._asked_modes[i])
            outputs = self.pipeline.run(tuple(inputs), key)
            if outputs is not None:
                return outputs
        raise AssertionError("arrays never need Pillow")

    def finish(
        self, columns: list[Column], collate: Collate, blame: Blame | None = None
    ) -> list[Any]:
        """Turns a batch's outputs into one value for each field.

        `blame` is told which row of the batch a callable's exception came from.
        """
        if self.is_plain:
            return columns
        count = len(self._views)
        views = [
            view.finish(columns[i::count], collate, blame) for i, view in enumerate(self._views)
        ]
        return [list(field) for field in zip(*views, strict=True)] if self._has_views else views[0]


def _number_draws(ops: Sequence[object]) -> list[list[tuple[int, object]]]:
    """Each view's ops, numbered so that views share only the draws that come before Views."""
    for at, op in enumerate(ops):
        if isinstance(op, Views):
            return [
                [*enumerate(ops[:at]), *enumerate([*view, *ops[at + 1 :]], number << 32)]
                for number, view in enumerate(op.views, 1)
            ]
    return [list(enumerate(ops))]


def _start_array(name: Hashable, names: Sequence[Hashable], schema: Schema) -> Chain:
    if schema.dtype is None or schema.shape is None:
        raise MisfitError(f"its arrays differ in {'their axes' if schema.dtype else 'dtype'}")
    if len(schema.shape) > MAX_AXES or schema.dtype.itemsize == 0:
        raise MisfitError(f"ops take numbers in at most {MAX_AXES} axes")
    if schema.mode and images.layout(schema.mode) != (schema.dtype, schema.shape[2:]):
        raise MisfitError(f"ops do not convert arrays to {schema.mode}, so leave decode= out")
    return Chain(name, names, schema.dtype, schema.shape, schema.mode)


def compile_ops(
    fields: Sequence[tuple[Hashable, Schema]],
    ops: Sequence[object],
    sample: Callable[[], Sequence[Value]],
) -> FieldOps:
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
                starts.append(Chain(name, names, dtype, (None, None, *bands), mode))
            elif schema.kind == "array":
                starts.append(_start_array(name, names, schema))
            elif schema.kind == "bytes":
                raise MisfitError(
                    "ops take arrays and images, and its values are bytes; "
                    "if they are image files, store each as dlstore.ImageFile(data)"
                )
            else:
                raise MisfitError(f"ops take arrays and images, and its values are {schema.kind}")
        except MisfitError as misfit:
            what = repr(ops[0]) if ops else "an empty list of ops"
            raise ValueError(f"{what} does not fit {describe(name)}: {misfit}") from None
    return FieldOps(starts, [schema.mode for _, schema in fields], ops)
