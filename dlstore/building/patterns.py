"""Expands globs as the shell does, and leaves out what they match that is no data."""

from __future__ import annotations

import errno
import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from dlstore.sources.base import Doubt
from dlstore.sources.folders.parts import is_description
from dlstore.sources.folders.splits import split_word
from dlstore.sources.folders.walking import HIDDEN, litter_in
from dlstore.support.text import listed


def expand(patterns: Sequence[str], passed_over: Counter[str], keeps_all: bool) -> list[Path]:
    """The shell may have expanded them already. `keeps_all` keeps a README and its like."""
    paths = [path for pattern in patterns for path in _matches(os.path.expanduser(pattern))]
    if len(paths) == 1:
        return paths
    names = _own_names(paths)
    suffixes = {path.suffix for path in paths if not is_description(path.name)}
    named = set(map(Path, patterns))

    def reason(path: Path, name: str) -> str:
        is_apart = path not in named or path.suffix not in suffixes
        if is_apart and not keeps_all and is_description(path.name):
            return "descriptions, such as a README"
        found = litter_in(name)
        # The shell matches no name with a leading dot, so the user has typed that one.
        return "" if found == HIDDEN and re.search(r"(^|/)\.[^_]", name) else found

    reasons = list(map(reason, paths, names))
    if all(reasons):
        return paths
    passed_over.update(filter(None, reasons))
    return [path for path, reason in zip(paths, reasons, strict=True) if not reason]


def split_notes(patterns: Sequence[str], paths: Sequence[Path]) -> list[str]:
    """For a glob, whose user has not seen the names."""
    if len(paths) <= len(patterns):
        return []
    splits = sorted({split_word(name) for name in _own_names(paths) if "=" not in name} - {""})
    if len(splits) < 2:
        return []
    note = f"Files of several splits ({listed(splits)}) were packed together; narrow the glob."
    return [Doubt(note)]


def _own_names(paths: Sequence[Path]) -> list[str]:
    """Without the folders that all of them share."""
    whole = [os.path.abspath(path) for path in paths]
    shared = os.path.commonpath([os.path.dirname(path) for path in whole])
    return [path[len(shared) :] for path in whole]


def _matches(pattern: str) -> list[Path]:
    found = [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True))
    if not found and os.path.isfile(pattern + ".idx"):  # Megatron names a pair by its prefix
        found = [pattern + ".idx"]
    if not found:
        cause = os.strerror(errno.ENOENT)
        if re.search(r"\{\d+\.\.\d+\}", pattern):  # as WebDataset names its shards
            cause += "; for {0..9}, use a glob with *, or leave it unquoted for the shell"
        raise FileNotFoundError(errno.ENOENT, cause, pattern)
    paths = list(map(Path, found))
    # ** matches a folder and also what it holds, which would then be packed twice.
    every = set(paths) if "**" in pattern else set()
    return [path for path in paths if not every or every.isdisjoint(path.parents)]
