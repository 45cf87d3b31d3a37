"""What a source format gives to `build`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from dlstore.errors import SourceError
from dlstore.values.kinds import Kind
from dlstore.views.base import View


class Entry(NamedTuple):
    """One record of a source."""

    record: Any
    #: Where to look, for messages: "train.csv, line 7".
    place: str
    #: The relative path or key that the record had in the source, if any. The store keeps it.
    name: str | None = None


class BadEntry(NamedTuple):
    """A row or file that gave no record. It stops the build, or is skipped and listed."""

    place: str
    cause: str

    def error(self) -> SourceError:
        return SourceError(f"{self.place}: {self.cause}")


class Doubt(str):
    """A note that the store may not be what the user meant. `--quiet` does not hide it."""


@dataclass(slots=True)
class LazyFile:
    """Stands for a file in a record. `build` reads it, on threads, only if the record is wanted."""

    path: str
    #: For an image: the mode that it is read in, or "" for its own.
    image_mode: str | None = None
    #: Turns any other file's bytes into its value, which may turn out to be an `ImageFile`.
    #: A `ValueError` makes it a bad entry.
    parse: Callable[[bytes], Any] = bytes
    #: Its path from the source's `link_root`, where that is not the entry's name.
    link: str | None = None
    #: For an image: the width and height that the source says it has.
    size: tuple[int, int] | None = None


@dataclass(slots=True)
class LazyRecord:
    """Stands for a record that takes work to make, as `LazyFile` does for a file."""

    #: Runs on any thread. A `ValueError` makes it a bad entry.
    make: Callable[[], Any]


@dataclass
class Source:
    """An opened source. A problem with it as a whole is a `SourceError`."""

    #: What was found: "CSV, 12 columns, separated by ';', Windows-1252".
    summary: str
    #: Streams the entries in order, in bounded memory, from the start on each call.
    entries: Callable[[], Iterator[Entry | BadEntry]]
    #: How many entries there are, if that is cheap to know.
    count: int | None = None
    #: Gives the entry at a position directly, where the format can; it needs `count`.
    entry_at: Callable[[int], Entry | BadEntry] | None = None
    #: Passes on the positions that `entry_at` is about to get, and meanwhile fetches their data.
    read_ahead: Callable[[Iterable[int]], Iterable[int]] = iter
    #: Whether its data is as quick to read in a random order. Without `entry_at`, that takes
    #: entries that pickle, and that only name their files.
    reads_in_any_order: bool = False
    #: Names for the positions of tuple records.
    names: Sequence[str] | None = None
    classes: Sequence[str] | None = None
    #: What its fields are to ops, by name or position. The user's `--kinds` overrides them.
    kinds: Mapping[Hashable, Kind] = field(default_factory=dict)
    #: True where the records are mostly zeros, so that the store is compressed without asking.
    needs_compression: bool = False
    #: Becomes `ds.metadata`. Read after the last entry, as are the two below.
    metadata: dict[str, Any] = field(default_factory=dict)
    #: What was passed over, by reason: {"hidden files": 3}.
    passed_over: Counter[str] = field(default_factory=Counter)
    #: Anything else that the user must be told, a sentence each.
    notes: list[str] = field(default_factory=list)
    #: False spares `build` the search of each record for images and `LazyFile` files.
    may_hold_files: bool = True
    #: Such a source gains from processes rather than threads, and may reuse its buffers.
    runs_user_code: bool = False
    #: Where all `LazyFile` images are named by their entries or their `link`: the folder that the
    #: names are relative to. It makes `--link` possible.
    link_root: str | None = None
    #: The folders that it reads, where those are not the ones that the user named.
    folders: Sequence[Path] = ()
    #: How the records were made, if they come from an earlier build. `info` and `export` use it.
    history: Mapping[str, Any] = field(default_factory=dict)
    #: What cannot be read, and is no record. Each is treated as a bad entry, after the last.
    losses: Iterable[BadEntry] = ()
    #: For stores: the record at each position, and the keys of `metadata` that a user gave.
    view: View | None = None
    stated: Collection[Any] = ()
    #: Closes the files that it keeps open between entries.
    close: Callable[[], None] = lambda: None


class Option(NamedTuple):
    """A keyword of `build`, and the flag of the same name, that some formats take."""

    name: str
    help: str
    parse: Callable[[str], Any] = str
    #: The flag may be repeated, and the keyword takes a list.
    many: bool = False
    #: The flag stands alone, and the keyword takes a bool.
    is_switch: bool = False
    #: Such as "NAME=FOLDER": the flag takes several of those, and the keyword a dict.
    entry_form: str = ""


@dataclass(frozen=True)
class Format:
    """A kind of source. Each is the `FORMAT` of a module in or below this package."""

    #: The value of `--format`.
    name: str
    #: Whether a file or folder is of this format. Cheap, and imports no optional library.
    recognises: Callable[[Path], bool]
    #: Opens the paths as one source, given those of `options` that the user set. `build` adds
    #: "kinds" and "on_error".
    open: Callable[[Sequence[Path], Mapping[str, Any]], Source]
    options: Sequence[Option] = ()
    #: Of the formats that recognise a path, the highest wins: COCO is also JSON.
    precedence: int = 0
