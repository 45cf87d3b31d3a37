"""A dataset's `transform`, `target_transform` and `transforms`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dlstore.store.schema import Path, Schema
from dlstore.support.callers import warn
from dlstore.values.kinds import Kind
from dlstore.values.torchvision import v2_name, v2_steps
from dlstore.views.annotations import unmoved_annotations
from dlstore.views.fields import name_of
from dlstore.views.reader import Reader
from dlstore.views.typed_samples import MOVING, Typed, moves, needs_types

Transform = Callable[..., Any]

# The first steps with which torchvision's v2 transforms do take an array.
_TAKE_ARRAYS = ("ToImage", "ToPILImage", "ToTensor", "Lambda")


class Transforms(NamedTuple):
    transform: Transform | None = None
    target_transform: Transform | None = None
    transforms: Transform | None = None

    def __bool__(self) -> bool:
        return not (self.transform is self.target_transform is self.transforms is None)

    def completed_by(self, parts: Sequence[Transforms]) -> Transforms:
        """A step that is not given is the one that all the parts have."""
        if self.transforms is not None:
            return self
        given = {name: step for name, step in self._asdict().items() if step is not None}
        parts = [part._replace(**given) for part in parts]
        if any(part != parts[0] for part in parts):
            raise ValueError(
                "the datasets have different transforms; pass transform= to use one for all, "
                "or keep each one's own with ConcatDataset"
            )
        return parts[0]

    def after(self, reader: Reader) -> Transform | None:
        """What turns a record into a sample; None if nothing has to."""
        decoding, call = reader.decoding, self._typed(reader) if self else None
        if decoding and call:
            return lambda record: call(decoding(record))
        return decoding.__call__ if decoding else call

    def _typed(self, reader: Reader) -> Transform:
        """Itself, with tv_tensors for the v2 transforms that get boxes, keypoints or masks."""
        if self.transforms is not None:
            kinds = _kinds_for(self.transforms, reader, None)
            return _OnFields(self.transforms, kinds) if kinds else self.__call__
        steps = (
            Typed(step, kinds, False) if (kinds := _kinds_for(step, reader, at)) else step
            for at, step in enumerate(self[:2])
        )
        return Transforms(*steps).__call__

    def _warn_of_leftovers(self, reader: Reader) -> None:
        names, kinds = reader.names, reader.kinds()
        first = self.transform if self.transforms is None else self.transforms
        takes_all = self.transforms is not None or names.sample_schema().kind != "tuple"
        if self.target_transform is not None:  # it may do what is missing
            return
        if not v2_name(first):
            if takes_all and _any_moves(_sample_kinds(reader)):
                warn(
                    f"{type(first).__name__} gets boxes, keypoints and masks as they are stored, "
                    "and its v2 transform moves only tv_tensors; unless it makes those, pass "
                    "its .transforms instead, in a v2.Compose"
                )
            return
        if not takes_all or all(map(v2_name, v2_steps(first))):
            for message in unmoved_annotations(names, kinds):
                warn(f"transform: {message}")
        for path, kind in () if takes_all else kinds.items():
            if kind.role in MOVING and any(at[0] != 0 for at in names.sample_paths(path)):
                warn(
                    f"transform: field {name_of(reader.view, path)!r} is {str(kind)!r}, but does "
                    "not move with the image. Pass the transform as transforms=, or leave the "
                    "field out with fields="
                )

    def check(self, reader: Reader) -> None:
        names, modes = reader.names, reader.decoding.modes
        for name, step in zip(self._fields, self, strict=True):
            if step is not None and not callable(step):
                hint = "; dlstore's ops go to Loader(ops=...)" if _holds_ops(step) else ""
                raise TypeError(f"{name} must be callable, not {type(step).__name__}{hint}")
        if self.transforms is not None and any(step is not None for step in self[:2]):
            raise ValueError("give either transforms, or transform and target_transform")
        schema = names.sample_schema()
        is_pair = schema.kind == "tuple" and len(schema.children) > 1
        if any(step is not None for step in self[1:]) and not is_pair and schema.kind != "mixed":
            raise _needs_a_pair(schema.kind)
        taken = schema.at((0,)) if schema.kind == "tuple" else schema
        first = self.transform if self.transforms is None else self.transforms
        if moves(first if v2_name(first) else getattr(first, "transforms", None)):
            self._warn_of_leftovers(reader)
        skips = not modes and _has_only_arrays(taken) and _skips_arrays(first)
        if skips and not _kinds_for(first, reader, 0 if self.transforms is None else None):
            field = next(iter(names.chosen or names.stored), None)
            warnings.warn(
                "torchvision's v2 transforms leave NumPy arrays as they are; pass "
                f"decode={{{field!r}: 'RGB'}} (or 'L') to give them PIL images",
                stacklevel=5,
            )

    def __call__(self, record: Any) -> Any:
        transform, target_transform, transforms = self
        is_tuple = type(record) is tuple and len(record) > 0
        if target_transform is None and transforms is None and transform is not None:
            return (transform(record[0]), *record[1:]) if is_tuple else transform(record)
        if not is_tuple or len(record) < 2:
            raise _needs_a_pair(type(record).__name__)
        first, second, *rest = record
        if transforms is not None:
            first, second = transforms(first, second)
        if transform is not None:
            first = transform(first)
        if target_transform is not None:
            second = target_transform(second)
        return first, second, *rest


class _OnFields:
    """`transforms`, which gets any later field that belongs to the image too."""

    def __init__(self, transform: Transform, kinds: Mapping[Path, Kind]) -> None:
        later = {path[0] for path, kind in kinds.items() if path and kind.role != "image"}
        self._places = sorted({0, 1, *(at for at in later if type(at) is int)})
        moved = {
            (new, *path): kind
            for new, old in enumerate(self._places)
            for path, kind in _within(kinds, old).items()
        }
        self._typed = Typed(transform, moved, True)

    def __call__(self, record: Any) -> Any:
        if type(record) is not tuple or len(record) <= self._places[-1]:
            raise _needs_a_pair(type(record).__name__)
        results = self._typed(tuple(record[at] for at in self._places))
        new = dict(zip(self._places, results, strict=True))
        return tuple(new.get(at, item) for at, item in enumerate(record))


def _sample_kinds(reader: Reader) -> dict[Path, Kind]:
    found = reader.kinds().items()
    return {at: kind for path, kind in found for at in reader.names.sample_paths(path)}


def _within(kinds: Mapping[Path, Kind], position: int) -> dict[Path, Kind]:
    return {path[1:]: kind for path, kind in kinds.items() if path[:1] == (position,)}


def _any_moves(kinds: Mapping[Path, Kind]) -> bool:
    return any(kind.role in MOVING for kind in kinds.values())


def _kinds_for(step: Any, reader: Reader, position: int | None) -> dict[Path, Kind]:
    """Those in what a step gets, which may be one position of a tuple; none if it needs none."""
    kinds = _sample_kinds(reader) if needs_types(step) else {}
    if kinds and position is not None and reader.names.sample_schema().kind == "tuple":
        kinds = _within(kinds, position)
    return kinds if _any_moves(kinds) else {}


def _holds_ops(value: object) -> bool:
    if isinstance(value, list | tuple | dict):
        return any(map(_holds_ops, value.values() if isinstance(value, dict) else value))
    return type(value).__module__.startswith("dlstore.ops.")


def _needs_a_pair(kind: str) -> Exception:
    return ValueError(
        f"target_transform and transforms need records that are tuples of two or more, not {kind}; "
        "use transform, or choose two fields with fields="
    )


def _has_only_arrays(schema: Schema) -> bool:
    kinds = {schema.kind, *(child.kind for child in schema.children.values())}
    return "array" in kinds and "image" not in kinds


def _skips_arrays(step: Any) -> bool:
    while type(step).__name__ == "Compose" and getattr(step, "transforms", None):
        step = step.transforms[0]
    kind = type(step)
    return kind.__module__.startswith("torchvision.transforms.v2") and (
        kind.__name__ not in _TAKE_ARRAYS
    )
