"""A transform may make several records of one, so a position carries more in its upper bits.

In that form it passes through the shuffle, which gives each of them a key of its own.
"""

_BITS = 40
MOST_PARTS = 1 << 22
#: Set where only the record's batch is known. Its position is then the batch's first.
INEXACT = 1 << 62


def of_part(position: int, part: int) -> int:
    return position | part << _BITS


def in_source(position: int) -> int:
    return position & (1 << _BITS) - 1
