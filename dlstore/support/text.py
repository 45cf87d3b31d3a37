"""Text for people: sizes, counts, and users' strings made safe for a terminal."""

from __future__ import annotations

import keyword
import os
import re
from collections.abc import Callable, Iterable

_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def printable(text: object) -> str:
    """The text with control characters and undecodable bytes written as escapes."""
    return "".join(c if c.isprintable() else _escape(c) for c in str(text))


def _escape(character: str) -> str:
    if "\udc80" <= character <= "\udcff":
        return f"\\x{ord(character) - 0xDC00:02x}"
    return ascii(character)[1:-1]


def is_identifier(name: object) -> bool:
    """Whether printed code can use it as the name of a variable or an attribute."""
    return isinstance(name, str) and name.isidentifier() and not keyword.iskeyword(name)


def describe_error(error: BaseException) -> str:
    """An exception's message, without Python's "[Errno 2]"."""
    if isinstance(error, OSError) and error.strerror:
        if isinstance(error.filename, str | bytes | os.PathLike):
            return f"{os.fsdecode(error.filename)}: {error.strerror}"
        return error.strerror
    return str(error) or type(error).__name__


def counted(count: float, noun: str, plural: str = "") -> str:
    """Gives "1 record", "60,000 records", "1.5 cores" or "3 classes"."""
    number = f"{count:,.1f}".removesuffix(".0") if isinstance(count, float) else f"{count:,}"
    plural = plural or noun + ("es" if noun.endswith("ss") else "s")
    return f"{number} {noun if number == '1' else plural}"


def format_size(size: float) -> str:
    """Gives "512 B" or "45.2 MiB"."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.{0 if unit == 'B' else 1}f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def size_in_bytes(text: str) -> int | None:
    """Reads "1GiB", "500MB" or "4096". None if it is no size."""
    if not (match := _SIZE.fullmatch(text)):
        return None
    number, prefix, binary = match.groups()
    power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def listed(items: Iterable[object], most: int = 8) -> str:
    """Gives "'a', 'b', 'c' and 12 more"."""
    return abridged(items, most, repr)


def abridged(items: Iterable[object], most: int = 12, spell: Callable[[object], str] = str) -> str:
    """Gives "a, b, c and 12 more"."""
    every = list(items)
    rest = f" and {len(every) - most:,} more" if len(every) > most else ""
    return ", ".join(map(spell, every[:most])) + rest
