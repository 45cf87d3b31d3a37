"""Finds the tables in a folder that name its files, and the options that would pack them."""

from __future__ import annotations

import os
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

from dlstore import sources
from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry
from dlstore.sources.compressed import open_bytes, suffix_of
from dlstore.sources.folders.file_finder import FileFinder
from dlstore.sources.folders.splits import is_split, split_word
from dlstore.sources.guessing.survey import TABLE_ENDINGS, Survey
from dlstore.sources.images.names import IMAGES_NAME, is_mask_folder
from dlstore.sources.text.json_stream import JsonStream
from dlstore.sources.text.text_files import TextFile

_LABELS_NAME = re.compile(r"(?i)label|annot|metadata|caption|ground.?truth|^(train|val|test)")
_NAMING_COLUMN = re.compile(r"(?i)(^|[^a-z])id|(?-i:I[dD])|file|name|path|im(a?g|age)|photo")
_ROWS, _MOST_TABLES, _MOST_ROOTS, _HEAD = 12, 12, 12, 1 << 18
_MOST_NEIGHBOURS, _MOST_NOTED = 200, 4


class Labels(NamedTuple):
    table: Path
    #: Empty where no column was found to name the files.
    options: dict[str, Any]
    is_coco: bool = False

    @property
    def is_hugging_faces(self) -> bool:
        """Whether it is what `load_dataset("imagefolder")` would read."""
        files = self.options.get("files", [""])
        is_named = self.table.stem == "metadata" and "root" not in self.options
        return is_named and all(c.endswith("file_name") for c in files)


def label_tables(survey: Survey) -> Iterator[Labels]:
    tables = set(survey.tables)
    held = [series.folder for series in survey.series if series.are_images]
    held = held or [s.folder for s in survey.series if s.folder / s.names[0] not in tables]
    stems = {Path(name).stem for s in survey.series if s.are_images for name in s.names}
    classes = {folder for folder in held if _may_be_class(folder)}
    divided = {parent for parent, n in Counter(f.parent for f in classes).items() if n > 1}
    places = dict.fromkeys(p for folder in held for p in (*reversed(folder.parents), folder))
    spread = _holders_of_parts(places)
    plain = {place: FileFinder(str(survey.root / place), searches=False) for place in places}
    # Bare names may be spread over class folders. To list all those takes a likely table.
    plain |= {place: FileFinder(str(survey.root / place)) for place in spread}
    deep = plain | {place: FileFinder(str(survey.root / place)) for place in divided}
    # A competition's sample submission names the test files, with made-up labels.
    real = [table for table in survey.tables if "submission" not in table.name.lower()]
    likely = sorted(real, key=lambda table: not _LABELS_NAME.search(table.name))
    for table in islice((t for t in likely if places and t.stem not in stems), _MOST_TABLES):
        split, finders = split_word(str(table)), deep if _LABELS_NAME.search(table.name) else plain
        near = [
            p for p in places if p == table.parent or p not in classes or p.parent not in divided
        ]
        near.sort(
            key=lambda p: (
                is_mask_folder(str(p)),
                p != table.parent,
                split_word(str(p)) != split,
                p not in spread,
            )
        )
        path, found = survey.root / table, None
        with suppress(SourceError, OSError, ValueError):
            found = _read(path, [finders[place] for place in near[:_MOST_ROOTS]])
        if found or (stems and _LABELS_NAME.search(table.name)):
            yield found or Labels(path, {})


def outer_label_tables(survey: Survey) -> Iterator[Labels]:
    """Those beside a flat folder of images, as train.csv is beside train_images."""
    if survey.top or not any(series.are_images for series in survey.series):
        return
    parent = Path(os.path.normpath(survey.root / ".."))
    finder = FileFinder(str(survey.root), searches=False)
    tables = list[Path]()
    for folder in (parent, parent / "annotations"):
        with suppress(OSError), os.scandir(folder) as entries:
            tables += (
                Path(entry)
                for entry in islice(entries, _MOST_NEIGHBOURS)
                if entry.name.endswith(TABLE_ENDINGS)
                and _LABELS_NAME.search(entry.name if folder is parent else folder.name)
                and entry.is_file()
            )
    split = split_word(survey.root.name)
    fitting = (t for t in sorted(tables) if not split or split_word(t.name) in (split, ""))
    for table in islice(fitting, _MOST_NOTED):
        with suppress(SourceError, OSError, ValueError):
            if found := _read(table, [finder]):
                yield found


def _holders_of_parts(places: Iterable[Path]) -> set[Path]:
    """The folders in which one lot of images is divided, as into images_001 and images_002."""
    parts = (p for p in places if IMAGES_NAME.search(p.name) or re.search("(?i)part", p.name))
    counts = Counter((part.parent, re.sub(r"\d+", "0", part.name)) for part in parts)
    return {parent for (parent, _), count in counts.items() if count > 1}


def _may_be_class(folder: Path) -> bool:
    name = folder.name
    return bool(name) and not (is_split(name) or is_mask_folder(name) or IMAGES_NAME.search(name))


def _read(table: Path, finders: list[FileFinder]) -> Labels | None:
    if suffix_of(table) == ".json" and sources.recognise([table]).name == "coco":
        match = _best_root([{"file_name": name} for name in _coco_names(table)], finders)
        return Labels(table, {"root": match[1]}, is_coco=True) if match else None
    # A list without a header shows in that its first row names a file too.
    bare = {"format": "csv", "header": "none"}
    ways = {
        ".txt": [bare, bare | {"separator": " "}, {"format": "csv"}],
        ".csv": [{"header": "none"}, {}],
        ".tsv": [{"header": "none"}, {}],
    }
    for options in ways.get(suffix_of(table), [{}]):
        with suppress(SourceError):
            entries = _first_entries(table, options)
            if not (match := _best_root(_rows(entries), finders)):
                continue
            found = options | {"files": match[0]}
            if "header" in options and (above := _above_list(entries, finders)):
                if "format" not in options or (len(above) == 1 and isinstance(above[0], Entry)):
                    continue
                found["skip_lines"] = ",".join(entry.place.rpartition(" ")[2] for entry in above)
            root = {} if Path(match[1]) == table.parent else {"root": match[1]}
            return Labels(table, found | root)
    return None


def _coco_names(table: Path) -> list[Any]:
    with JsonStream(TextFile.detect(table, {})) as stream:
        for key in stream.keys():  # noqa: SIM118
            if key == "images":
                items = [item for item in islice(stream.items(), _ROWS) if isinstance(item, Entry)]
                return [i.record.get("file_name") for i in items if isinstance(i.record, dict)]
            for _ in stream.items() if stream.peek() == "[" else [stream.value()]:
                pass
    return []


def _rows(entries: Sequence[Entry | BadEntry]) -> list[dict[str, Any]]:
    return [e.record for e in entries if isinstance(e, Entry) and isinstance(e.record, dict)]


def _above_list(
    entries: Sequence[Entry | BadEntry], finders: list[FileFinder]
) -> list[Entry | BadEntry]:
    """The first lines that name no file: a header, or else a count or comments."""
    return list(takewhile(lambda entry: not _best_root(_rows([entry]), finders), entries))


def _first_entries(table: Path, options: dict[str, str]) -> list[Entry | BadEntry]:
    format = sources.formats()[options["format"]] if "format" in options else None
    format = format or sources.recognise([table])
    with tempfile.TemporaryDirectory() as scratch:
        if format.name == "csv":  # It would read all rows to settle their types.
            with open_bytes(table) as file:
                head = file.read(_HEAD)
            if len(head) == _HEAD:
                table = Path(scratch, "head" + suffix_of(table))
                table.write_bytes(head[: head.rfind(b"\n") + 1])
        options = options | ({"skip_lines": "none"} if "header" in options else {})
        return list(islice(format.open([table], options).entries(), _ROWS))


def _best_root(
    rows: list[dict[str, Any]], finders: list[FileFinder]
) -> tuple[list[str], str] | None:
    """The columns that name files, and the folder from which most of them do."""
    best, most = None, 0
    for finder in finders:
        found = {c: _found(c, rows, finder) for c in islice(rows[0] if rows else (), 50)}
        whole = [c for c, n in found.items() if 2 * n >= len(rows) and "." in str(rows[0][c])]
        columns = whole or sorted(found, key=lambda column: -found[column])[:1]
        count = sum(found[column] for column in columns)
        if count > most and 2 * count >= len(rows):
            best, most = (columns, finder.root), count
        if most >= len(rows) > 0 and len(columns) == sum("." in str(v) for v in rows[0].values()):
            break
    return best


def _found(column: str, rows: list[dict[str, Any]], finder: FileFinder) -> int:
    """How many of the column's values are files. Labels such as 0 and 1 may seem to be."""
    values = [row.get(column) for row in rows]
    if not _NAMING_COLUMN.search(column) and column != "column1":
        values = [value for value in values if isinstance(value, str) and not value.isdigit()]
    return finder.count(values)
