"""Compiles a loader's `ops=` for some fields that they tie together."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dlstore import _core
from dlstore.errors import CorruptError
from dlstore.ops import guards, images
from dlstore.ops.base import MAX_AXES, MisfitError, Source, describe, has_rows
from dlstore.ops.chain import Chain
from dlstore.ops.core import make_core
from dlstore.ops.plan import Field, MixStage, Plan
from dlstore.ops.stages import Batch, Stages
from dlstore.ops.structure import Batched, Concatenate
from dlstore.store.kinds import misfit
from dlstore.store.schema import Schema
from dlstore.support.callers import warn
from dlstore.values.images import RELABEL
from dlstore.values.kinds import Kind


class Output(NamedTuple):
    dtype: np.dtype[Any]
    #: Of a sample; None unless the samples are stacked.
    shape: tuple[int, ...] | None


class Pipeline:
    """A plan, ready to run. C's outputs go field by field, and then view by view."""

    def __init__(self, plan: Plan, record_count: int) -> None:
        self.plan = plan
        #: The numbers of the fields that C reads, and of those that Python must.
        self.in_c = [i for i, each in enumerate(plan.fields) if isinstance(each.start, Chain)]
        self.in_python = [i for i in range(len(plan.fields)) if i not in self.in_c]
        self._tracks = [t for i in (*self.in_c, *self.in_python) for t in plan.sources[i]]
        self._starts = [each.start.source for each in plan.fields if isinstance(each.start, Chain)]
        self._asked_modes = [plan.fields[i].schema.mode for i in self.in_c]
        for track in self._tracks:
            if track.channels_last and track.chain and not track.in_python:
                track.chain.planar = track.chain.channels == 1  # pixels are written interleaved
        ends = [[t.chain for t in plan.sources[i] if t.chain] for i in self.in_c]
        self.core, self._stages = make_core(ends, record_count), Stages(plan)
        self.outputs = [Output(c.dtype, c.stacked_shape) for chains in ends for c in chains]
        #: For each output, whether its memory ends up in the batch.
        self.are_final = [not track.in_python for track in self._tracks if track.chain]

        results = [track for tracks in plan.results for track in tracks]
        self.has_images = any(start.stored_as == "image" for start in self._starts)
        self.calls_python = any(track.in_python for track in results)
        self.mixes = any(isinstance(stage, MixStage) for stage in plan.stages)
        #: The ops that leave no samples for a collate_fn.
        self.joining = [
            t.batch_op for t in results if isinstance(t.batch_op, Concatenate | Batched)
        ]
        #: The bytes of the largest that Pillow has decoded for it.
        self.largest_image = 0
        #: Whether the outputs are the batch's values as they are, with no need to `finish`.
        self.is_plain = not (
            plan.stages
            or self.in_python
            or any(plan.has_views)
            or any(track.channels_last or track.is_collated_late for track in results)
        )

    def run(self, values: Sequence[NDArray[Any] | bytes], key: int) -> list[NDArray[Any]]:
        """One sample's outputs, with Pillow for the images that C does not decode."""
        inputs = [
            value if isinstance(value, bytes) else _as_input(value, start)
            for value, start in zip(values, self._starts, strict=True)
        ]
        while isinstance(result := self.core.run(tuple(inputs), key), int):
            start, asked = self._starts[result], self._asked_modes[result]
            file = bytes(inputs[result])
            pixels = images.decode(file, start.mode, asked, start.turns_upright)
            if start.mode in ("L", "RGB") and _core.is_sound_image(file, True) is False:
                warn(
                    f"{describe(start.name)} has a damaged image, which is read as far as Pillow "
                    "can; `dlstore build --check-images full` counts them, and names the first"
                )
            inputs[result], self.largest_image = pixels, max(self.largest_image, pixels.nbytes)
        return result

    def finish(self, columns: Sequence[Any], batch: Batch) -> list[Any]:
        """Turns C's outputs, and then the fields that Python read, into a value for each field."""
        return self._stages.run(dict(zip(self._tracks, columns, strict=True)), batch)


def _as_input(value: Any, start: Source) -> NDArray[Any]:
    if start.stored_as != "list":
        return np.asarray(value, order="C")
    inner: Any = start.shape[1:]
    return np.array(value, start.dtype).reshape(len(value), *inner)


class Given(NamedTuple):
    """What is known of a field before its ops."""

    name: Hashable
    schema: Schema
    kind: Kind
    #: Of the first record: the image file, or the shape of the array.
    first: Callable[[], Any]


def _array_source(name: Hashable, schema: Schema, kind: Kind, first: Callable[[], Any]) -> Source:
    if schema.kind == "list" and schema.dtype is None:
        hint = f"; for one key of a list of dicts, name both: ops={{({name!r}, key): [...]}}"
        if kind.role:
            hint = "; store a list of arrays as one array, with np.stack"
        elif type(name) is tuple:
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
    if why := kind.role and misfit(kind, replace(schema, kind="array"), is_exact=True):
        raise MisfitError(f"it cannot be {str(kind)!r}, as {why}")
    example: Any = schema.shape
    if None in example and (schema.kind == "list" or has_rows(kind, len(example))):
        example = tuple(side or 0 for side in example)
    elif None in example:
        try:
            example = first()
        except (CorruptError, OSError):  # it fails, or is skipped, when its turn comes
            example = None
    return Source(name, schema.dtype, schema.shape, kind, schema.mode, schema.kind, example)


def _image_source(name: Hashable, schema: Schema, kind: Kind, first: Callable[[], Any]) -> Source:
    mode, header = schema.mode.removeprefix(RELABEL), None
    try:
        header = images.open_header(bytes(first()))
    except (CorruptError, OSError):
        if not mode:  # otherwise it fails, or is skipped, when its turn comes
            raise
    if not mode and header:
        mode = images.choose_mode(header, kind.role == "mask")
    dtype, bands = images.layout(mode)
    example = (header.height, header.width, *bands) if header else None
    is_grey = bool(header and header.mode == "L" and not schema.mode)
    return Source(
        name, dtype, (None, None, *bands), Kind(kind.role), mode, "image", example, is_grey
    )


def _start(given: Given) -> Chain | MisfitError:
    stored = given.schema.kind
    try:
        if stored == "image" or (stored == "bytes" and (given.kind.role or given.schema.mode)):
            return Chain(_image_source(*given))
        if stored in ("array", "list"):
            return Chain(_array_source(*given))
    except MisfitError as why:
        return why
    if stored == "bytes":
        return MisfitError(
            "ops take arrays and images, and its values are bytes; "
            f"if they are image files, {guards.advice(given.name, 'image')}"
        )
    hint = (
        f"; name its fields by their paths, as in ({given.name!r}, key)" * given.schema.has_fields
    )
    return MisfitError(f"ops take arrays, images and lists of numbers, not {stored}{hint}")


def compile_lists(
    fields: Sequence[Given],
    lists: Sequence[tuple[Sequence[int], Sequence[object]]],
    record_count: int = 0,
) -> Pipeline:
    """Each list of ops has the numbers of its fields."""
    planned = [Field(given.name, given.schema, _start(given)) for given in fields]
    plan = Plan(planned)
    for numbers, ops in lists:
        plan.add(numbers, ops)
    for each, (track, *_) in zip(planned, plan.results, strict=True):
        if not any(ops for _, ops in lists) and not track.chain:
            what = describe(each.name)
            raise ValueError(f"an empty list of ops does not fit {what}: {each.start}")
    return Pipeline(plan, record_count)
