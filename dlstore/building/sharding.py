"""The set that a build writes, and the one shard of it that each of many machines writes."""

from __future__ import annotations

import errno
from contextlib import suppress

from dlstore.building.appending import Append
from dlstore.building.destinations import StoreFile
from dlstore.building.folders import Folder
from dlstore.building.identity import identify
from dlstore.building.inputs import Input
from dlstore.building.recipes import recipe_of
from dlstore.building.report import Report
from dlstore.building.sets import SetFiles, is_store_name, set_name_of
from dlstore.building.settings import Settings
from dlstore.errors import Error
from dlstore.store.shards import DEFAULT_SET_NAME, ShardPlace, in_complete_sets
from dlstore.store.storage import Storage
from dlstore.support.callers import warn
from dlstore.support.text import counted, listed


class ShardSet(SetFiles):
    """With what tells this build's shards from those of another."""

    def __init__(self, folder: Folder, input: Input, settings: Settings) -> None:
        self.input, self.settings = input, settings
        #: Whether the records depend on Python code, so that a shard is kept only by its `recipe`.
        self.runs_code = settings.has_transform or input.is_python
        self.recipe = None
        if settings.has_transform or (input.is_python and settings.shard):
            # First, since running the code may change its state.
            self.recipe = recipe_of(settings.transform, input.given, dict(settings.metadata))
        self.identity = identify(input, settings, folder.scratch)
        self.append = Append(folder, input, settings, self.identity) if settings.append else None
        name = self.append.name if self.append else settings.set_name or DEFAULT_SET_NAME
        super().__init__(folder, name, input.source.notes)
        if not self.append:
            self._warn_if_it_renumbers()

    def _warn_if_it_renumbers(self) -> None:
        stores = filter(is_store_name, self.folder.names())
        sets = {set_name_of(name) or name.removesuffix(".dls") for name in stores}
        if self.name not in sets and (later := sorted(name for name in sets if name > self.name)):
            warn(
                f"the new set {self.name!r} sorts before {listed(later, 3)} in {self.folder}, so "
                "the folder's old records get other indices, and saved splits will not fit; "
                "--append (append=True) keeps them"
            )

    def new_shard(self, folder: Folder, name: str, overwrite: bool) -> StoreFile:
        store = StoreFile(folder, name, self.input, self.settings, overwrite)
        if self.append:
            store.writer.manifest["appended"] = self.identity.source_id
        return store

    def outdated(self, folder: Folder, prefix: str) -> list[str]:
        """The files that may have been written before the source last changed."""
        times = folder.times(prefix) if self.identity.changed_ns else {}
        return [name for name, time in times.items() if time < (self.identity.changed_ns or 0)]

    def open_own(self, folder: Folder, name: str) -> Storage | None:
        """None unless the shard is there, and has this build's id."""
        with suppress(Error, FileNotFoundError):
            if (storage := folder.open([name])).shards[0].set_id == self.identity.set_id:
                return storage
        return None

    def taken(self, number: int) -> FileExistsError:
        why = "exists; --overwrite replaces its set, and --set-name or --append adds another"
        if self.append:
            why = "is from another append that is not finished; --overwrite replaces that one alone"
        return FileExistsError(errno.EEXIST, why, self.folder.path(self.file(number)))


class OneShard:
    """`--shard I/N`."""

    def __init__(self, shards: ShardSet, number: int, count: int, report: Report) -> None:
        self._shards, self._number, self._count, self._report = shards, number, count, report
        self._name = name = shards.file(number)
        folder, numbers, overwrite = shards.folder, shards.numbers(), shards.settings.overwrite
        old = shards.open_own(folder, name) if number in numbers else None
        self._old = old.shards[0] if old else None
        self._replaces_outdated = bool(old and shards.outdated(folder, name))
        self._recipes = folder.below(f".{shards.name}.recipes")
        is_current = bool(old) and not (overwrite or self._replaces_outdated)
        #: Whether the shard comes from an earlier run of this very build. Nothing is written then.
        self.is_kept = is_current and self._has_same_code()
        if self.is_kept:
            return
        if shards.append and shards.append.earlier:
            raise shards.append.repeated()
        for other in [] if overwrite else numbers:
            if (other == number and not is_current) or other >= count:
                raise shards.taken(other)
        self._store = shards.new_shard(folder, name, overwrite or is_current)
        self._store.writer.set_place(ShardPlace(shards.identity.set_id, number, count))
        self.add = self._store.add
        self.abort = self._store.abort

    def _has_same_code(self) -> bool:
        """Recipes lie beside the shards, whose bytes must not depend on the state of a process."""
        if not self._shards.runs_code:
            return True
        recipe, old = self._shards.recipe, self._old
        return bool(recipe and old and self._recipes.holds(str(self._number), recipe + old.digest))

    def commit(self) -> Storage:
        shards, folder = self._shards, self._shards.folder
        if shards.append:
            shards.append.begin()
        if not self._old:  # An equal shard leaves the index right, and spares each rank a new one.
            shards.remove_index()
        sealed = self._store.seal()
        # The id is made from a sample of the source, so it may stay the same when records change.
        has_changed = self._old is not None and self._old.digest != sealed.shards[0].digest
        if has_changed:
            shards.remove_index()
            self._keep_apart_from_old_shards()
        folder.wait_past(shards.identity.changed_ns or 0)
        with self._report.uploading(sealed) as progress:
            self._store.deliver(sealed, progress)
        if shards.recipe:
            self._recipes.make()
            with self._recipes.new_file(str(self._number), True) as file:
                file.write(shards.recipe + sealed.shards[0].digest)
        folder.remove(shards.file(n) for n in reversed(shards.numbers()) if n >= self._count)
        if has_changed:
            shards.remove_index()  # Another rank may have made one from the old shard.
        self.index_if_complete()
        return self.open()

    def open(self) -> Storage:
        return self._shards.folder.open([self._name], for_user=True)

    def index_if_complete(self) -> None:
        """Each rank asks, so most must learn from a listing and one header that it is too early."""
        shards, folder, prefix = self._shards, self._shards.folder, f"{self._shards.name}-"
        names = list(map(shards.file, range(self._count)))
        try:
            while len(names) > 1 and len(shards.numbers()) == len(names) and not shards.has_index():
                before, times = folder.versions(prefix), folder.times(prefix)
                if not shards.open_own(folder, min(names, key=lambda name: times.get(name, 0))):
                    return
                storage = folder.open(names)
                in_complete_sets(storage.shards)
                shards.write_index(storage, rank=self._number)
                if folder.versions(prefix) == before:
                    break
                shards.remove_index()  # Another rank has replaced its shard meanwhile.
            if shards.append and (len(names) == 1 or shards.has_index()):
                shards.append.end()
        except (Error, FileNotFoundError):
            return  # The rank that completes the set writes it.
        except OSError as error:
            shards.note_no_index(error)

    def _keep_apart_from_old_shards(self) -> None:
        shards, folder = self._shards, self._shards.folder
        others = set(map(shards.file, shards.numbers())) - {self._name}
        if outdated := others.intersection(shards.outdated(folder, f"{shards.name}-")):
            folder.remove(outdated)
            shards.notes.append(
                f"Removed {counted(len(outdated), 'shard')} from before the source changed, so "
                "that the set does not open until every shard is new."
            )
        elif others and not self._replaces_outdated:
            # The change lies in Python code, or in files that the source only names.
            self._report.caution(
                "This shard has changed, and nothing shows whether the others are old: "
                "do not use the set until every shard is built again."
            )
