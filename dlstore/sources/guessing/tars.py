"""Whether a tar is a WebDataset, or holds ordinary files."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from os.path import basename, dirname
from pathlib import Path

from dlstore.sources.archives.members import first_members
from dlstore.sources.archives.plain import LABELS_NAME, TABLE_SUFFIXES, unpacking_note
from dlstore.sources.archives.webdataset import key_and_field
from dlstore.sources.commands import build_command
from dlstore.sources.compressed import suffix_of
from dlstore.sources.folders.parts import is_description
from dlstore.sources.folders.splits import is_split
from dlstore.sources.images.content import is_image
from dlstore.sources.images.names import is_mask_name

_SAMPLED = 128


class TarSample:
    """What a tar's first members say of whether it is a WebDataset."""

    def __init__(self, tar: Path) -> None:
        self._tar = tar
        found = [m for m in first_members(tar, _SAMPLED) if not is_description(basename(m[0]))]
        self._names = [name for name, _ in found]
        self._images = [name for name, head in found if is_image(name, head)]
        keys = Counter(map(_key, self._names))
        #: Whether most members have a partner that is no image, as a label or a caption is.
        shared = {_key(name) for name in set(self._names) - set(self._images)}
        self._has_records = 2 * sum(keys[key] for key in shared if keys[key] > 1) > len(found)

    @property
    def is_misread(self) -> bool:
        """Whether these are plain pictures, with names that WebDataset's rule cannot divide."""
        if self._has_records or 2 * len(self._images) <= len(self._names):
            return False
        fields = [basename(name).partition(".")[2] for name in self._images]
        keys = [key for key, _ in groupby(map(_key, self._images))]
        if not all(fields):
            return True
        if 2 * sum(bool(re.search(r"\d.*\.", field)) for field in fields) <= len(fields):
            return False
        # Several views of a scene repeat their fields under numbered keys: 7.0.jpg and 7.1.jpg.
        is_numbered = all(re.search(r"\d", basename(key)) for key in keys)
        repeats = 2 * len(set(fields)) <= len(fields) or (len(keys) == 1 and len(fields) < _SAMPLED)
        return not (is_numbered and repeats and len(keys) == len(set(keys)))

    def notes(self, source: Path) -> Iterator[str]:
        """For one that is read as a WebDataset."""
        if self._has_records:
            return
        others = set(self._names) - set(self._images)
        has_masks = any(is_mask_name(dirname(name)) for name in self._images)
        if has_masks or any(
            suffix_of(n) in TABLE_SUFFIXES or LABELS_NAME.search(n) for n in others
        ):
            yield unpacking_note(self._tar)
        elif self._images or len({dirname(name) for name in self._names}) > 1:
            steps = [step for name in self._names for step in name.split("/")[:-1]]
            split = next(filter(is_split, steps), "") if source == self._tar else ""
            command = build_command(
                source, "files", "--format", "archive", *(("--split", split) if split else ())
            )
            yield (
                "This may be a tar of ordinary files. For a record for each, with its folder or "
                f"its tar as its class, run: {command}"
            )


def _key(name: str) -> str:
    return key_and_field(name)[0]
