"""JSON Lines: a record for each line."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.sources.base import BadEntry, Entry, Format, Source
from dlstore.sources.compressed import suffix_of
from dlstore.sources.json_stream import STRICT, explain
from dlstore.sources.named_files import FILES, ROOT, with_files
from dlstore.sources.parts import SPLIT, find_parts, has_suffix, holds_parts, in_files
from dlstore.sources.text_files import ENCODING, TextFile, encoding_notes, encodings

SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")


def _recognises(path: Path) -> bool:
    """Goes by content where it can, since .json and .jsonl are often confused."""
    if not has_suffix(path, (".json", *SUFFIXES)):
        return holds_parts(path, SUFFIXES)
    head = TextFile.detect(path, {}, blocks=0).head().strip()
    first, *rest = re.split("[\r\n]", head, maxsplit=1)
    if rest and _is_json(first):
        return True
    return suffix_of(path) in SUFFIXES and not re.match(r"\[(\s*\{|[ \t]*[\r\n])", head)


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    passed_over: Counter[str] = Counter()
    # Beside .jsonl files, a .json file describes the data set and holds no records.
    suffixes = SUFFIXES if holds_parts(paths[0], SUFFIXES) else (*SUFFIXES, ".json")
    parts = find_parts(paths, suffixes, options, passed_over)
    files = [TextFile.detect(path, options) for path in parts]

    def entries() -> Iterator[Entry | BadEntry]:
        for file in files:
            yield from with_files(_parse(file, passed_over), file.path, options)

    return Source(
        f"JSON Lines{in_files(files)}, {encodings(files)}",
        entries,
        passed_over=passed_over,
        notes=encoding_notes(files, options),
        may_hold_files="files" in options,
    )


def _parse(file: TextFile, passed_over: Counter[str]) -> Iterator[Entry | BadEntry]:
    for line in file.lines():
        if isinstance(line, BadEntry):
            yield line
            continue
        text, place = line
        try:
            yield Entry(STRICT.decode(text), place)
        except (ValueError, RecursionError) as error:
            if text.strip():
                yield BadEntry(place, explain(error))
            else:
                passed_over["blank lines"] += 1


FORMAT = Format("jsonl", _recognises, _open, (ENCODING, FILES, ROOT, SPLIT), precedence=2)
