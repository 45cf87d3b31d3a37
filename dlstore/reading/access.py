"""Reading one field, of one record or of all, without making samples."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from dlstore.reading import columns
from dlstore.reading.batching import Batcher, BatchLayout
from dlstore.reading.fields import WHOLE
from dlstore.reading.inspection import Inspection, Overridable
from dlstore.reading.patches import read_patch
from dlstore.reading.samples import Decode, Decoding
from dlstore.selection import Indices, as_positions
from dlstore.support.lazy import cached_property

_FOR_EACH_RECORD = ("targets", "samples", "source_index")


class FieldAccess(Inspection):
    """The part of ArenaDataset that reads single fields. Transforms do not apply to them."""

    _decode_option: Decode

    def buffer(self, index: int, field: Hashable = WHOLE) -> memoryview:
        """The bytes of an array, text, bytes or image field: read-only, and not copied."""
        finder = self._field_names.finder(self._field_names.path(field))
        try:
            return self._arena.buffer(self._arena_number(index), finder)
        except KeyError:
            raise self._misfit(index, field, "an array, text, bytes or an image") from None

    def read(self, index: int, field: Any = WHOLE, part: Any = WHOLE) -> Any:
        """A copy of `ds[index][field][part]` that reads only that part of the array."""
        if part is WHOLE:
            field, part = (field, ...) if self._schema.has_fields else (WHOLE, field)
        finder = self._field_names.finder(self._field_names.path(field))
        try:
            return read_patch(
                self._arena, self._arena_number(index), finder, ... if part is WHOLE else part
            )
        except KeyError:
            raise self._misfit(index, field, "an array") from None

    def _misfit(self, index: int, field: Hashable, wanted: str) -> Exception:
        finder = self._field_names.finder(self._field_names.path(field))
        ((value,),) = self._arena.values(self._locate([index]), finder, None, False)
        subject = f"record {index}" + ("" if field is WHOLE else f", field {field!r}")
        if value is None:
            return KeyError(f"{subject} has no value")
        return TypeError(f"{subject} is {type(value).__name__}, not {wanted}")

    def column(self, field: Hashable = WHOLE) -> Any:
        """One field of all records: an array where a batch would stack it, or else a list."""
        path = self._field_names.path(field)
        if (stored := columns.scalars(self._storage, path, self._selection)) is not None:
            return stored
        batcher = Batcher(self._arena, BatchLayout(self._schema, [path], self._decoding))
        return batcher.arrays(self._locate(range(super().__len__())))[0]

    def lengths(self, field: Hashable = WHOLE) -> Indices:
        """`len` of one field of all records. For arrays and lists, the records are not read."""
        return columns.lengths(self._storage, self._field_names.path(field), self._selection)

    @Overridable
    def targets(self) -> Any:
        """Each record's label: the field of that name, or else a tuple's second item."""
        if "targets" not in self._known_facts:
            if (field := self._field_names.label()) is WHOLE:
                raise AttributeError(
                    "no field is named 'label', so there are no targets; use column()"
                )
            self._known_facts["targets"] = self.column(field)
        return self._known_facts["targets"]

    @Overridable
    def samples(self) -> Sequence[tuple[str | None, Any]]:
        """Each record's name in its source, such as a relative path, and its target or None."""
        return columns.NamedTargets(self._arena, self._selection, getattr(self, "targets", None))

    def _assigned_for(self, key: slice | Sequence[int]) -> dict[str, Any]:
        """A part's share of the values for each record that the user has assigned over ours."""
        shares = {}
        for name in _FOR_EACH_RECORD:
            values: Any = vars(self).get(name)
            if hasattr(values, "__len__") and len(values) == len(self._selection):
                chosen = as_positions(range(len(values))[key] if isinstance(key, slice) else key)
                if hasattr(values, "shape"):
                    shares[name] = getattr(values, "iloc", values)[chosen]
                elif isinstance(values, Sequence):
                    shares[name] = [values[i] for i in chosen]
        return shares

    @cached_property
    def _decoding(self) -> Decoding:
        return Decoding(self._decode_option, self._field_names, lambda: self._storage.schema)
