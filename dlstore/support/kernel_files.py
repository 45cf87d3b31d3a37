"""Reads the small text files of /proc, /sys and cgroups."""

import os
import re
from pathlib import Path

_COUNTER = re.compile(r"^(\w+):?[ \t]+(\d+)", re.MULTILINE)


def read(path: str | Path) -> str:
    """Without a file object, which would cost more than the reading does."""
    file = os.open(path, os.O_RDONLY)
    try:
        pieces = []
        while piece := os.read(file, 1 << 14):
            pieces.append(piece)
        return b"".join(pieces).decode(errors="replace")
    finally:
        os.close(file)


def counters(path: str | Path) -> dict[str, int]:
    """The numbers in a file of `name value` or `name: value` lines."""
    return {name: int(value) for name, value in _COUNTER.findall(read(path))}
