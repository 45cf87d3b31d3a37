"""The kinds that a build gives its store: the source's own, and over them the user's."""

from __future__ import annotations

from typing import Any

from dlstore.building.settings import Settings, SettingsError, as_settings_error
from dlstore.sources.base import Source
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
