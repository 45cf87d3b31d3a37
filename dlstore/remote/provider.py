"""What a provider takes and gives. Its own library lists, signs and uploads; C does the reading."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

Options = Mapping[str, object] | None


class Entry(NamedTuple):
    """An object in a listing."""

    key: str
    #: -1 where the listing does not say.
    size: int
    #: Changes whenever the object does; empty where the listing does not say.
    version: str
    modified_ns: int


class Address(NamedTuple):
    """All that a GET of one object needs. It may hold secrets, so it is never shown or saved."""

    url: str
    #: Each "Name: value". They are sent only to the host in `url`.
    headers: tuple[str, ...] = ()
    #: For how long it may be used.
    seconds: float = math.inf
    #: A file or a folder of the certificates to trust.
    authorities: str = ""
    proxy: str = ""

    def __repr__(self) -> str:
        return "<Address>"
