"""`--append`: a new set, with a name that sorts after those in the folder."""

from __future__ import annotations

import errno
import os
from contextlib import suppress

from dlstore.building.folders import Folder
from dlstore.building.identity import Identity
from dlstore.building.inputs import Input
from dlstore.building.kinds import kinds_of
from dlstore.building.sets import is_store_name
from dlstore.building.settings import Settings, SettingsError
from dlstore.errors import FormatError
from dlstore.store import metadata
from dlstore.store.schema import Path
from dlstore.store.shards import DEFAULT_SET_NAME, marker_name, name_after
from dlstore.store.storage import Storage, class_list
from dlstore.values.kinds import Kind
from dlstore.views.kinds import stored
from dlstore.views.shards import Shards


class Append:
    def __init__(
        self, folder: Folder, input: Input, settings: Settings, identity: Identity
    ) -> None:
        self._folder, self._input, self._settings = folder, input, settings
        old = self._open()
        #: Those of the stores that are there.
        self.kinds: dict[Path, Kind] = {}
        sets = {os.path.basename(old.shards[i].set_name): i for i in old.ends} if old else {}
        #: The set that holds this source already. A name of its own lets the user add it again.
        self.earlier = None
        for name, end in sets.items() if old else ():
            assert old
            source_id = old.document(end, "manifest").get("appended")
            is_same = old.shards[end].set_id == identity.set_id or source_id == identity.source_id
            if is_same and settings.set_name in (None, name):
                self.earlier = name
        self.name = (
            self.earlier
            or settings.set_name
            or (name_after(max(sets)) if sets else DEFAULT_SET_NAME)
        )
        if self.earlier or not old:
            return
        if self.name <= max(sets):
            raise SettingsError(
                f"sets open in the order of their names, so --append needs a --set-name after "
                f"{max(sets)!r}, or none"
            )
        self._check_agreement(old)

    def repeated(self) -> FileExistsError:
        return FileExistsError(
            errno.EEXIST,
            f"seems to hold {self._input.label} already, as the set {self.name!r}; to append it "
            "all the same, give it a new --set-name",
            str(self._folder),
        )

    def begin(self) -> None:
        """Until `end`, the folder opens without the set for as long as that lacks a shard."""
        rank = self._settings.shard[0] if self._settings.shard else 0
        with self._folder.new_file(marker_name(self.name), True, rank=rank) as marker:
            marker.write(b"`dlstore build --append` removes this file when its set is complete.\n")

    def end(self) -> None:
        with suppress(OSError):  # A complete set opens in spite of it.
            self._folder.remove([marker_name(self.name)])

    def result(self) -> Storage:
        return self._folder.open_all(for_user=True)

    def _open(self) -> Storage | None:
        """The stores that the folder opens with, or would if any were complete."""
        names = self._folder.names()
        stores = list(filter(is_store_name, names))
        if not stores:
            return None
        try:
            return self._folder.open_all()
        except FormatError:
            if all(marker_name(name.rpartition("-")[0]) in names for name in stores):
                return None
            raise

    def _check_agreement(self, old: Storage) -> None:
        """Refuses what would keep the folder from opening."""
        source, settings = self._input.source, self._settings
        given, stated = self._input.metadata(settings)
        names = settings.names or source.names
        labelling = old.labelling(old.ends[-1])
        is_optional = self._input.is_python and "class_names" in given and not settings.classes
        if is_optional and labelling["class lists"] is None:
            source.classes = None  # Earlier releases left out a Hugging Face dataset's classes.
        classes = given.get("classes") if source.classes is None else source.classes
        new = {"class lists": class_list(classes), "field names": list(names) if names else None}
        faults = [w for w, v in labelling.items() if repr(v) != repr(new[w])]
        self.kinds = kinds = stored(Shards(old))
        if any(kinds.get(path, kind) != kind for path, kind in kinds_of(source, settings).items()):
            faults.append("kinds")
        if faults:
            can_renumber = "class lists" in faults and labelling["class lists"] and source.classes
            hint = f"; --classes {self._folder} numbers the labels as there" if can_renumber else ""
            raise FormatError(
                f"{self._folder} and {self._input.label} have different {' and '.join(faults)}, "
                f"so they cannot be one dataset; nothing was appended{hint}"
            )
        ours = {key: given[key] for key in stated}
        metadata.warn_if_different(
            [(str(self._folder), old.stated_metadata), (f"the new set {self.name!r}", ours)]
        )
