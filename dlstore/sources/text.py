"""Plain text: a record for each line."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Format, Option, Source
from dlstore.sources.parts import SPLIT, find_parts, has_suffix, in_files
from dlstore.sources.text_files import ENCODING, TextFile, encoding_notes, encodings

_SUFFIXES = (".txt", ".text")
_BLANK_LINES = Option("blank_lines", "skip (the default) or keep the blank lines of plain text")


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    if (blanks := options.get("blank_lines", "skip")) not in ("skip", "keep"):
        raise SourceError(f"--blank-lines takes skip or keep, not {blanks!r}")
    passed_over: Counter[str] = Counter()
    parts = find_parts(paths, _SUFFIXES, options, passed_over)
    files = [TextFile.detect(path, options) for path in parts]

    def entries() -> Iterator[Entry | BadEntry]:
        for file in files:
            for line in file.lines():
                if isinstance(line, BadEntry):
                    yield line
                elif blanks == "keep" or (line[0] and not line[0].isspace()):
                    yield Entry(*line)
                else:
                    passed_over["blank lines (see --blank-lines)"] += 1

    return Source(
        f"lines of text{in_files(files)}, {encodings(files)}",
        entries,
        passed_over=passed_over,
        notes=encoding_notes(files, options),
        may_hold_files=False,
    )


FORMAT = Format(
    "text", lambda path: has_suffix(path, _SUFFIXES), _open, (ENCODING, _BLANK_LINES, SPLIT)
)
