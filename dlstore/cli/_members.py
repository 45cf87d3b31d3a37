"""A record as files, for `export` to a folder or a tar."""

from __future__ import annotations

import gzip
import io
import json
import re
from collections.abc import Hashable
from typing import Any

import numpy as np

from dlstore.building.image_check import undecoded_image
from dlstore.cli._stores import fields_of, label_field
from dlstore.cli._values import as_json, spelled
from dlstore.sources.archives.merging import unmerged
from dlstore.sources.images.tiff import TIFF_SUFFIXES, as_tiff
from dlstore.values.images import ImageFile
from dlstore.values.tensors import is_numpys_own
from dlstore.views.reader import Reader

#: The endings that mean the same to WebDataset as the one that a value is encoded under.
_ALIASES = {
    "jpg": ("jpeg",),
    "txt": ("text", "transcript"),
    "cls": ("cls2", "index", "inx", "id"),
    "json": ("jsn",),
}


class Members:
    def __init__(self, reader: Reader, as_folder: bool) -> None:
        self._reader, self._view = reader, reader.view
        self._format = reader.view.manifest.get("build", {}).get("format")
        self._restores = as_folder and self._format in ("imagefolder", "files", "archive")
        self._as_folder = as_folder
        self._label = label_field(reader)
        self._digits = len(str(len(reader.view) - 1))

    def class_folders(self) -> list[str]:
        """An empty class needs its folder too, or the labels after it would shift."""
        return list(self._view.manifest.get("classes", ())) if self._format == "imagefolder" else []

    def of(self, index: int) -> tuple[str, dict[str, bytes]]:
        """A record's stem, which may be unsafe, and the contents of its files by their ending.

        Files that were packed from a folder or an archive get their own names back. Other records
        are laid out as WebDataset expects: STEM.FIELD.EXT.
        """
        record, name = self._reader.stored(index), self._view.core.name(index)
        if self._restores and name:
            return name, {"": _as_file(name, record[0 if isinstance(record, tuple) else "data"])}
        fields = fields_of(self._view, record) or {"": record}
        if name and self._format == "webdataset":
            name, origins = unmerged(name, fields.get("__key__"))
            members = {origins.get(f, f): value for f, value in fields.items() if f != "__key__"}
            return name, {f".{field}": _as_named(str(field), members[field]) for field in members}
        files: dict[str, bytes] = {}
        for field, value in fields.items():
            kind, data = _encode(value)
            is_label = self._label is not None and field == self._label
            ending = _ending_for(field, "cls" if is_label else kind)
            while ending in files:
                ending = "._" + ending[1:]
            files[ending] = data
        if name and self._format == "pairs":
            folder, slash, stem = name.rpartition("/")
            # WebDataset ends a key at its first dot.
            return name if self._as_folder else folder + slash + stem.replace(".", "_"), files
        return f"{index:0{self._digits}}", files


def _ending_for(field: Hashable, kind: str) -> str:
    name = re.sub(r"[^\w.-]", "_", spelled(field))[:40]
    if name.rpartition(".")[2].lower() in (kind, *_ALIASES.get(kind, ())):
        return f".{name}"
    return f".{name}.{kind}" if name else f".{kind}"


def _as_named(field: str, value: Any) -> bytes:
    """A WebDataset member again, in the encoding that its name states."""
    inner, _, kind = field.rpartition(".")
    if kind == "gz":
        return gzip.compress(_as_named(inner, value), mtime=0)
    if kind in ("json", "jsn"):
        return json.dumps(as_json(value)).encode()
    return _as_file(f".{field}", value)


def _as_file(name: str, value: Any) -> bytes:
    """A many-band TIFF was stored as an array, and must be a TIFF again under its name."""
    if isinstance(value, np.ndarray) and name.lower().endswith(TIFF_SUFFIXES):
        return as_tiff(value)
    return _encode(value)[1]


def safe_name(name: str) -> str:
    """The name as a relative path that cannot leave the output."""
    parts = [part for part in name.replace("\0", "_").split("/") if part not in ("", ".")]
    return "/".join(_safe_part(part) for part in parts) or "_"


def _safe_part(part: str) -> str:
    if part == "..":
        return "__"
    try:
        encoded = part.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        encoded = part.encode(errors="replace")
    return encoded[-255:].decode(errors="surrogateescape")


def _encode(value: Any) -> tuple[str, bytes]:
    match value:
        case ImageFile():
            data = value.data
            return _image_kind(data), data
        case np.ndarray() if is_numpys_own(value.dtype):  # .npy cannot name bfloat16 and the like.
            buffer = io.BytesIO()
            np.save(buffer, value, allow_pickle=False)
            return "npy", buffer.getvalue()
        case bytes():
            return "bin", value
        case str() if not re.search("[\ud800-\udfff]", value):
            return "txt", value.encode()
        case _:
            return "json", json.dumps(as_json(value)).encode()


def _image_kind(data: bytes) -> str:
    if data.startswith(b"\xff\xd8"):
        return "jpg"
    try:
        with undecoded_image(data) as image:
            return str(image.format).lower()
    except ValueError:
        return "bin"
