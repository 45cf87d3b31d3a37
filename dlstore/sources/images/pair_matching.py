"""Matches the files of several folders by their stems."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry
from dlstore.sources.folders.walking import scan
from dlstore.sources.images.content import is_image_file
from dlstore.support.text import counted, listed


class Side:
    """The files of one field: NAME=FOLDER, or NAME=FOLDER/PATTERN."""

    def __init__(self, name: str, given: str, root: Path, passed_over: Counter[str]) -> None:
        self.name, self._label = name, f"--pair {name}={given}"
        folder, self._pattern = root / os.path.expanduser(given), ""
        if "*" in given and not folder.is_dir():
            if given.count("*") > 1 or "*" not in folder.name:
                raise SourceError(
                    f"{self._label}: a pattern has one *, which stands for the stem, in the "
                    "file's own name; subfolders are always searched"
                )
            folder, self._pattern = folder.parent, folder.name
        if not folder.is_dir():
            raise SourceError(f"{self._label}: {folder} is no folder")
        # After a symbolic link, ".." cannot just be dropped.
        self.folder = folder.resolve() if ".." in folder.parts else folder.absolute()
        #: By stem, with its subfolders: the files' paths from `folder`.
        self.files: dict[str, list[str]] = {}
        for stem, file in self._find(passed_over):
            self.files.setdefault(stem, []).append(file)
        if not self.files:
            like = self._pattern and f" like {self._pattern}"
            raise SourceError(f"{self._label}: no files{like} in {folder}")

    def _find(self, passed_over: Counter[str]) -> Iterator[tuple[str, str]]:
        files = []
        for found in scan(self.folder, passed_over):
            if isinstance(found, BadEntry):
                raise found.error()
            if not found.endswith(".dls"):  # Most likely this build's own output.
                files.append(found)
        if self._pattern:
            yield from ((stem, file) for file in files if (stem := self._match(file)))
            return
        # As in an image folder, whatever lies among images is not wanted.
        images = [file for file in files if is_image_file(os.path.join(self.folder, file))]
        if 4 * len(images) > len(files):
            passed_over[f"files for {self.name!r} that are no images"] += len(files) - len(images)
            files = images
        yield from ((os.path.splitext(file)[0], file) for file in files)

    def _match(self, file: str) -> str:
        """The stem, or nothing. The pattern may leave out the extension."""
        folder, name = os.path.split(file)
        start, _, end = self._pattern.partition("*")
        for text in (name, os.path.splitext(name)[0])[not end :]:
            if text.startswith(start) and text.endswith(end) and len(text) > len(start + end):
                return os.path.join(folder, text[len(start) : len(text) - len(end)])
        return ""

    @property
    def is_flat(self) -> bool:
        return not any("/" in stem for stem in self.files)

    def flatten(self) -> None:
        nested, self.files = self.files, {}
        for stem, files in nested.items():
            self.files.setdefault(os.path.basename(stem), []).extend(files)

    def path(self, stem: str) -> str:
        return os.path.join(self.folder, self.files[stem][0])

    def check_unique(self, stem: str) -> None:
        if len(self.files[stem]) > 1:
            raise SourceError(
                f"{self._label}: the stem {stem!r} is ambiguous, as {self.folder} has "
                f"{listed(self.files[stem], 4)}; remove all but one, or choose with a pattern "
                "such as FOLDER/*.png or with a subfolder"
            )


def match(sides: Sequence[Side]) -> list[str]:
    """The stems that all sides have, in the order of the first."""
    examples = "; ".join(f"{side.name} has {listed(side.files, 2)}" for side in sides)
    if not (stems := _shared(sides)) and any(side.is_flat for side in sides):
        for side in sides:
            side.flatten()
        stems = _shared(sides)
    if not stems:
        raise SourceError(
            f"--pair: no stem is in all of the folders ({examples}). Where names differ by a "
            "suffix, give a pattern whose * is the part that they share: "
            "'mask=gtFine/*_gtFine_labelIds.png'"
        )
    for stem in stems:
        for side in sides:
            side.check_unique(stem)
    for stem in stems:
        if len(paths := {side.path(stem) for side in sides}) < len(sides):
            raise SourceError(
                f"--pair: two fields would be the same file, among {listed(sorted(paths))}; tell "
                "them apart with patterns such as FOLDER/*.jpg and FOLDER/*.png"
            )
    return stems


def _shared(sides: Sequence[Side]) -> list[str]:
    return [stem for stem in sides[0].files if all(stem in side.files for side in sides[1:])]


def unmatched_notes(sides: Sequence[Side], stems: Sequence[str]) -> Iterator[str]:
    """Where two sides share a folder, a file that one of them packs is not left out."""
    packed = {side.path(stem) for side in sides for stem in stems}
    for side in sides:
        every = (file for files in side.files.values() for file in files)
        if left := [file for file in every if os.path.join(side.folder, file) not in packed]:
            yield (
                f"Left out {counted(len(left), 'file')} of {side.name!r} with no partner: "
                + listed(left, 3)
            )
