"""What a field without a kind seems to be, and the errors and warnings that follow from that."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence

from dlstore.ops.base import MisfitError, Source, describe
from dlstore.ops.images import MASK_MODES
from dlstore.support.callers import warn
from dlstore.values.kinds import Kind

_MASK_NAME = re.compile("mask|seg|label|annotation", re.IGNORECASE)
#: More than these come first only in a cube, which may be any way round.
_MOST_BANDS = 32
_MOST_COLOURS = 4
_LEAST_SIDE = 8
_MOST_ASPECT_CHANGE = 1.25


def advice(name: Hashable, kind: str) -> str:
    argument = repr(kind) if name is None else f"{{{name!r}: {kind!r}}}"
    return f"open the dataset with kinds={argument}"


def warn_once(source: Source, message: str) -> None:
    if not source.has_warned:
        source.has_warned = True
        warn(f"ops: {describe(source.name)} {message}")


def other_pictures(source: Source, group: Sequence[Source]) -> list[Source]:
    return [other for other in group if other is not source and other.kind.has_pixels]


def has_one_channel(source: Source) -> bool:
    letters = str(source.kind.layout or "HWC")
    return source.is_grey or dict(zip(letters, source.shape, strict=False)).get("C", 1) == 1


def is_named_as_mask(source: Source) -> bool:
    holds_integers = source.dtype.kind in "biu"
    return holds_integers and has_one_channel(source) and bool(_MASK_NAME.search(str(source.name)))


def is_mask(source: Source, group: Sequence[Source]) -> bool:
    """Beside an image, a file's mode can tell, unless it is that of an X-ray beside its mask."""
    if source.kind.role:
        return source.kind.role == "mask"
    others = other_pictures(source, group)
    if source.mode.startswith("I") and not is_named_as_mask(source):
        others = [o for o in others if o.kind.role != "mask" and not is_named_as_mask(o)]
    return source.mode in MASK_MODES and bool(others)


def doubt_image(source: Source, group: Sequence[Source], doing: str) -> None:
    """Warns where what may be a mask is treated as an image."""
    others = other_pictures(source, group)
    if source.kind.role or not others or source.dtype.kind not in "biu":
        return
    is_beside_colour = has_one_channel(source) and not all(map(has_one_channel, others))
    if is_named_as_mask(source) or is_beside_colour:
        warn_once(
            source,
            f"may be a mask, but it is {doing} as an image; "
            f"{advice(source.name, 'mask')}, or 'image'",
        )


def check_axes(source: Source) -> None:
    """Refuses an array that is evidently not H x W x C."""
    if source.kind.layout or source.mode or len(source.example or ()) != 3:
        return
    first, height, width = source.example or ()
    sides = f"{first} x {height} x {width}"
    if source.kind.role == "mask" and width > _MOST_COLOURS:
        raise MisfitError(
            f"a plain mask is H x W, not {sides}; "
            f"{advice(source.name, 'mask:NHW')}, or 'mask:CHW', 'mask:DHW' or 'mask:HWC'"
        )
    shorter = min(height, width)
    few = _MOST_COLOURS if shorter <= _MOST_BANDS else min(_MOST_BANDS, shorter // 2)
    if first <= few and shorter >= _LEAST_SIDE:
        raise MisfitError(
            f"ops take H x W x C, and {sides} is hardly that; "
            f"{advice(source.name, 'CHW')}, or 'mask:NHW', 'DHW' or 'HWC'"
        )


def seems_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] <= _MOST_COLOURS and min(shape[:2]) >= _LEAST_SIDE


def check_layouts(source: Source, group: Sequence[Source]) -> None:
    """Fields that move together must agree on their spatial axes."""
    own = source.kind.layout.spatial if source.kind.layout else "HW"
    for other in other_pictures(source, group):
        its = other.kind.layout.spatial if other.kind.layout else "HW"
        if len(own) != len(its) or any(a != b and a in its for a, b in zip(own, its, strict=True)):
            raise MisfitError(
                f"its spatial axes are {own}, and those of {describe(other.name)} are {its}; give "
                "both their layouts in kinds=, with N for an axis that ops should pass over"
            )


def check_geometry(source: Source, group: Sequence[Source], moved: Sequence[Source]) -> None:
    """For a field's first move: that it has pixels at all, on the same grid as the others'."""
    own = source.example
    if source.kind != Kind() or source.mode or not own:
        return
    pictures = [
        o for o in other_pictures(source, group) if o.example and o.kind in (Kind(), Kind("image"))
    ]
    lead = max(pictures, key=lambda o: min((o.example or ())[:2]), default=None)
    if not lead or not lead.example or len(lead.example) < 2:
        if own[1:] == (4,) and "box" in str(source.name).lower():
            raise MisfitError(
                f"it would move as pixels do; for boxes, {advice(source.name, 'xyxy')}"
            )
        return
    height, width = size = lead.example[:2]
    is_turned = lead.turns_upright and own[:2] == size[::-1]
    if own[:2] == size or is_turned or min(own[:2]) > min(size):
        return
    sizes = f"{' x '.join(map(str, own))} beside {describe(lead.name)} of {height} x {width}"
    if own[1:] == size:
        raise MisfitError(f"it is {sizes}; {advice(source.name, 'mask:NHW')}, or 'CHW'")
    a, b = own[0] * width, own[1] * height
    if own[1:] in ((2,), (4,)):
        raise MisfitError(f"it is {sizes}; {advice(source.name, 'xyxy')}, or 'keypoints'")
    if lead not in moved and max(a, b) > _MOST_ASPECT_CHANGE * min(a, b):
        warn_once(
            source, f"is {sizes}; {advice(source.name, 'keypoints')}, or another kind, or 'image'"
        )
