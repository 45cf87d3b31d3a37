"""The kinds that torchvision's tv_tensors stand for, noted as records are written."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from dlstore.store.kinds import Names, field_of
from dlstore.store.schema import Path
from dlstore.values import encoding
from dlstore.values.kinds import BOX_FORMATS, Kind, parse_kind
from dlstore.values.nested import PLAIN
from dlstore.values.torchvision import tv_type

_ANNOTATIONS = ("BoundingBoxes", "KeyPoints", "Mask")
#: The keys of torchvision's detection targets that have a row for each box.
_PER_BOX = ("labels", "area", "iscrowd")
#: Stands in a path for a place in a list, which can have no kind.
_IN_A_LIST = ...


class InferredKinds:
    """It refuses nothing: a field whose records disagree gets no kind, and `tell` says so."""

    def __init__(self, given: Collection[Path], names: Names, tell: Callable[[str], None]) -> None:
        self._given, self._names, self._tell = given, names, tell
        #: For each field, the kinds that fit all its values so far, the likeliest first.
        self._fitting: dict[Path, list[str]] = {}
        self._mark = encoding.last_tv_tensor

    def note(self, record: Any) -> bool:
        """For a record that has just been encoded. Tells whether it may have held a tv_tensor."""
        if self._mark == encoding.last_tv_tensor:
            return False
        self._mark = encoding.last_tv_tensor
        arrays = dict(_arrays(record, ()))
        types = {path: tv_type(value) for path, value in arrays.items()}
        if any(name in _ANNOTATIONS for name in types.values()):
            for path in arrays:
                fits = None if path in self._given else _kinds(path, arrays, types)
                if fits is not None:
                    self._narrow(path, [] if _IN_A_LIST in path else fits, types[path])
        return True

    def kinds(self) -> dict[Path, Kind]:
        return {path: parse_kind(fits[0]) for path, fits in self._fitting.items() if fits}

    def _narrow(self, path: Path, fits: list[str], type_name: str) -> None:
        before = self._fitting.get(path)
        self._fitting[path] = left = fits if before is None else [k for k in before if k in fits]
        if not left and before != [] and type_name in _ANNOTATIONS:
            why = "no kind describes it"
            if _IN_A_LIST in path:
                path, why = path[: path.index(_IN_A_LIST)], "it is in a list"
            elif before and fits:
                why = f"it is {before[0]!r} in one record and {fits[0]!r} in another"
            place = f"field {field_of(path, self._names)!r}" if path else "the records"
            self._tell(
                f"the {type_name} in {place} is stored as a plain array, which will not move "
                f"with its image, since {why}"
            )


def _arrays(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if type(value) in PLAIN:
        return
    if hasattr(value, "shape"):
        yield path, value
    elif type(value) is list:
        for item in value[:1]:
            yield from _arrays(item, (*path, _IN_A_LIST))
    elif type(value := encoding.as_plain(value)) in (dict, tuple):
        for key, item in value.items() if type(value) is dict else enumerate(value):
            yield from _arrays(item, (*path, key))


def _kinds(path: Path, arrays: dict[Path, Any], types: dict[Path, str]) -> list[str] | None:
    """Those that fit one array of a record; None where it says nothing."""
    value, name = arrays[path], types[path]
    shape = tuple(value.shape)
    if name == "BoundingBoxes":
        return [each for each in BOX_FORMATS if each == value.format.value.lower()]
    if name == "KeyPoints":
        return ["keypoints"] * (len(shape) in (2, 3))
    if name == "Mask" and len(shape) != 3:
        return ["mask"] * (len(shape) == 2)
    counts = {at[:-1]: len(arrays[at]) for at in arrays if types[at] == "BoundingBoxes"}
    if name == "Mask":
        per_box = shape[0] != 1 or 1 in counts.values()
        return ["mask:NHW"] * per_box + ["mask:CHW"] * (shape[0] == 1)
    if name in ("Image", "Video"):
        return {3: ["CHW"], 4: ["TCHW"]}.get(len(shape), [])
    if path and path[-1] in _PER_BOX and path[:-1] in counts:
        return ["labels"] * (shape[:1] == (counts[path[:-1]],))
    # As after PILToTensor or ToTensor.
    sizes = [
        tuple(getattr(each, "canvas_size", each.shape[-2:]))
        for at, each in arrays.items()
        if types[at] in _ANNOTATIONS
    ]
    return ["CHW"] if len(shape) == 3 and shape[0] in (1, 3) and shape[1:] in sizes else None
