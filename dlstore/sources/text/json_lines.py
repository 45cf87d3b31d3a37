"""JSON Lines: a record for each line."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dlstore.sources.base import BadEntry, Entry, Format, Source
from dlstore.sources.compressed import suffix_of
from dlstore.sources.folders.named_files import FILES, ROOT
from dlstore.sources.folders.parts import has_suffix, holds_parts, in_files
from dlstore.sources.folders.splits import SPLIT
from dlstore.sources.limits import out_of_memory
from dlstore.sources.number_types import TYPES, dtypes_of, with_types
from dlstore.sources.text.json_stream import STRICT, explain
from dlstore.sources.text.text_files import ENCODING, TextFile, TextParts

SUFFIXES = (".jsonl", ".ndjson", ".jsonlines")


def _recognises(path: Path) -> bool:
    """Goes by content where it can, since .json and .jsonl are often confused."""
    if not has_suffix(path, (".json", *SUFFIXES)):
        return holds_parts(path, SUFFIXES)
    head = TextFile.detect(path, {}, blocks=0).head().strip()
    first, *rest = re.split("[\r\n]", head, maxsplit=1)
    if rest:
        with suppress(ValueError, RecursionError):
            json.loads(first)
            return True
    return suffix_of(path) in SUFFIXES and not re.match(r"\[(\s*\{|[ \t]*[\r\n])", head)


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    # Beside .jsonl files, a .json file describes the data set and holds no records.
    suffixes = SUFFIXES if holds_parts(paths[0], SUFFIXES) else (*SUFFIXES, ".json")
    parts = TextParts(paths, suffixes, options)
    source = parts.source(
        f"JSON Lines{in_files(parts.files)}", lambda file: _parse(file, parts.passed_over)
    )
    return with_types(source, dtypes_of(options))


def _parse(file: TextFile, passed_over: Counter[str]) -> Iterator[Entry | BadEntry]:
    for line in file.lines():
        if isinstance(line, BadEntry):
            yield line
            continue
        text, place = line
        try:
            yield Entry(STRICT.decode(text), place)
        except MemoryError:
            yield BadEntry(place, str(out_of_memory("the line")))
        except (ValueError, RecursionError) as error:
            if text.strip():
                yield BadEntry(place, explain(error))
            else:
                passed_over["blank lines"] += 1


FORMAT = Format("jsonl", _recognises, _open, (ENCODING, FILES, ROOT, SPLIT, TYPES), precedence=2)
