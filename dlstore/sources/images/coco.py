"""COCO annotations: a record for each image."""

from __future__ import annotations

import functools
import json
import marshal
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Format, LazyRecord, Source
from dlstore.sources.folders.file_finder import FileFinder
from dlstore.sources.folders.files import lazy_file
from dlstore.sources.folders.named_files import ROOT, root_for
from dlstore.sources.folders.parts import has_suffix, in_files
from dlstore.sources.images.coco_arrays import ARRAYS, MASKS, Arrays
from dlstore.sources.images.coco_masks import whole_number
from dlstore.sources.temporary_database import TemporaryDatabase
from dlstore.sources.text.json_stream import JsonStream
from dlstore.sources.text.text_files import ENCODING, TextFile, encoding_notes
from dlstore.support.text import counted

_PROVENANCE = ("license", "coco_url", "flickr_url", "flickr_id", "date_captured")
_SIGNS = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')
_KEYS = re.compile(r'"(file_name|coco_url|image_id|supercategory)"\s*:')


def _recognises(path: Path) -> bool:
    if not has_suffix(path, (".json",)):
        return False
    file = TextFile.detect(path, {}, blocks=0)
    head = file.head()
    if not (head.lstrip().startswith("{") and _SIGNS.search(head) and _KEYS.search(head)):
        return False
    try:
        outer = json.loads(head)
    except (ValueError, RecursionError):
        return True  # only the start was read, so the keys cannot be checked
    return "images" in outer and ("annotations" in outer or "categories" in outer)


class _Annotations:
    """One file. Its annotations come in any order, so they are sorted on disk."""

    def __init__(self, file: TextFile, options: Mapping[str, Any], arrays: Arrays | None) -> None:
        self.file, self._arrays = file, arrays
        self.metadata: dict[str, Any] = {}
        self.has_boxes = False
        self.left_out: set[str] = set()
        self.counts: Counter[str] = Counter()
        self._database = TemporaryDatabase(
            "CREATE TABLE images (id, place, value)",
            "CREATE TABLE annotations (id, place, value)",
        )
        with JsonStream(file) as stream:
            for key in stream.keys():  # noqa: SIM118
                if key in ("images", "annotations"):
                    self._database.insert(key, self._rows(stream, key))
                else:
                    self.metadata[key] = stream.value()
            stream.finish()
        self._database.run("CREATE INDEX images_by_id ON images (id)")
        self._database.run("CREATE INDEX annotations_by_id ON annotations (id)")
        if not self.counts["images"]:
            raise SourceError(f'{file.path}: no "images"; for other JSON, pass --format json')
        self.root = root_for(file.path, options) if "root" in options else self._find_images()

    def _rows(self, stream: JsonStream, table: str) -> Iterator[tuple[str | None, bytes, bytes]]:
        """An item's image id, place and value; for a bad item, None, its place and the cause."""
        id_key = "id" if table == "images" else "image_id"
        for item in stream.items():
            self.counts[table] += 1
            place = marshal.dumps(item.place)
            if isinstance(item, BadEntry):
                yield None, place, marshal.dumps(item.cause)
            elif not isinstance(item.record, dict) or id_key not in item.record:
                yield None, place, marshal.dumps(f'one of the "{table}" has no "{id_key}"')
            else:
                if self._arrays and table == "annotations":
                    self._arrays.survey(item.record)
                self.has_boxes |= table == "annotations" and "bbox" in item.record
                id = item.record[id_key]
                whole = int(id) if isinstance(id, float) and id.is_integer() else id
                yield ascii(whole), place, marshal.dumps(item.record)

    def _find_images(self) -> str:
        """Looks where COCO, LVIS, Roboflow and CVAT keep images, relative to the annotations."""
        rows = self._database.run("SELECT value FROM images WHERE id NOT NULL LIMIT 20")
        names = [_name_of(marshal.loads(value)) for (value,) in rows]
        here, stem = self.file.path.parent, self.file.path.name.partition(".")[0]
        split = stem.rpartition("_")[2]
        steps = (split, f"images/{split}", "", "images", "data")
        roots = [str(base / step) for step in steps for base in (here, here / "..")]
        best = max(roots, key=lambda root: sum(Path(root, str(name)).is_file() for name in names))
        if names and not any(Path(best, str(name)).is_file() for name in names):
            best = max(filter(os.path.isdir, roots), key=lambda root: _found(names, root))
        if names and not _found(names, best):
            raise SourceError(
                f"{self.file.path}: its images, such as {names[0]}, are not beside it; "
                "name their folder with --root"
            )
        return best

    def entries(self, notes: list[str]) -> Iterator[Entry | BadEntry]:
        run, finder = self._database.run, FileFinder(self.root, notes)
        strays = "id IS NULL OR NOT EXISTS (SELECT 1 FROM images WHERE images.id = annotations.id)"
        for id, place, value in run(f"SELECT * FROM annotations WHERE {strays}"):
            cause = f"an annotation of image {id}, which is not among the images"
            yield BadEntry(marshal.loads(place), cause if id else marshal.loads(value))
        twins = "SELECT count(*) FROM images AS twin WHERE twin.id = images.id"
        for id, place, value, count in run(f"SELECT *, ({twins}) FROM images ORDER BY rowid"):
            place, image = marshal.loads(place), marshal.loads(value)
            if count != 1:
                yield BadEntry(place, f"{count} images have the id {id}" if id else image)
                continue
            rows = run("SELECT value FROM annotations WHERE id = ? ORDER BY rowid", id)
            yield self._entry(image, [marshal.loads(value) for (value,) in rows], place, finder)

    def _entry(
        self, image: dict[str, Any], annotations: list[Any], place: str, finder: FileFinder
    ) -> Entry | BadEntry:
        try:
            path, name = finder.find(_name_of(image))
        except ValueError as error:
            return BadEntry(place, str(error))
        record = {
            "image": lazy_file(path),
            "image_id": image.pop("id"),
            "height": image.pop("height", None),
            "width": image.pop("width", None),
            "annotations": annotations,
        }
        width, height = whole_number(record["width"]) or 0, whole_number(record["height"]) or 0
        if width > 0 and height > 0:
            record["image"].size = width, height
        for key, value in image.items():
            if key in _PROVENANCE or key in record:
                self.left_out.add(key)
            elif key != "file_name":
                record[key] = value
        if self._arrays:
            return Entry(LazyRecord(functools.partial(self._arrays.convert, record)), place, name)
        return Entry(record, place, name)


def _found(names: list[Any], root: str) -> int:
    return FileFinder(root, searches=False).count(names)


def _name_of(image: dict[str, Any]) -> Any:
    """LVIS gives only a URL, which ends in "train2017/000000391895.jpg"."""
    return image.get("file_name") or "/".join(str(image.get("coco_url", "")).split("/")[-2:])


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    texts = [TextFile.detect(path, options) for path in paths]
    with_masks = bool(options.get("masks"))
    arrays = Arrays(with_masks) if with_masks or options.get("arrays") else None
    files = [_Annotations(text, options, arrays) for text in texts]
    first, notes = files[0], encoding_notes(texts, options)
    for file in files:
        if file.metadata.get("categories") != first.metadata.get("categories"):
            raise SourceError(
                f"{first.file.path} and {file.file.path} have different categories; "
                "build them apart"
            )
    if any(file.metadata != first.metadata for file in files):
        notes.append(f"The files' descriptions differ; the metadata is {first.file.path}'s.")
    if arrays:
        arrays.finish_survey(first.metadata.get("categories"), str(first.file.path))
        notes += arrays.notes()
    elif any(file.has_boxes for file in files):
        notes.append("For boxes that ops and transforms move with their image, add --arrays.")

    def entries() -> Iterator[Entry | BadEntry]:
        for file in files:
            yield from file.entries(notes)
        if keys := sorted({key for file in files for key in file.left_out}):
            notes.append(f"Left out of each image: {', '.join(keys)}.")

    counts = sum((file.counts for file in files), Counter[str]())
    return Source(
        f"COCO annotations{in_files(files)}: {counted(counts['images'], 'image')} "
        f"from {first.root}, {counted(counts['annotations'], 'annotation')}",
        entries,
        classes=arrays.classes() if arrays else None,
        kinds=arrays.kinds() if arrays else {},
        needs_compression=with_masks,
        metadata=first.metadata,
        notes=notes,
    )


FORMAT = Format("coco", _recognises, _open, (ENCODING, ROOT, ARRAYS, MASKS), precedence=1)
