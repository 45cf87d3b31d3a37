"""Which files make up a dataset, and whether their sets are complete."""

from __future__ import annotations

import errno
import glob
import itertools
import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dlstore.errors import FormatError
from dlstore.support.text import listed

PathLike = str | os.PathLike[str]
NO_SET = bytes(16)
DEFAULT_SET_NAME = "shard"

_NUMBERED = re.compile(r"-\d{5,}$")
_LZ4, _LINKS = 1, 2


class ShardPlace(NamedTuple):
    set_id: bytes
    number: int
    #: How many shards the set has. All but the last may say 0, for not known.
    count: int  # type: ignore[assignment]


class Shard(NamedTuple):
    """What the header of an open store says."""

    path: str
    count: int  # type: ignore[assignment]
    version: int
    features: int
    file_size: int
    raw_size: int
    digest: bytes
    set_id: bytes
    number: int
    total: int
    sections: dict[str, tuple[int, int]]
    descriptor: int

    @property
    def stored_size(self) -> int:
        return self.sections["records"][1]

    @property
    def compression(self) -> str | None:
        return "lz4" if self.features & _LZ4 else None

    @property
    def linked(self) -> bool:
        return bool(self.features & _LINKS)

    @property
    def set_name(self) -> str:
        """With its folder. A store that is no shard is a set of its own."""
        stem = self.path.removesuffix(".dls")
        return stem if self.set_id == NO_SET else _NUMBERED.sub("", stem)


def shard_name(set_name: str, number: int) -> str:
    return f"{set_name}-{number:05d}.dls"


def name_after(set_name: str) -> str:
    """For a set that is appended to it."""
    found = re.fullmatch(r"(.*_add)(?!99999)(\d{5})", set_name)
    return f"{found[1]}{int(found[2]) + 1:05d}" if found else f"{set_name}_add00001"


def marker_name(set_name: str) -> str:
    """The file that shows that a set is being appended."""
    return f".{set_name}.appending"


def absolute(path: PathLike) -> str:
    """Unlike abspath it keeps "..", which after a symbolic link cannot be dropped."""
    text = os.path.expanduser(os.fsdecode(path))
    return text if os.path.isabs(text) else os.path.join(os.getcwd(), text)


def find_files(path: PathLike) -> tuple[list[str], bool]:
    """The absolute paths, and whether they were searched for, and so must make whole sets."""
    text = os.path.expanduser(os.fsdecode(path))
    if os.path.isdir(text):
        found = glob.glob(os.path.join(glob.escape(text), "*.dls"))
        if not found:
            raise FormatError(f"{text}: no .dls files in this folder; `dlstore build` packs one")
    elif os.path.lexists(text) or not re.search(r"[*?[]", text):
        return [absolute(text) if text else text], False
    elif not (found := glob.glob(text, recursive=True)):
        raise FileNotFoundError(errno.ENOENT, "No such file, and no file matches the pattern", text)
    return sorted(map(absolute, found)), True


def in_complete_sets(
    shards: Sequence[Shard], is_coming: Callable[[Shard], bool] = lambda _: False
) -> list[Shard]:
    """The shards by set name and number. Raises if one is missing, unless its set follows another
    and `is_coming`. Such a set is left out."""
    ordered = sorted(shards, key=lambda shard: (shard.set_name, shard.number))
    complete: list[Shard] = []
    for name, group in itertools.groupby(ordered, lambda shard: shard.set_name):
        members = list(group)
        try:
            _check_set(name, members)
            complete += members
        except FormatError:
            if not (complete and is_coming(members[0])):
                raise
    return complete


def _check_set(name: str, shards: Sequence[Shard]) -> None:
    for earlier, shard in itertools.pairwise(shards):
        if shard.set_id != earlier.set_id:
            raise FormatError(
                f"{earlier.path} and {shard.path} come from different builds; "
                "build the set again with --overwrite"
            )
        if shard.number == earlier.number:
            raise FormatError(f"{earlier.path} and {shard.path} are the same shard; remove one")
    total = max(shard.total for shard in shards)
    if total and shards[-1].number >= total:
        raise FormatError(f"{shards[-1].path} is left over from a longer set; remove it")
    present = {shard.number for shard in shards}
    expected = total or shards[-1].number + 2
    if len(present) < expected:
        absent = (number for number in range(expected) if number not in present)
        folder, set_name = os.path.split(name)
        names = [shard_name(set_name, n) for n in itertools.islice(absent, 3)]
        more = expected - len(present) - len(names)
        rest = " and perhaps later ones" if not total else f" and {more:,} more" if more else ""
        raise FormatError(
            f"{folder}: the set {set_name!r} is missing {listed(names)}{rest}; finish the build or "
            "the copy, or pass a list of files to open just those"
        )
