"""URLs, as paths in a provider."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from dlstore.remote.provider import Address, Entry, Options
from dlstore.remote.providers.base import SCHEMES, BadUrl, Service, locate

_URL = re.compile(r"(\w+::)*\w[\w+]+://")
_MANGLED = re.compile(rf"({'|'.join(SCHEMES)}):/(?!/)", re.IGNORECASE)


def is_url(path: object) -> bool:
    """Raises for a URL that has lost a slash, which would otherwise make a folder named "s3:"."""
    if isinstance(path, Url):
        return True
    if not isinstance(path, str | bytes | os.PathLike):
        return False
    text = os.fsdecode(path)
    if mangled := _MANGLED.match(text):
        raise BadUrl(
            f"a path that begins with {mangled[0]!r} is a URL that has lost a slash, as it does in "
            f"a pathlib.Path; pass it as a str that begins with '{mangled[0]}/' (or, for a local "
            "folder of that name, as an absolute path)"
        )
    return bool(_URL.match(text))


@dataclass(frozen=True)
class Url:
    """An object, or with a key that is empty or ends in "/", a folder. `str` gives no secret."""

    #: Such as "s3://bucket/".
    root: str
    #: Never percent-encoded.
    key: str
    provider: Service = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str | Url, options: Options = None) -> Url:
        """Makes no request. A `Url` keeps the options that it has."""
        if isinstance(text, Url):
            return text
        provider, key = locate(os.fsdecode(text), options or {})
        return cls(provider.root, key, provider)

    def __str__(self) -> str:
        return self.root + self.provider.spell(self.key)

    def __truediv__(self, name: str) -> Url:
        return self.with_key(f"{self.key.removesuffix('/')}/{name}" if self.key else name)

    def with_key(self, key: str) -> Url:
        return replace(self, key=key)

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Url:
        return self.with_key(self.key.removesuffix(self.name))

    @property
    def is_pattern(self) -> bool:
        return bool(re.search(r"[*?[]", self.provider.spell(self.key)))

    def address(self, was_refused: bool = False) -> Address:
        return self.provider.address(self.key, was_refused)

    def list(self, recursive: bool = False, after: str = "") -> Iterator[Entry]:
        """The objects whose keys begin with this one's."""
        return self.provider.list(self.key, recursive, after)

    def upload(
        self, path: str, overwrite: bool, progress: Callable[[int], object] | None = None
    ) -> None:
        self.provider.upload(path, self.key, overwrite, progress)

    def copy_from(self, source: Url) -> None:
        if source.root != self.root:
            raise ValueError(f"{source} cannot be copied to {self} on the server")
        self.provider.copy(source.key, self.key)

    def delete(self) -> None:
        self.provider.delete(self.key)
