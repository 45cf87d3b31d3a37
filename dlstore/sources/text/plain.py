"""Plain text: a record for each line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Format, Option, Source
from dlstore.sources.folders.parts import has_suffix, in_files
from dlstore.sources.folders.splits import SPLIT
from dlstore.sources.text.text_files import ENCODING, TextFile, TextParts

_SUFFIXES = (".txt", ".text")
_BLANK_LINES = Option("blank_lines", "skip (the default) or keep the blank lines of plain text")


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    if (blanks := options.get("blank_lines", "skip")) not in ("skip", "keep"):
        raise SourceError(f"--blank-lines takes skip or keep, not {blanks!r}")
    parts = TextParts(paths, _SUFFIXES, options)

    def read(file: TextFile) -> Iterator[Entry | BadEntry]:
        for line in file.lines():
            if isinstance(line, BadEntry):
                yield line
            elif blanks == "keep" or (line[0] and not line[0].isspace()):
                yield Entry(*line)
            else:
                parts.passed_over["blank lines (see --blank-lines)"] += 1

    return parts.source(f"lines of text{in_files(parts.files)}", read)


FORMAT = Format(
    "text", lambda path: has_suffix(path, _SUFFIXES), _open, (ENCODING, _BLANK_LINES, SPLIT)
)
