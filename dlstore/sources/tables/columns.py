"""`--columns`, for tables in several files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import Option
from dlstore.support.text import listed

COLUMNS = Option("columns", "the columns to pack, separated by commas", lambda t: t.split(","))


def choose_columns(
    files: Sequence[tuple[Path, list[str]]], options: Mapping[str, Any], passed_over: Counter[str]
) -> list[str]:
    """The user's, or else the first file's, given those of each. Every file must have them."""
    first, first_names = files[0]
    names = list(dict.fromkeys(options.get("columns") or first_names))
    for path, own in files:
        counts = Counter(own)
        for name in names:
            if counts[name] != 1:
                problem = "repeats the" if counts[name] else "has no"
                raise SourceError(
                    f"{path} {problem} column {name!r}; choose among {listed(own, 30)} "
                    "with --columns A,B"
                )
        if "columns" not in options and len(counts) > len(names):
            extra = listed(counts - Counter(names))
            raise SourceError(f"{path} has {extra}, which {first} lacks; choose with --columns A,B")
    if left_out := len(first_names) - len(names):
        passed_over["columns that were not named"] += left_out
    return names
