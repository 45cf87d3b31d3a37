"""The kinds that a build gives its store: the source's own, and over them the user's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dlstore.building.settings import Settings, SettingsError, as_settings_error
from dlstore.sources.base import Doubt, Source
from dlstore.store.inferred_kinds import InferredKinds
from dlstore.store.kinds import KindCheck, by_path, field_of
from dlstore.store.schema import Path
from dlstore.values.kinds import Kind


def kinds_of(source: Source, settings: Settings) -> dict[Path, Kind]:
    names = settings.names or source.names
    return by_path(source.kinds, source.names) | by_path(settings.kinds, names)


def check_resizing(source: Source, settings: Settings) -> None:
    for path, kind in kinds_of(source, settings).items() if settings.short_side else ():
        if path and kind.role in ("mask", "boxes", "keypoints"):
            field = field_of(path, settings.names or source.names)
            raise SettingsError(
                f"--short-side would shrink the images but not {field!r}, whose kind is '{kind}'; "
                "resize them together with ops as they load. --quality alone keeps the sizes"
            )


class BuildKindInference:
    """Adds the kinds of tv_tensors to the source's own, in time for each store's manifest."""

    def __init__(self, source: Source, settings: Settings, earlier: Mapping[Path, Kind]) -> None:
        """`earlier` are those of the stores that it appends to, which must not be contradicted."""
        self._source, self._own, self._earlier = source, source.kinds, earlier
        self._names = settings.names or source.names
        self._inferred = InferredKinds(kinds_of(source, settings), self._names, self._tell)

    def note(self, record: Any) -> None:
        if not self._inferred.note(record):
            return
        found = {}
        for path, kind in self._inferred.kinds().items():
            found[field_of(path, None)] = old = self._earlier.get(path, kind)
            if old != kind:
                field = field_of(path, self._names)
                self._tell(f"field {field!r} is '{kind}', but is read as the older sets' '{old}'")
        self._source.kinds = {**found, **self._own}

    def _tell(self, message: str) -> None:
        if (note := Doubt(f"Kinds: {message}.")) not in self._source.notes:
            self._source.notes.append(note)


class BuildKindCheck:
    """A record that does not fit is a bad entry, but a kind that names no field ends the build.

    It sees the records in the source's order, and so before a shuffle has read them all.
    """

    def __init__(self, source: Source, settings: Settings) -> None:
        names, kinds = settings.names or source.names, kinds_of(source, settings)
        required = list(by_path(settings.kinds, names))
        with as_settings_error():
            self._check = KindCheck(kinds, names, required) if kinds else None

    def fault_of(self, record: Any) -> str:
        if not self._check:
            return ""
        try:
            self._check.check_record(record)
        except ValueError as error:
            return str(error)
        finally:
            with as_settings_error():
                self._check.check_fields()
        return ""

    def finish(self) -> None:
        if self._check:
            with as_settings_error():
                self._check.check_fields(is_last=True)
