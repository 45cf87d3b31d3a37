"""Lowers ops to the steps of csrc/ops/, following the type and shape as they change."""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from dlstore.ops import guards
from dlstore.ops.base import (
    TYPES,
    ByRole,
    MisfitError,
    Op,
    Shape,
    Source,
    Step,
    describe,
    nested_draw,
)
from dlstore.ops.conversions import append_conversion
from dlstore.values.kinds import Kind, Layout

T = TypeVar("T")

#: C's numbers for the last three spatial axes.
DEPTH, HEIGHT, WIDTH = 2, 0, 1


class Chain:
    """The steps that make one view of one field, and what they have made so far."""

    def __init__(self, source: Source) -> None:
        self.source, self.name, self.dtype = source, source.name, source.dtype
        #: The PIL mode while the pixels are still an image's; otherwise empty.
        self.mode = source.mode
        #: Of pixels, HW or HWC even when `planar`. A signal has a height of 1.
        self.shape = source.shape
        #: The axes that ops pass over, and that from slice to slice of a volume.
        self.outer: Shape = ()
        self.depth: Shape = ()
        self.planar = False
        #: How many spatial axes there are.
        self.axes = 2
        self.box_format, self.normalizes = source.kind.box_format, False
        #: The draws of the ops that have moved it, or dropped rows.
        self.moves: frozenset[int] = frozenset()
        #: Whether a crop has emptied boxes that nothing has dropped yet.
        self.has_empty_boxes = False
        #: Whether the values are bytes that have been scaled to run from 0 to 1.
        self.is_unit = False
        #: Whether the samples of a batch have one size, though not those of all batches.
        self.is_bucketed = False
        self.steps: list[Step] = []
        #: The step that makes the batch, unless the samples are stacked or listed.
        self.batch_step: Step | None = None
        #: All the fields that the op which is being added is for, and those of them that C has.
        self.names: Sequence[Hashable] = ()
        self.group: Sequence[Source] = ()
        self._moved_before: Sequence[Source] = ()
        #: That of the op which is being added, and that of its part.
        self._op_draw = self._draw = 0
        if source.kind.layout:
            self._arrange(source.kind.layout)
        if source.kind.role in ("boxes", "keypoints"):  # C moves them as doubles
            wanted = self.type_name() if self.is_float else "float32"
            self.dtype = np.dtype(np.float64)
            self.convert(np.dtype(wanted))

    def _arrange(self, layout: Layout) -> None:
        first, self.axes = len(layout.leading), len(layout.spatial)
        sides = (1, *self.shape[first : first + self.axes])
        self.planar = layout.leading.endswith("C")
        self.outer, self.depth = self.shape[: first - self.planar], sides[1:-2]
        channels = self.shape[first - 1 : first] if self.planar else self.shape[first + self.axes :]
        self.shape = (*sides[-2:], *channels)

    def branch(self) -> Chain:
        twin = copy.copy(self)
        twin.steps = list(self.steps)
        return twin

    def add(
        self, op: Op, draw: int, names: Sequence[Hashable], group: Sequence[Chain] = ()
    ) -> None:
        self._op_draw = self._draw = draw
        self.names, self.group = names, [each.source for each in group]
        self._moved_before = [each.source for each in group if each.moves - {draw}]
        try:
            op._lower(self)
        except MisfitError as misfit:
            raise ValueError(f"{op!r} does not fit {self}: {misfit}") from None

    def extend(self, ops: Sequence[Op]) -> None:
        """For an op that is made of others. Each has draws of its own."""
        draw = self._draw
        for number, op in enumerate(ops):
            self._draw = nested_draw(draw, number)
            op._lower(self)
        self._draw = draw

    def choose(self, options: Sequence[tuple[float, Sequence[Op]]]) -> None:
        """Each sample takes the ops of one option, by its chance, or else none."""
        ends, lowered, total = [], [], 0.0
        for number, (chance, ops) in enumerate(options):
            end = self.branch()
            end.steps, end._draw = [], nested_draw(self._draw, number)
            end.extend(ops)
            if chance > 0:
                ends.append(end)
                lowered.append((total := total + chance, end.steps))
        if math.isclose(total, 1, abs_tol=1e-12):
            lowered[-1] = 1, lowered[-1][1]
        else:
            ends.append(self)
        kinds = {(e.dtype, e.shape[2:], e.planar, e.box_format, e.normalizes) for e in ends}
        if len(kinds) > 1:
            raise MisfitError("it would give samples that differ in dtype, channels or layout")
        for name in ("shape", "depth", "outer"):
            sizes = zip(*(getattr(end, name) for end in ends), strict=True)
            setattr(self, name, tuple(each[0] if len(set(each)) == 1 else None for each in sizes))
        for name in ("dtype", "mode", "planar", "box_format", "normalizes"):
            setattr(self, name, getattr(ends[0], name))
        self.moves = self.moves.union(*(end.moves for end in ends))
        self.has_empty_boxes = any(end.has_empty_boxes for end in ends)
        self.is_unit = all(end.is_unit for end in ends)
        self.is_bucketed = all(end.is_bucketed for end in ends)
        if any(steps for _, steps in lowered):
            self.append("choice", options=lowered)

    def __str__(self) -> str:
        sizes = " x ".join("?" if size is None else str(size) for size in self.output_shape)
        return f"{describe(self.name)} ({self.dtype}, {sizes or 'no axes'})"

    @property
    def has_pixels(self) -> bool:
        return self.source.kind.has_pixels

    @property
    def role(self) -> str:
        return (
            "mask" if guards.is_mask(self.source, self.group) else self.source.kind.role or "image"
        )

    @property
    def holds_labels(self) -> bool:
        """Whether the values are palette indices or bits, even after a cast."""
        return self.source.mode in ("P", "PA", "1")

    @property
    def is_one_picture(self) -> bool:
        return self.has_pixels and self.axes == 2 and not self.outer

    @property
    def channels(self) -> int | None:
        return self.shape[2] if len(self.shape) == 3 else 1

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.name

    @property
    def square_axes(self) -> int:
        """The last spatial axes, which one number is for. A clip's time is not among them."""
        layout = self.source.kind.layout
        return 2 if layout and self.axes == 3 and layout.spatial[0] == "T" else self.axes

    @property
    def sides(self) -> Shape:
        """Along the spatial axes."""
        return (*self.depth, *self.shape[:2])[-self.axes :] if self.has_pixels else (None, None)

    @property
    def output_shape(self) -> Shape:
        if not self.has_pixels or len(self.shape) not in (2, 3):
            return self.shape
        if self.planar:
            return (*self.outer, self.channels, *self.sides)
        return (*self.outer, *self.sides, *self.shape[2:])

    @property
    def output_kind(self) -> Kind:
        kind = self.source.kind
        if not kind.layout or not kind.role or self.mode:
            return Kind(kind.role, None, self.box_format)
        leading = kind.layout.leading.removesuffix("C") + "C" * self.planar
        trailing = "C" * (len(self.shape) == 3 and not self.planar)
        return Kind(kind.role, Layout(leading, kind.layout.spatial, trailing))

    @property
    def stacked_shape(self) -> tuple[int, ...] | None:
        """Of a sample, if the batch is one array with a row for each."""
        sizes = tuple(size for size in self.output_shape if size is not None)
        return sizes if len(sizes) == len(self.output_shape) and not self.batch_step else None

    def append(self, op: str, **parameters: Any) -> None:
        self.steps.append(Step(op, parameters, self._draw))

    def append_any(self, op: str, variants: Sequence[dict[str, Any]]) -> None:
        """With any one of these sets of parameters. They draw what a plain step would."""
        steps = [[Step(op, parameters, self._draw)] for parameters in variants]
        options = [((number + 1) / len(steps), each) for number, each in enumerate(steps)]
        self.steps.append(Step("choice", {"options": options}, nested_draw(self._draw, 0)))

    def is_image(self) -> bool:
        """False for a mask, boxes and the like beside other fields, which are then left alone."""
        if self.role != "image":
            if len(self.names) > 1:
                return False
            raise MisfitError(
                f"it is for images, and the field's kind is {str(self.source.kind)!r}"
            )
        self.need_picture()
        if self.axes != 2:
            raise MisfitError("it takes two spatial axes; for the frames of a clip, say 'NHWC'")
        others = guards.other_pictures(self.source, self.group)
        is_doubtful = not self.source.kind.role and Chain(self.source).channels == 1
        if is_doubtful and any(not guards.is_mask(other, self.group) for other in others):
            raise MisfitError(
                "beside other fields, one channel may be a mask; "
                f"{guards.advice(self.name, 'mask')}, or 'image'"
            )
        self.source.needs_channels = True
        return True

    def need_picture(self) -> None:
        if len(self.shape) not in (2, 3):
            raise MisfitError(
                "it takes HW or HWC arrays, unless kinds= says what the field is, "
                "such as 'CDHW', 'T' or 'labels'"
            )
        guards.check_axes(self.source)

    def move(self, least_axes: int = 2) -> None:
        """Begins every op that moves pixels, boxes or keypoints, or drops rows."""
        source = self.source
        if self.has_pixels:
            self.need_picture()
            guards.check_layouts(source, self.group)
            if not self.moves:
                guards.check_geometry(source, self.group, self._moved_before)
        if self.axes < least_axes:
            raise MisfitError(f"it takes {least_axes} spatial axes")
        if self.normalizes:
            raise MisfitError("its boxes are no longer in pixels, so normalize them last")
        if source.kind.role not in ("", "image"):
            self.lie_on_canvas()
        self.moves |= {self._op_draw}

    def lie_on_canvas(self) -> None:
        """Gives the field the size of a picture that is beside it."""
        pictures = guards.other_pictures(self.source, self.group)
        canvas = self.source.canvas or min(pictures, key=lambda each: each.has_rows, default=None)
        if not self.has_pixels and (canvas is None or canvas not in pictures):
            raise MisfitError(
                f"it needs its image under the same key, as in ('image', {self.name!r})"
            )
        if not self.has_pixels and canvas and Chain(canvas).axes != 2:
            raise MisfitError("boxes and keypoints lie on two spatial axes")
        self.source.canvas = canvas

    def resize(self, *sides: int | None) -> None:
        """Along the last spatial axes."""
        if not self.has_pixels:
            return
        self.is_bucketed &= all(side is not None for side in sides)
        new = (*(*self.depth, *self.shape[:2])[: -len(sides)], *sides)
        self.depth, self.shape = new[:-2], (*new[-2:], *self.shape[2:])

    def c_axis(self, axis: int) -> int:
        """For a spatial axis, counted as Python counts."""
        if not -self.axes <= axis < self.axes:
            raise MisfitError(f"it has {self.axes} spatial axes, so there is no axis {axis}")
        return (DEPTH, HEIGHT, WIDTH)[axis % self.axes - self.axes]

    def in_c_order(self, values: Sequence[T], default: T) -> tuple[T, ...]:
        """`values` are for the last spatial axes."""
        depth, height, width = (default, default, *values)[-3:]
        return height, width, depth

    def check_names(self, names: Iterable[Hashable]) -> None:
        for name in names:
            if name not in self.names:
                raise MisfitError(f"{name!r} is not among the fields {list(self.names)}")

    def own(self, argument: T | Mapping[Hashable, T] | ByRole, default: T) -> T:
        """This field's value of an argument that may be a dict by field."""
        if isinstance(argument, ByRole):
            found: T | None = getattr(argument, self.role)
            return default if found is None else found
        if not isinstance(argument, Mapping):
            return argument
        self.check_names(argument)
        value: T = argument.get(self.name, default)
        return value

    def type_name(self) -> str:
        if self.dtype.name not in TYPES:
            raise MisfitError("it takes booleans, integers and floats of up to 64 bits")
        return self.dtype.name

    def convert(
        self,
        dtype: np.dtype[Any],
        gain: float = 1.0,
        offsets: Sequence[float] = (),
        scales: Sequence[float] = (),
    ) -> None:
        """Casts to `dtype`; with offsets, x becomes (x * gain - offset) * scale by channel."""
        self.type_name()
        append_conversion(self.steps, self.dtype, dtype, gain, offsets, scales)
        self.is_unit &= not offsets and "float" in dtype.name
        if dtype != self.dtype:
            self.dtype, self.mode = dtype, ""
