"""What `decode=` asks for."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from dlstore.store.schema import Path, Schema
from dlstore.values.images import RELABEL
from dlstore.values.pillow import converted, open_image, open_unconverted
from dlstore.views.fields import FieldNames

Decode = bool | str | Mapping[Any, str]


class Modes(dict[Path, str]):
    """A `decode=` that has been checked, with paths in place of names."""


class Decoding:
    def __init__(self, decode: Decode, names: FieldNames) -> None:
        self.on_image: Callable[[bytes, str], Any] | None = open_image if decode else None
        #: The modes that the user named.
        self.modes = decode if isinstance(decode, Modes) else _modes(decode, names)
        #: Those, and the modes that the store marks for its other images.
        self.all_modes: dict[Path, str] = {}
        if not isinstance(decode, bool):
            # Images are opened as they are and converted once, so that no detour loses anything.
            self.on_image = open_unconverted
            marked = ((path, leaf.mode) for path, leaf in names.view.schema.leaves() if leaf.mode)
            self.all_modes = {p: m for p, m in marked if not m.startswith(RELABEL)} | self.modes
        self._conversions = [
            (key, mode) for path, mode in self.all_modes.items() for key in names.sample_paths(path)
        ]

    def __bool__(self) -> bool:
        return bool(self._conversions)

    def __call__(self, sample: Any) -> Any:
        for path, mode in self._conversions:
            sample = convert_at(sample, path, mode)
        return sample


def _modes(decode: Decode, names: FieldNames) -> Modes:
    modes = Modes()
    if isinstance(decode, bool):
        return modes
    if not isinstance(decode, Mapping | str):
        raise TypeError(f"decode must be True, False or a dict of modes, not {decode!r}")
    schema = names.view.schema
    if isinstance(decode, str) and schema.has_fields:
        raise TypeError(f"say which field is to be {decode!r}: decode={{field: {decode!r}}}")
    for field, mode in {None: decode}.items() if isinstance(decode, str) else decode.items():
        path = names.path(field)
        _check_mode(field, mode, schema.at(path))
        modes[path] = mode
    return modes


def convert_at(value: Any, path: Path, mode: str) -> Any:
    if not path:
        return _in_mode(value, mode)
    step: Any = path[0]
    if type(value) is dict and step in value:
        value[step] = convert_at(value[step], path[1:], mode)
    elif type(value) is tuple and step in range(len(value)):
        return (*value[:step], convert_at(value[step], path[1:], mode), *value[step + 1 :])
    return value


def _check_mode(field: Hashable, mode: str, schema: Schema) -> None:
    from PIL import Image

    if mode not in Image.MODES:
        raise ValueError(f"decode: {mode!r} is not a PIL mode, such as 'RGB' or 'L'")
    is_picture = schema.kind == "array" and (schema.shape is None or len(schema.shape) in (2, 3))
    if not is_picture and schema.kind not in ("image", "bytes", "mixed"):
        what = schema.kind + (f" of shape {schema.shape}" if schema.kind == "array" else "")
        raise ValueError(f"decode: field {field!r} holds {what}, which is no image")


def _in_mode(value: Any, mode: str) -> Any:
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
        return value.copy() if value.mode == mode else converted(value, mode)
    return converted(value, mode) if isinstance(value, Image.Image) else value
