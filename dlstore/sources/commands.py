"""Writes the commands that notes and errors suggest, so that they can be pasted into a shell."""

from __future__ import annotations

import itertools
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any


def quoted(word: str | Path) -> str:
    if (text := str(word)).isprintable():
        return shlex.quote(text)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(text)) + "'"


def path_argument(path: str | Path) -> str:
    """One that is taken neither for a flag nor for a home folder."""
    return quoted(f"./{path}" if str(path).startswith(("-", "~")) else path)


def _new_name(stem: str, suffix: str = "") -> str:
    names = (f"{stem}{f'-{number}' * (number > 1)}{suffix}" for number in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def build_command(source: Path, purpose: str, *flags: str) -> str:
    """Its output is new, and named for the source and the purpose."""
    name = re.sub(r"\W+", "-", Path(os.path.abspath(source)).name.partition(".")[0]).strip("-")
    out = _new_name(f"{name[:40] or 'data'}-{purpose}", ".dls")
    return " ".join(["dlstore build", path_argument(source), out, *map(quoted, flags)])


def unpack_command(archive: Path) -> str:
    """Unpacks it into the current folder, and builds from that."""
    folder = Path(_new_name(re.sub(r"\W+", "-", archive.name).strip("-")[:40] + "-unpacked"))
    is_zip = archive.suffix.lower() == ".zip"
    # tar takes a name with a colon for one on another host.
    tool = "python3 -m zipfile -e {} {}" if is_zip else "tar --force-local -xf {} -C {}"
    unpack = tool.format(path_argument(archive), folder)
    return f"mkdir {folder} && {unpack} && {build_command(folder, 'store')}"


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def as_flags(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            yield from [f"{flag(name)}={item}"] if item.startswith("-") else [flag(name), item]
