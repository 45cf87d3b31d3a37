"""The files of one set in a folder: replacing them without a mixture, and keeping their index."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from dlstore.building.folders import Folder
from dlstore.errors import Error
from dlstore.store import set_index
from dlstore.store.shards import shard_name
from dlstore.store.storage import Storage
from dlstore.support.text import describe_error, listed


def is_store_name(name: str) -> bool:
    """Whether a file of this name opens with its folder."""
    return name.endswith(".dls") and not name.startswith(".")


def set_name_of(name: str) -> str:
    """Empty unless the name is that of a shard."""
    return found[1] if (found := re.fullmatch(r"(.+)-\d{5,}\.dls", name)) else ""


def notes_on_joining(folder: Folder, name: str) -> Iterator[str]:
    """For a single store that was put beside shards, which are opened by their folder's name."""
    if not is_store_name(name):
        return
    with suppress(OSError):  # One may write where one may not list.
        others = (other for other in folder.names() if other != name and other[0] != ".")
        if sets := sorted(set(map(set_name_of, others)) - {"", set_name_of(name)}):
            yield (
                f"The folder also holds the {'sets' if sets[1:] else 'set'} {listed(sets, 3)}. "
                f"{name} now opens with those shards, as one dataset; move it if that is not meant."
            )


class SetFiles:
    def __init__(self, folder: Folder, name: str, notes: list[str]) -> None:
        """`notes` gets what the user must be told, a sentence each."""
        self.folder, self.name, self.notes = folder, name, notes
        self._index = set_index.name_of(name)
        self._pattern = re.compile(re.escape(name) + r"-(\d{5,})\.dls")

    def file(self, number: int) -> str:
        return shard_name(self.name, number)

    def numbers(self, among: Iterable[str] | None = None) -> list[int]:
        names = self.folder.names(f"{self.name}-") if among is None else among
        return sorted(int(match[1]) for match in map(self._pattern.fullmatch, names) if match)

    def replace(self, staging: Folder, staged: Mapping[str, str], kept: Collection[str]) -> None:
        """Makes the set consist of the staged files, under their new names, and the kept ones.

        A set opens only if all its shards are there. So the old last shard is removed first and
        one new shard is held back to the end: a crash leaves no mixed set, even with equal ids.
        """
        folder, moves = self.folder, list(staged.items())
        old = [name for name in map(self.file, self.numbers()) if name not in kept]
        surplus = set(old) - set(staged.values())
        if not (moves or surplus):
            return
        self.remove_index()
        # Shard 0 stays until it is replaced, or else the folder would open without this set.
        old = [name for name in old if name != self.file(0)]
        held_back = [name for _, name in moves[-1:]]
        folder.remove(old[-1:])
        folder.remove(name for name in old[:-1] if name in surplus or name in held_back)
        folder.take(staging, dict(moves[:-1]))
        folder.take(staging, dict(moves[-1:]))

    def has_index(self) -> bool:
        return self._index in self.folder.names(self._index)

    def remove_index(self) -> None:
        if self.has_index():
            self.folder.remove([self._index])

    def write_index(self, storage: Storage, rank: int = 0) -> None:
        """The set is whole without it, so a failure is only noted."""
        try:
            if len(storage.shards) > 1:
                with self.folder.new_file(self._index, True, rank=rank) as file:
                    file.write(set_index.encode(storage))
        except (Error, OSError) as error:
            self.note_no_index(error)

    def note_no_index(self, error: Exception) -> None:
        self.notes.append(
            f"The set has no index, so it opens slowly from a bucket: {describe_error(error)}"
        )
