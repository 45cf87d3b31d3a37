"""Where a build's records go, and the simplest such place: one store file, alone or as a shard."""

from __future__ import annotations

import errno
from pathlib import Path
from typing import Any, Protocol

from dlstore.building import positions
from dlstore.building.folders import Folder
from dlstore.building.inputs import Input
from dlstore.building.kinds import kinds_of
from dlstore.building.report import Report
from dlstore.building.settings import Settings
from dlstore.errors import SourceError
from dlstore.remote.urls import Url
from dlstore.store.kinds import for_manifest
from dlstore.store.metadata import stated
from dlstore.store.outputs import Progress, object_exists
from dlstore.store.storage import Storage


class Destination(Protocol):
    def add(self, record: Any, position: int, name: str | None) -> None: ...

    def commit(self) -> Storage: ...

    def abort(self) -> None: ...


class StoreFile:
    """One file. It is in its folder after `seal` and then `deliver`."""

    def __init__(
        self, folder: Folder, name: str, input: Input, settings: Settings, overwrite: bool
    ) -> None:
        self._folder, self._name, self._overwrite = folder, name, overwrite
        self._input = input
        self._settings = settings
        self.writer = folder.writer(
            name,
            overwrite,
            compression=settings.compress,
            names=settings.names or input.source.names,
            metadata=dict(settings.metadata),
        )

    def add(self, record: Any, position: int, name: str | None) -> None:
        self.writer.add_entry(record, positions.in_source(position), name)
        if position & positions.INEXACT:
            self.writer.manifest["inexact"] = True

    def seal(self) -> Storage:
        """Describes the store only now, since a source learns its metadata as it is read."""
        self.writer.metadata, keys = self._input.metadata(self._settings)
        self.writer.manifest.update(_manifest(self._input, self._settings))
        if keys != list(stated(self.writer.metadata, self.writer.manifest)):
            self.writer.manifest["stated"] = keys
        try:
            return self.writer.finish("read")
        except (TypeError, ValueError) as error:
            # The source's metadata is at fault: the user's own was checked at the start.
            raise SourceError(f"{self._input.label}: {error}") from error

    def deliver(self, sealed: Storage, progress: Progress) -> None:
        self._folder.deliver(sealed, self._name, self._overwrite, progress)

    def abort(self) -> None:
        self.writer.abort()


class SingleStore(StoreFile):
    def __init__(
        self, folder: Folder, name: str, input: Input, settings: Settings, report: Report
    ) -> None:
        super().__init__(folder, name, input, settings, settings.overwrite)
        self._report = report

    def commit(self) -> Storage:
        sealed = self.seal()
        with self._report.uploading(sealed) as progress:
            self.deliver(sealed, progress)
        return self._folder.open([self._name], for_user=True)


def _manifest(input: Input, settings: Settings) -> dict[str, Any]:
    history = {"format": input.format, **input.source.history}
    if settings.reencodes:
        from dlstore.building.reencoding import DEFAULT_QUALITY

        history["quality"] = int(settings.quality or DEFAULT_QUALITY)
    if settings.short_side:
        history["short_side"] = min(int(settings.short_side), history.get("short_side", 2**31))
    manifest: dict[str, Any] = {"build": history}
    if input.source.classes is not None:
        manifest["classes"] = list(input.source.classes)
    if kinds := kinds_of(input.source, settings):
        manifest["kinds"] = for_manifest(kinds, settings.names or input.source.names)
    if settings.has_transform and input.made_from:
        manifest["made_from"] = input.made_from
    if settings.link:
        manifest["link_root"] = input.source.link_root
    return manifest


def check_single_output(out: str | Url, overwrite: bool) -> None:
    """Fails before the source is read rather than after."""
    if isinstance(out, str) and (Path(out).is_dir() or out.endswith("/")):
        raise IsADirectoryError(errno.EISDIR, "is a folder; end with the store's name", out)
    exists = Path(out).exists() if isinstance(out, str) else object_exists(out)
    is_special = (
        exists and isinstance(out, str) and not (Path(out).is_file() or Path(out).is_symlink())
    )
    if is_special or (exists and Path(str(out)).suffix != ".dls"):
        raise FileExistsError(
            errno.EEXIST, "exists and is not a store; end with the store's name, OUT.dls", str(out)
        )
    if exists and not overwrite:
        raise FileExistsError(errno.EEXIST, "exists; --overwrite replaces it", str(out))
