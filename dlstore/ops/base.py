"""What all of this package builds on: ops, their steps, and the fields that they are given."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dlstore.values.kinds import Kind

Shape = tuple[int | None, ...]

#: What C can convert and resize, numbered as in csrc/media/convert.h.
TYPES = (
    *("bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "bfloat16", "float32", "float64"),
)
MAX_AXES = 8


class Step(NamedTuple):
    """An op of csrc/ops/table.c, and its parameters by name."""

    op: str
    parameters: dict[str, Any]
    #: Steps with the same number get the same random bits.
    draw: int = 0


class MisfitError(Exception):
    """Why an op does not fit; `Chain.add` adds the op and the field."""


class Op:
    """The base of all ops. They only describe work, which a `Loader` then does."""

    #: Whether it may stand inside RandomApply and RandomChoice.
    _may_be_chosen: ClassVar[bool] = True

    def _lower(self, chain: Any) -> None:
        """Appends the op's steps to a `Chain`, or raises `MisfitError`."""
        raise NotImplementedError


@dataclass(eq=False)
class Source:
    """A field as it reaches the ops. All its chains share this."""

    name: Hashable
    dtype: np.dtype[Any]
    shape: Shape
    kind: Kind = field(default_factory=Kind)
    #: The PIL mode of an image's pixels; otherwise empty.
    mode: str = ""
    #: "array", "image" or "list".
    stored_as: str = "array"
    #: For the guards: the first record's shape, if it is known, and whether its file is grey.
    example: tuple[int, ...] | None = None
    is_grey: bool = False

    # What its ops have asked for; see csrc/ops/chain.h.
    turns_upright: bool = False
    needs_channels: bool = False
    drops_rows: bool = False
    canvas: Source | None = None
    boxes: Source | None = None
    foreground: Source | None = None
    has_warned: bool = False

    @property
    def has_rows(self) -> bool:
        return has_rows(self.kind, len(self.shape))


class ByRole(NamedTuple):
    """An argument that torchvision has by type."""

    image: Any
    mask: Any = None
    boxes: Any = None
    keypoints: Any = None
    labels: Any = None

    def __repr__(self) -> str:
        return repr({role: value for role, value in self._asdict().items() if value is not None})


def has_rows(kind: Kind, axes: int) -> bool:
    """Whether the first axis has a row for each box."""
    if kind.role == "mask":
        return kind.layout is not None and kind.layout.leading.startswith("N")
    return kind.role == "labels" or axes == {"boxes": 2, "keypoints": 3}.get(kind.role)


def nested_draw(draw: int, number: int) -> int:
    """For a part of an op. Saved checkpoints depend on it."""
    return ((draw + 1) * 0x9E3779B97F4A7C15 + number) % (1 << 64)


def describe(name: Hashable) -> str:
    return "the record" if name is None else f"field {name!r}"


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
