"""The sentences and paragraphs of a report."""

import textwrap

WIDTH = 79


def joined_with_and(items: list[str]) -> str:
    """Such as `a, b and c`."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def paragraph(text: str, first: str = "") -> str:
    """Wrapped to the report's width, except inside `code`, which is there to be copied."""
    pieces = text.split("`")
    pieces[1::2] = [code.replace(" ", "\0") for code in pieces[1::2]]
    wrapped = textwrap.fill(
        "`".join(pieces),
        WIDTH,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped.replace("\0", " ")
