"""What dlstore asks of a provider. Its own library lists, signs and uploads; C does the reading."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple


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


class Provider:
    """One bucket, container, repository or web server. Its methods may be called from any thread,
    and after a fork. They raise `OSError`s that name the URL and the cause."""

    def spell(self, key: str) -> str:
        """The key as it is written in a URL."""
        return key

    def address(self, key: str, was_refused: bool) -> Address:
        """`was_refused` says that the last one was, so the credentials may have run out."""
        raise NotImplementedError

    def list(self, prefix: str, recursive: bool, after: str) -> Iterator[Entry]:
        """Objects, never folders, in the order of their keys and a page at a time. `after` is a
        hint that it may ignore. Raises `io.UnsupportedOperation` if the server cannot list."""
        raise NotImplementedError

    def upload(
        self, path: str, key: str, overwrite: bool, progress: Callable[[int], object] | None
    ) -> None:
        """The object appears whole or not at all. `progress` is told each increase in bytes."""
        raise NotImplementedError

    def copy(self, source: str, key: str) -> None:
        """On the server, over any object that is there."""
        raise NotImplementedError

    def delete(self, key: str) -> None:
        """An object that is not there is no error."""
        raise NotImplementedError


Options = Mapping[str, object] | None
