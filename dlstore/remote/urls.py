"""URLs, as paths in a provider."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from dlstore.remote.provider import Address, Entry, Options, Provider


def is_url(path: object) -> bool:
    return isinstance(path, Url) or (isinstance(path, str) and bool(re.match(r"\w[\w+]+://", path)))


@dataclass(frozen=True)
class Url:
    """An object, or with a key that is empty or ends in "/", a folder. `str` gives no secret."""

    #: Such as "s3://bucket/".
    root: str
    key: str
    provider: Provider = field(compare=False, repr=False)

    @classmethod
    def parse(cls, text: str | Url, options: Options = None) -> Url:
        """Makes no request."""
        raise NotImplementedError

    def __str__(self) -> str:
        return self.root + self.key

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
        return bool(re.search(r"[*?[]", self.key))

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
        self.provider.copy(source.key, self.key)

    def delete(self) -> None:
        self.provider.delete(self.key)
