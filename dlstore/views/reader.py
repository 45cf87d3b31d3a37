"""A view, and how its records become samples."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from dlstore import _core
from dlstore.store import handles
from dlstore.store.schema import Path
from dlstore.store.storage import class_list
from dlstore.values.images import linked_image, marked_image
from dlstore.values.kinds import Kind
from dlstore.views.base import View
from dlstore.views.decoding import Decode, Decoding
from dlstore.views.fields import WHOLE, FieldNames
from dlstore.views.kinds import Declared, Kinds, declared
from dlstore.views.patches import read_patch
from dlstore.views.shards import Shards


class Reader:
    """Transforms do not apply here. `ArenaDataset` documents the arguments."""

    def __init__(
        self,
        view: View,
        fields: Iterable[Hashable] | None = None,
        decode: Decode = True,
        kinds: Kinds | Declared = None,
    ) -> None:
        self.view, self.decode = view, decode
        self.names = FieldNames(view, fields)
        self.decoding = Decoding(decode, self.names)
        self.declared = declared(kinds, self.names)
        paths = self.names.chosen_paths
        #: What samples are read from.
        self.needed = view if paths is None else view.narrowed(paths)
        self.fields = None if paths is None else _core.Fields(*paths)
        #: Set when its dataset is closed, for the loaders that still have it.
        self.is_closed = False

    def over(self, view: View) -> Reader:
        """With the same options, for other records of the same structure."""
        return Reader(view, self.names.chosen, self.decode, self.declared)

    def close(self) -> None:
        self.is_closed = True
        if handles.kept:
            handles.kept.difference_update(store.storage for store in self.view.find(Shards))

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self.view, self.names.chosen, self.decode, self.declared)

    def kinds(self) -> dict[Path, Kind]:
        return self.view.kinds | self.declared

    def classes(self) -> list[Any] | None:
        stored = self.view.manifest.get("classes")
        return class_list(self.view.metadata.get("classes") if stored is None else stored)

    def stored(self, index: int, keep_links: bool = False) -> Any:
        """The record as a Writer would take it again. A linked file is read unless `keep_links`."""
        root = self.view.manifest.get("link_root") if keep_links else None
        on_link = None if root is None else functools.partial(linked_image, root=root)
        core = self.view.core
        return core.values(core.indices([index]), None, marked_image, False, None, on_link)[0]

    def buffer(self, index: int, field: Hashable) -> memoryview:
        wanted = "an array, text, bytes or an image"
        return self._in_field(self.view.core.buffer, index, field, wanted)  # type: ignore[no-any-return]

    def patch(self, index: int, field: Any, part: Any) -> Any:
        if part is WHOLE:
            field, part = (field, ...) if self.view.schema.has_fields else (WHOLE, field)
        read = functools.partial(read_patch, self.view.core, part=... if part is WHOLE else part)
        return self._in_field(read, index, field, "an array")

    def _in_field(self, read: Callable[..., Any], index: int, field: Hashable, wanted: str) -> Any:
        core, finder = self.view.core, self.names.finder(self.names.path(field))
        try:
            return read(as_index(index), finder)
        except KeyError:
            ((value,),) = core.values(core.indices([index]), finder, None, False)
        subject = f"record {index}" + ("" if field is WHOLE else f", field {field!r}")
        if value is None:
            raise KeyError(f"{subject} has no value")
        raise TypeError(f"{subject} is {type(value).__name__}, not {wanted}")


def as_index(key: Any) -> int:
    """Python takes False for 0, and comparing a list of text with a string gives False."""
    if type(key) is bool or str(getattr(key, "dtype", "")) in ("bool", "torch.bool"):
        raise TypeError(
            f"an index must be an integer, not {bool(key)}. To filter on text, ask for the column "
            'as an array: ds[ds.column("lang", dtype=str) == "en"]'
        )
    return operator.index(key)
