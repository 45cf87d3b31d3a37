"""`--merge image=jpg,png,webp`: one field from whichever of some members a tar's record has."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import Entry, Option
from dlstore.sources.images.content import has_image_name, image_header
from dlstore.sources.images.names import is_mask_name
from dlstore.support.text import listed
from dlstore.values.images import ImageFile, marked_image
from dlstore.values.kinds import Kind
from dlstore.values.pillow import is_deep

MERGE = Option(
    "merge",
    "make one field of whichever of these members a record has, such as image=jpg,png,webp",
    entry_form="FIELD=A,B",
)

_NAME = r"[^\s=,()]+"
# A record's name says which members it had, for `export`: "00042 (image=png)".
_MERGED_NAME = re.compile(rf"(.*) \(({_NAME}={_NAME}(?: {_NAME}={_NAME})*)\)", re.DOTALL)


class Merger:
    def __init__(self, options: Mapping[str, Any]) -> None:
        self._members = {f: _parse(f, members) for f, members in options["merge"].items()}
        every = [member for members in self._members.values() for member in members]
        if len(set(every)) < len(every):
            raise SourceError(f"--merge: a member can go into only one field, in {listed(every)}")
        self.kinds: dict[Hashable, Kind] = {}
        #: For the fields of images, the mode that they are read in.
        self._modes: dict[str, str] = {}
        for field, members in self._members.items():
            if any(_names_image(f".{member.removesuffix('.gz')}") for member in members):
                kind = options.get("kinds", {}).get(field, Kind())
                if not kind.role and is_mask_name(field):
                    kind = self.kinds[field] = Kind("mask")
                self._modes[field] = "" if kind.role == "mask" or kind.layout else "RGB"

    def apply(self, entry: Entry) -> Entry:
        """The `ValueError` says why the record cannot be merged."""
        fields = {self._choose(field, entry.record): field for field in self._members}
        record = {}
        for member, value in entry.record.items():
            if member in self._members and member not in fields:
                raise ValueError(f"--merge {member}: the record has a member of that name already")
            field = fields.get(member, member)
            record[field] = _image(value, self._modes[field]) if field in self._modes else value
        origins = " ".join(f"{field}={member}" for member, field in fields.items())
        return Entry(record, entry.place, f"{entry.name} ({origins})" if origins else entry.name)

    def _choose(self, field: str, record: Mapping[str, Any]) -> str:
        found = [member for member in self._members[field] if member in record]
        if not found:
            others = listed(member for member in record if member != "__key__")
            wanted = listed(self._members[field])
            raise ValueError(f"--merge {field}: it has none of {wanted}, only {others}")
        if len(found) > 1:
            raise ValueError(f"--merge {field}: it has {listed(found)}, and can keep only one")
        return found[0]


def _names_image(suffix: str) -> bool:
    return has_image_name(suffix) or suffix.endswith((".gif", ".jfif", ".avif", ".jp2"))


def _parse(field: Any, given: Any) -> list[str]:
    members = given.split(",") if isinstance(given, str) else given
    if isinstance(members, list | tuple) and members and "__key__" not in (field, *members):
        names = [name.strip().lstrip(".") if isinstance(name, str) else "" for name in members]
        if isinstance(field, str) and all(re.fullmatch(_NAME, name) for name in (field, *names)):
            return list(dict.fromkeys(name.lower() for name in names))
    raise SourceError(
        f"--merge takes a field and its members, as in image=jpg,png, not {field}={given}"
    )


def _image(value: Any, mode: str) -> Any:
    """Bytes should have been an image, and the build's check says what is wrong with them."""
    if not isinstance(value, ImageFile | bytes):
        return value
    data = value if isinstance(value, bytes) else value.data
    if mode and not data.startswith(b"\xff\xd8"):
        with image_header(data) as image:
            mode = "" if image and is_deep(image.mode) else mode
    return marked_image(data, mode)


def unmerged(name: str, key: object) -> tuple[str, dict[Hashable, str]]:
    """From a stored record's name: its name in the tar, and the member behind each merged field."""
    if name == key or not (found := _MERGED_NAME.fullmatch(name)):
        return name, {}
    origins = (origin.partition("=") for origin in found[2].split())
    return found[1], {field: member for field, _, member in origins}
