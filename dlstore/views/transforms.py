"""A dataset's `transform`, `target_transform` and `transforms`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dlstore.store.schema import Path, Schema
from dlstore.views.decoding import Decoding
from dlstore.views.fields import FieldNames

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

    def after(self, decoding: Decoding) -> Transform | None:
        """What turns a record into a sample; None if nothing has to."""
        if decoding and self:
            return lambda record: self(decoding(record))
        return decoding.__call__ if decoding else self.__call__ if self else None

    def check(self, names: FieldNames, modes: Mapping[Path, str]) -> None:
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
        if not modes and _has_only_arrays(taken) and _skips_arrays(first):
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
