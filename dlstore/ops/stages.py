"""Runs the stages of a plan on one batch."""

from __future__ import annotations

import copy
import itertools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dlstore.ops import images
from dlstore.ops.base import MisfitError, Source, describe
from dlstore.ops.callables import Calls, label_of
from dlstore.ops.chain import Chain
from dlstore.ops.core import make_core
from dlstore.ops.mixed_batches import LabelError, Share
from dlstore.ops.plan import CopyStage, MixStage, Plan, SampleStage, Track
from dlstore.ops.samples import Value, as_array, as_value, is_tensor, varying
from dlstore.ops.structure import Batched, PadToBatch
from dlstore.values.images import is_pil
from dlstore.values.kinds import Kind
from dlstore.values.tensors import to_array


class Batch(NamedTuple):
    """What the stages need to know of a batch, and of whatever builds it."""

    #: For each sample, what its random draws follow from.
    keys: Sequence[int]
    #: Make the batch's value from those of its samples: as default_collate does, and as a list.
    stack: Callable[[list[Any]], Any]
    listed: Callable[[list[Any]], Any]
    #: Gives the stored value of a field, by its number, and a row.
    read: Callable[[int, int], Any]
    #: Notes on an error that it is about the sample in this row.
    blame: Callable[[Exception, int], None]
    #: Raises if the batch is no longer wanted.
    check: Callable[[], None]
    share: Share
    #: Gets the nanoseconds of each callable by its name, and those of mixing under "".
    costs: Counter[str]


class _Column(NamedTuple):
    """A track's samples. They are `Value`s once they have been through Python."""

    samples: Any
    mode: str = ""
    planar: bool = False
    are_values: bool = False
    are_arrays: bool = True
    kind: Kind = Kind()

    def value(self, row: int) -> Value:
        sample = self.samples[row]
        if self.are_values or not self.are_arrays:
            return sample if self.are_values else Value(sample)
        return as_value(sample, self.mode, self.planar, self.kind)

    def items(self) -> list[Any]:
        items = [each.item for each in self.samples] if self.are_values else self.samples
        return [as_array(item) if is_pil(item) else item for item in items]

    def stacked(self) -> _Column:
        if not isinstance(self.samples, list):
            return self
        arrays = list(map(as_array, self.items()))
        if len(shapes := sorted({array.shape for array in arrays})) > 1:
            raise MisfitError(f"their shapes differ, as {shapes[0]} and {shapes[-1]} do")
        if not self.are_values:
            return _Column(np.stack(arrays), self.mode, self.planar)
        first = self.samples[0]
        mode = first.item.mode if is_pil(first.item) else ""
        return _Column(np.stack(arrays), mode, first.is_planar and arrays[0].ndim == 3)


class _Copies:
    """A value for each view. A callable may change its own in place."""

    def __init__(self, count: int) -> None:
        self._count = count

    def __call__(self, values: Sequence[Value], key: int, costs: Counter[str]) -> Sequence[Value]:
        (value,) = values
        clone = copy.copy if is_pil(value.item) else copy.deepcopy
        return [value._replace(item=clone(value.item)) for _ in range(self._count)]


class _StageCall(NamedTuple):
    inputs: list[Track]
    call: Any
    outputs: list[Track]


class Stages:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        #: The numbers of the image fields whose palette or EXIF data a callable may need.
        self._files = {
            track: number
            for number, tracks in enumerate(plan.sources)
            for track in tracks
            if track.chain
            and track.chain.source.stored_as == "image"
            and (track.starts_in_python or track.chain.mode == "P")
        }
        self._phases: list[Any] = []
        for is_mix, group in itertools.groupby(plan.stages, lambda s: isinstance(s, MixStage)):
            stages = list(group)
            self._phases += stages if is_mix else [list(map(_call_of, stages))]

    def run(self, given: dict[Track, Any], batch: Batch) -> list[Any]:
        """`given` has what was read for each of the plan's sources. Gives each field's value."""
        columns = {
            track: _Column(
                samples, track.chain.mode, track.chain.planar, kind=track.chain.output_kind
            )
            if track.chain
            else _Column(samples, are_arrays=False)
            for track, samples in given.items()
        }
        for phase in self._phases:
            if isinstance(phase, MixStage):
                _mix(phase, columns, batch)
            else:
                _run_calls(phase, columns, self._files, batch)
        made = [[_finish(t, columns[t], batch) for t in tracks] for tracks in self._plan.results]
        pairs = zip(made, self._plan.has_views, strict=True)
        return [views if has_views else views[0] for views, has_views in pairs]


def _call_of(stage: Any) -> _StageCall:
    if isinstance(stage, CopyStage):
        return _StageCall([stage.original], _Copies(len(stage.views)), stage.views)
    assert isinstance(stage, SampleStage)
    names = [track.field.name for track in stage.tracks]
    are_arrays = [track.source is not None for track in stage.tracks]
    return _StageCall(stage.tracks, Calls(stage.items, names, are_arrays), stage.tracks)


def _run_calls(
    calls: Any, columns: dict[Track, _Column], files: dict[Track, int], batch: Batch
) -> None:
    sources = {track: columns[track] for each in calls for track in each.inputs if track in columns}
    rows = []
    for row, key in enumerate(batch.keys):
        batch.check()
        values = {track: column.value(row) for track, column in sources.items()}
        try:
            for track in (each for each in files if each in sources and sources[each].mode):
                header = images.open_header(bytes(batch.read(files[track], row)))
                image = images.with_info_of(values[track].item, header, track.starts_in_python)
                values[track] = values[track]._replace(item=image)
            for inputs, call, outputs in calls:
                results = call([values.pop(track) for track in inputs], key, batch.costs)
                values.update(zip(outputs, results, strict=True))
        except Exception as error:
            batch.blame(error, row)
            raise
        rows.append(values)
    for track in (track for each in calls for track in each.outputs):
        columns[track] = _Column([row[track] for row in rows if track in row], are_values=True)


def _mix(stage: Any, columns: dict[Track, _Column], batch: Batch) -> None:
    started, tracks = time.perf_counter_ns(), (stage.images, stage.labels)
    try:
        images, labels = (columns[track].stacked() for track in tracks)
        # A pinned batch is a tensor already, and is mixed where it is.
        pixels = to_array(images.samples) if is_tensor(images.samples) else images.samples
        numbers = as_array(labels.samples)
        soft = stage.mixing.run(pixels, images.planar, numbers, batch.keys[0], batch.share)
    except MisfitError as misfit:
        names = [track.field.name for track in tracks]
        raise ValueError(f"{stage.mixing.op!r} does not fit the fields {names}: {misfit}") from None
    except LabelError as stray:
        error = ValueError(f"{stage.mixing.op!r} does not fit a record: {stray}")
        batch.blame(error, stray.row)
        raise error from None
    columns[stage.images], columns[stage.labels] = images, _Column(soft)
    batch.costs[""] += time.perf_counter_ns() - started


def _finish(track: Track, column: _Column, batch: Batch) -> Any:
    if isinstance(track.batch_op, Batched):
        function, started = track.batch_op.function, time.perf_counter_ns()
        result = function([column.value(row).item for row in range(len(batch.keys))])
        batch.costs[label_of(function, [track.field.name])] += time.perf_counter_ns() - started
        return result
    if track.batch_op and track.in_python:
        return _run_batch_op(track, column)
    if column.are_values and track.is_annotation:
        return batch.listed(list(map(as_array, column.items())))
    if track.channels_last:
        return _channels_last(track, column)
    is_number = not column.are_arrays and track.field.schema.dtype is not None
    is_list = track.is_collated_late and isinstance(column.samples, list)
    stacks = is_list and len({each.shape for each in column.samples}) == 1
    return (
        _stacked(track, column, batch)
        if column.are_values or is_number or stacks
        else column.samples
    )


def _stacked(track: Track, column: _Column, batch: Batch) -> Any:
    items = column.items()
    try:
        return batch.stack(items)
    except RuntimeError as error:
        shapes = sorted({tuple(item.shape) for item in items if hasattr(item, "shape")})
        why = f"its shapes differ, as {shapes[0]} and {shapes[-1]} do" if shapes[1:] else error
        name = track.field.name
        as_list = "add" if name is None else f"give {name!r} a later key of its own, with"
        raise RuntimeError(
            f"ops: {describe(name)} is stacked, since a callable made it, but {why}. End with a "
            f"crop, a resize or PadToBatch(). For a list, {as_list} [ops.Batched(list)], or pass "
            "a collate_fn, such as list"
        ) from None


def _channels_last(track: Track, column: _Column) -> Any:
    try:
        samples, _, planar, *_ = column.stacked()
    except MisfitError as misfit:
        name = describe(track.field.name)
        raise ValueError(f"ChannelsLast() does not fit {name}: {misfit}") from None
    if samples.ndim != 4:
        return samples
    if planar:
        samples = np.ascontiguousarray(as_array(samples).transpose(0, 2, 3, 1))
    return samples.permute(0, 3, 1, 2) if is_tensor(samples) else samples.transpose(0, 3, 1, 2)


def _run_batch_op(track: Track, column: _Column) -> Any:
    """On what the callables gave, which is known only now."""
    arrays, op, name = list(map(as_array, column.items())), track.batch_op, track.field.name
    first = max(arrays, key=np.size)
    # An empty list says nothing of its dtype or its inner axes.
    empty = np.empty((0, *first.shape[1:]), first.dtype)
    arrays = [empty if array.shape == (0,) else array for array in arrays]
    kind = column.value(0).kind_of(first) if isinstance(op, PadToBatch) else Kind("labels")
    shapes = {
        varying(each.shape, kind) if kind.has_pixels else (None, *each.shape[1:]) for each in arrays
    }
    is_even = len(shapes) == 1 and len({each.dtype for each in arrays}) == 1
    if not is_even or first.ndim == 0 or first.dtype.hasobject or op is None:
        varies = "the size" if kind.has_pixels else "the first axis"
        raise ValueError(
            f"{type(op).__name__} takes arrays of one dtype in which only {varies} varies"
        )
    chain = Chain(
        Source(name, first.dtype, shapes.pop(), kind if kind.has_pixels else Kind("labels"))
    )
    chain.add(op, 0, track.batch_names)
    return make_core([[chain]]).run_batch(*arrays)
