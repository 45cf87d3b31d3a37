"""A tar or a zip file of ordinary files, read as the folder that it would unpack to."""

from __future__ import annotations

import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os.path import basename, commonpath, dirname
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.archives.members import TAR_SUFFIXES, Member, first_members, members
from dlstore.sources.arrays.zarr import ZARR_MARKERS
from dlstore.sources.base import BadEntry, Doubt, Entry, Format, Source
from dlstore.sources.commands import unpack_command
from dlstore.sources.compressed import Damaged, suffix_of
from dlstore.sources.folders.files import file_value
from dlstore.sources.folders.parts import find_parts, is_description
from dlstore.sources.folders.splits import SPLIT, choose_split, is_split, split_word
from dlstore.sources.folders.walking import litter_in
from dlstore.sources.images.content import has_image_name, is_image
from dlstore.sources.images.names import is_mask_name
from dlstore.support.text import counted
from dlstore.values.images import marked_image

_SUFFIXES = (*TAR_SUFFIXES, ".zip")
# Sources in their own right, which are of no use as bytes.
TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".jsonl",
    ".parquet",
    ".arrow",
    ".h5",
    ".hdf5",
    ".mdb",
    *_SUFFIXES,
)
LABELS_NAME = re.compile(r"(?i)(label|annot|metadata|caption|instances)[^/]*(\.json|\.txt|/)")
_SHARD = re.compile(r"(?i)\d+$|part|shard|chunk|batch|im(a?g|age)")


def _name(member: Member) -> str:
    return re.sub(r"(?<![^/])\.?/", "", member.name)


def _class_folders(archives: Sequence[Path]) -> dict[Path, str]:
    """A folder for each, where each is a class: cat.zip and dog.zip, or n01.tar with n01_7.jpg.

    Shards, such as part-0.tar and part-1.tar, have names that begin alike.
    """
    stems = {archive: archive.name.partition(".")[0] for archive in archives}
    if not 1 < len(archives) == len(set(stems.values())) or any(map(split_word, stems.values())):
        return {}
    are_words = len({re.split(r"[\W\d_]", stem)[0] for stem in stems.values()}) > 1
    are_words &= not any(re.search(r"\d", stem) or is_mask_name(stem) for stem in stems.values())
    for archive, stem in stems.items():
        for name, head in first_members(archive, 1):
            name = name.removeprefix("./")
            is_named = are_words or (name.startswith(f"{stem}_") and not _SHARD.match(stem))
            if "/" in name or not (is_named and is_image(name, head)):
                return {}
    return {archive: f"{stem}/" for archive, stem in stems.items()}


def _members(archive: Path, passed_over: Counter[str]) -> Iterator[Member]:
    """Only here, since a WebDataset may well have a field called tmp or crc."""
    for member in members(archive, passed_over):
        if not (reason := litter_in(member.name)):
            yield member
        elif not member.name.endswith("/"):
            passed_over[reason] += 1


def _is_image(member: Member) -> bool:
    if has_image_name(member.name):
        return True
    with suppress(ValueError):
        return is_image(member.name, member.read(min(member.size, 256)))
    return False


class _Contents:
    """A first pass over the names, which settles the classes."""

    def __init__(self, archives: Sequence[Path], options: Mapping[str, Any]) -> None:
        #: How many files each folder has.
        self.images, self.others, tables = Counter[str](), Counter[str](), 0
        self.has_labels, every = False, set[str]()
        self._folders = _class_folders(archives)
        for archive in archives:
            with suppress(Damaged):  # The second pass reports it.
                for member in _members(archive, Counter()):
                    every.add(folder := dirname(name := self.name(archive, member)) + "/")
                    if member.name.endswith("/") or is_description(basename(name)):
                        continue
                    if _is_image(member):
                        self.images[folder] += 1
                        continue
                    self.others[folder] += 1
                    tables += suffix_of(name) in TABLE_SUFFIXES
                    self.has_labels |= bool(tables or LABELS_NAME.search(name))
        if 2 * tables > self.images.total() + self.others.total():
            raise SourceError(
                f"{archives[0]} holds tables or archives, which are read once it is unpacked: "
                + unpack_command(archives[0])
            )
        self.only_images = 3 * self.images.total() > self.others.total()
        held = self.images if self.only_images else self.images + self.others
        self.root, tops = _divide(list(held))
        if tops and all(map(is_split, tops)):
            split = choose_split(archives[0], tops, options)
            self.prefix = f"{self.root}{split}/"
            self.root, tops = _divide([folder for folder in held if folder.startswith(self.prefix)])
        elif "split" in options and basename(self.root[:-1]) != options["split"]:
            raise SourceError(f"{archives[0]} has no split named {options['split']!r}")
        else:
            self.prefix = ""
        # As in a folder, a class without images keeps its label.
        below = (f.removeprefix(self.root) for f in every if f.startswith(self.root))
        names = {folder.partition("/")[0] for folder in below} - {""}
        self.classes = sorted(names) if tops and "" not in tops else None
        self.only_images &= self.classes is not None

    def name(self, archive: Path, member: Member) -> str:
        return self._folders.get(archive, "") + _name(member)


def _divide(folders: list[str]) -> tuple[str, set[str]]:
    """The folder that holds them all, and the names of those just below it; "" for itself."""
    shared = commonpath([folder.lstrip("/") for folder in folders] or [""])
    root = shared and shared + "/"
    return root, {folder.removeprefix(root).partition("/")[0] for folder in folders}


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    passed_over: Counter[str] = Counter()
    has_folders = any(path.is_dir() for path in paths)
    archives = find_parts(paths, _SUFFIXES, options if has_folders else {}, passed_over)
    contents = _Contents(archives, {} if has_folders else options)
    labels = {name: label for label, name in enumerate(contents.classes or ())}

    def entry(member: Member, name: str, place: str) -> Entry | None:
        if not name.startswith(contents.prefix):
            passed_over["files of other splits"] += 1
        elif is_description(basename(name)):
            passed_over["descriptions, such as a README"] += 1
        elif not contents.only_images:
            record = {"name": name, "data": file_value(name, member.content())}
            return Entry(
                record | ({"label": labels[class_of(name)]} if labels else {}), place, name
            )
        elif is_image(name, data := member.content()):
            return Entry((marked_image(data, "RGB"), labels[class_of(name)]), place, name)
        else:
            passed_over["files that are no images"] += 1
        return None

    def class_of(name: str) -> str:
        return name.removeprefix(contents.root).partition("/")[0]

    def entries() -> Iterator[Entry | BadEntry]:
        for archive in archives:
            try:
                for member in _members(archive, passed_over):
                    name = contents.name(archive, member)
                    place = f"{archive}, member {_name(member)}"
                    try:
                        if not member.name.endswith("/") and (found := entry(member, name, place)):
                            yield found
                    except ValueError as error:
                        if isinstance(error, Damaged):
                            raise
                        yield BadEntry(place, str(error))
            except Damaged as error:
                yield BadEntry(str(archive), error.cause)

    has_masks = any(is_mask_name(step) for f in contents.images for step in f.split("/"))
    has_sidecars = contents.images and 2 * contents.others.total() > contents.images.total()
    needs_note = contents.has_labels or has_masks or has_sidecars
    classes = f" in {counted(len(labels), 'class')}" if labels else ""
    return Source(
        f"{counted(len(archives), 'archive')} of {'images' if contents.only_images else 'files'}"
        + classes,
        entries,
        names=("image", "label") if contents.only_images else None,
        classes=contents.classes,
        passed_over=passed_over,
        notes=[Doubt(unpacking_note(archives[0]))] if needs_note else [],
    )


def unpacking_note(archive: Path) -> str:
    return (
        f"{archive} may hold labels, masks or tables, which are matched and read only in a folder. "
        f"To unpack it, run: {unpack_command(archive)}"
    )


def _recognises(path: Path) -> bool:
    """Not a zipped zarr store, which needs its --format."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        return False
    with (
        suppress(zipfile.BadZipFile, NotImplementedError, ValueError),
        zipfile.ZipFile(path) as file,
    ):
        return set(ZARR_MARKERS).isdisjoint(file.namelist())
    return True


FORMAT = Format("archive", _recognises, _open, [SPLIT])
