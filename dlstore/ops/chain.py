"""Lowers ops to the steps of csrc/ops/steps.h, following the type and shape as they change."""

from __future__ import annotations

import enum
import math
import os
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from dlstore import _core

T = TypeVar("T")
Shape = tuple[int | None, ...]

#: In the order of dls_item_type.
TYPES = (
    *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
)
MAX_AXES = 8


class Kind(enum.IntEnum):
    CENTER_CROP = 0
    RANDOM_CROP = 1
    AREA_CROP = 2
    RESIZE = 3
    FLIP = 4
    CONVERT = 5


class Step(NamedTuple):
    """A dls_step, in the order that the binding parses."""

    kind: Kind
    draw: int = 0
    size: tuple[int, int] = (0, 0)
    longest: int = 0
    padding: tuple[tuple[int, int], tuple[int, int]] = ((0, 0), (0, 0))
    pad_if_needed: bool = False
    border: int = 0
    fill: bytes = b"\0"
    area: tuple[float, float] = (1.0, 1.0)
    ratio: tuple[float, float] = (1.0, 1.0)
    filter: int = 0
    axis: int = 0
    chance: float = 0.0
    source: int = 0
    target: int = 0
    gain: float = 1.0
    offsets: bytes = b""
    scales: bytes = b""


class MisfitError(Exception):
    """Why an op does not fit; `Chain.add` adds the op and the field."""


class Op:
    """The base of all ops. They only describe work, which a `Loader` then does."""

    _is_random: ClassVar[bool] = False

    def _lower(self, chain: Chain) -> None:
        """Appends the op's steps to the chain, or raises `MisfitError`."""
        raise NotImplementedError


@dataclass
class Chain:
    """The steps that make one view of one field, and what they have made so far."""

    name: Hashable
    #: All the fields under the same key.
    names: Sequence[Hashable]
    dtype: np.dtype[Any]
    #: HW or HWC even when `planar`.
    shape: Shape
    #: The PIL mode while the pixels are still an image's; otherwise empty.
    mode: str = ""
    planar: bool = False
    steps: list[Step] = field(default_factory=list)
    #: Whether an op has needed the array to be HW or HWC.
    spatial: bool = False
    _draw: int = 0

    def __post_init__(self) -> None:
        #: Whether the values are palette indices or bits, even after a cast.
        self.holds_labels = self.mode in ("P", "PA", "1")

    def add(self, op: Op, draw: int) -> None:
        self._draw = draw
        try:
            op._lower(self)
        except MisfitError as misfit:
            raise ValueError(f"{op!r} does not fit {self}: {misfit}") from None

    def __str__(self) -> str:
        sizes = " x ".join("?" if size is None else str(size) for size in self.output_shape)
        return f"{describe(self.name)} ({self.dtype}, {sizes or 'no axes'})"

    @property
    def channels(self) -> int | None:
        return self.shape[2] if len(self.shape) == 3 else 1

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.name

    @property
    def output_shape(self) -> Shape:
        return (self.channels, *self.shape[:2]) if self.planar else self.shape

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        sizes = tuple(size for size in self.output_shape if size is not None)
        return sizes if len(sizes) == len(self.output_shape) else None

    def append(self, kind: Kind, **members: Any) -> None:
        self.steps.append(Step(kind, self._draw, **members))

    def need_picture(self) -> None:
        if len(self.shape) not in (2, 3):
            raise MisfitError("it takes HW or HWC arrays")
        self.spatial = True

    def resize(self, height: int | None, width: int | None) -> None:
        self.shape = (height, width, *self.shape[2:])

    def check_names(self, names: Iterable[Hashable]) -> None:
        for name in names:
            if name not in self.names:
                raise MisfitError(f"{name!r} is not among the fields {list(self.names)}")

    def own(self, argument: T | Mapping[Hashable, T], default: T) -> T:
        """This field's value of an argument that may be a dict by field."""
        if not isinstance(argument, Mapping):
            return argument
        self.check_names(argument)
        value: T = argument.get(self.name, default)
        return value

    def type_number(self) -> int:
        if self.dtype.name not in TYPES:
            raise MisfitError("it takes booleans, integers and floats of up to 64 bits")
        return TYPES.index(self.dtype.name)

    def convert(
        self,
        dtype: np.dtype[Any],
        gain: float = 1.0,
        offsets: Sequence[float] = (),
        scales: Sequence[float] = (),
    ) -> None:
        """Casts to `dtype`; with offsets, x becomes (x * gain - offset) * scale by channel."""
        step = Step(Kind.CONVERT, source=self.type_number(), target=TYPES.index(dtype.name))
        if offsets:
            # Repeats give the vector code a long run over interleaved channels.
            repeats = 1 if len(offsets) == 1 else 32
            step = step._replace(
                gain=gain,
                offsets=np.tile(np.array(offsets, float), repeats).tobytes(),
                scales=np.tile(np.array(scales, float), repeats).tobytes(),
            )
        fused = _fuse(self.steps[-1], step) if self.steps else None
        if fused:
            self.steps[-1] = fused
        elif offsets or dtype != self.dtype:
            self.steps.append(step)
        if dtype != self.dtype:
            self.dtype, self.mode = dtype, ""


def _fuse(first: Step, second: Step) -> Step | None:
    """One conversion that does the work of two in a row, where C would go through float32 too."""
    if first.kind != Kind.CONVERT or TYPES[first.target] != "float32":
        return None
    if TYPES[second.target] not in ("float16", "bfloat16", "float32"):
        return None
    if not second.offsets:
        return first._replace(target=second.target)
    if not first.offsets:
        return second._replace(source=first.source)
    if np.frombuffer(first.offsets).tolist() != [0] or second.gain != 1:
        return None
    (scale,) = np.frombuffer(first.scales)
    return second._replace(
        source=first.source,
        gain=first.gain,
        offsets=(np.frombuffer(second.offsets) / scale).tobytes(),
        scales=(np.frombuffer(second.scales) * scale).tobytes(),
    )


def describe(name: Hashable) -> str:
    return "the record" if name is None else f"field {name!r}"


def make_pipeline(
    starts: Sequence[Chain], jpeg_channels: Sequence[int], chains: Sequence[Sequence[Chain]]
) -> _core.Pipeline:
    """`starts` has each field before any op, and `chains` its views after them."""
    fields = [
        (start.dtype.itemsize, start.channels or 0, channels, any(view.spatial for view in views))
        for start, channels, views in zip(starts, jpeg_channels, chains, strict=True)
    ]
    lowered = [
        (
            view.steps,
            view.planar,
            view.dtype,
            view.dtype.itemsize,
            view.dtype.itemsize * math.prod(view.fixed_shape or ()),
        )
        for views in chains
        for view in views
    ]
    return _core.Pipeline(fields, lowered, os.environ.get("DLSTORE_SIMD") == "portable")


def item_bytes(value: object, dtype: np.dtype[Any]) -> bytes:
    """A number or several as items of `dtype`, which must be able to hold them."""
    given = np.asarray(value)
    if given.dtype.kind not in "biuf" or given.ndim > 1:
        raise MisfitError(f"{value!r} is not a number")
    with np.errstate(invalid="ignore", over="ignore"):
        items = given.astype(dtype)
    if dtype.kind in "biu" and not np.array_equal(items, given):
        raise MisfitError(f"{dtype} cannot hold {value!r}")
    return items.tobytes()
