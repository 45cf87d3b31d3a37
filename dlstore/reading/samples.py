"""From a record to a sample: image modes, then transforms."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from dlstore.images import RELABEL, open_image, open_unconverted
from dlstore.reading.fields import FieldNames
from dlstore.store.schema import Path, Schema

Transform = Callable[..., Any]
Decode = bool | str | Mapping[Hashable, str]

# The first steps with which torchvision's v2 transforms do take an array.
_TAKE_ARRAYS = ("ToImage", "ToPILImage", "ToTensor", "Lambda")


class Transforms(NamedTuple):
    transform: Transform | None = None
    target_transform: Transform | None = None
    transforms: Transform | None = None

    def __bool__(self) -> bool:
        return any(step is not None for step in self)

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


class Decoding:
    """What `decode=` asks for."""

    def __init__(self, decode: Decode, names: FieldNames, schema: Callable[[], Schema]) -> None:
        self.on_image: Callable[[bytes, str], Any] | None = open_image if decode else None
        #: By the path of the stored field, the modes that the user named.
        self.modes: dict[Path, str] = {}
        #: Those, and the modes that the store marks for its other images.
        self.all_modes: dict[Path, str] = {}
        self._conversions: list[tuple[Path, str]] = []
        if isinstance(decode, bool):
            return
        if not isinstance(decode, Mapping | str):
            raise TypeError(f"decode must be True, False or a dict of modes, not {decode!r}")
        wanted = {None: decode} if isinstance(decode, str) else decode
        if isinstance(decode, str) and schema().has_fields:
            raise TypeError(f"say which field is to be {decode!r}: decode={{field: {decode!r}}}")
        for field, mode in wanted.items():
            path = names.path(field)
            _check_mode(field, mode, schema().at(path))
            self.modes[path] = mode
        # Images are opened as they are and converted once, so that no detour loses anything.
        self.on_image = open_unconverted
        marked: dict[Path, str] = {
            (key,): child.mode
            for key, child in schema().children.items()
            if child.mode and not child.mode.startswith(RELABEL)
        }
        self.all_modes = marked | self.modes
        self._conversions = [
            (key, mode) for path, mode in self.all_modes.items() for key in names.sample_keys(path)
        ]

    def __bool__(self) -> bool:
        return bool(self._conversions)

    def __call__(self, record: Any) -> Any:
        is_tuple = type(record) is tuple
        changed: Any = list(record) if is_tuple else record
        present = range(len(record)) if is_tuple else record if type(record) is dict else ()
        for key, mode in self._conversions:
            if not key:
                return in_mode(record, mode)
            (step,) = key
            if step in present:
                changed[step] = in_mode(changed[step], mode)
        return tuple(changed) if is_tuple else changed


def _check_mode(field: Hashable, mode: str, schema: Schema) -> None:
    from PIL import Image

    if mode not in Image.MODES:
        raise ValueError(f"decode: {mode!r} is not a PIL mode, such as 'RGB' or 'L'")
    is_picture = schema.kind == "array" and (schema.shape is None or len(schema.shape) in (2, 3))
    if not is_picture and schema.kind not in ("image", "bytes", "mixed"):
        what = schema.kind + (f" of shape {schema.shape}" if schema.kind == "array" else "")
        raise ValueError(f"decode: field {field!r} holds {what}, which is no image")


def in_mode(value: Any, mode: str) -> Any:
    from PIL import Image

    if isinstance(value, bytes):
        return open_image(value, mode)
    if isinstance(value, np.ndarray):
        try:
            value = Image.fromarray(value[..., 0] if value.shape[2:] == (1,) else value)
        except TypeError:
            raise ValueError(
                f"decode: PIL has no mode for {value.dtype} of shape {value.shape}; "
                "images are H x W, or H x W x C of uint8"
            ) from None
        # The image may share the array's memory, which PIL would then refuse to change.
        return value.convert(mode)
    return value.convert(mode) if isinstance(value, Image.Image) and value.mode != mode else value


def finisher(decoding: Decoding, transforms: Transforms) -> Callable[[Any], Any] | None:
    if decoding and transforms:
        return lambda record: transforms(decoding(record))
    return decoding.__call__ if decoding else transforms.__call__ if transforms else None
