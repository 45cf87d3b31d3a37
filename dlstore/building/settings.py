"""The options of a build, checked before any work starts."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any

from dlstore import sources
from dlstore.remote import session
from dlstore.remote.cache import Folder
from dlstore.sources.commands import flag
from dlstore.support.text import size_in_bytes
from dlstore.values.kinds import Kind, parse_kinds

CHOICES = {
    "compress": ("lz4",),
    "on_error": ("fail", "skip"),
    "check_images": ("quick", "full", "none"),
}
DEFAULT_BATCH_SIZE = 1000
APPENDED_SHARD_SIZE = 1 << 30
_RANGES = {
    "seed": (-(2**63), 2**64 - 1),
    "workers": (0, 1024),
    "batch_size": (1, 2**20),
    "shard_size": (1, 2**63),
    "short_side": (1, 65_500),
    "quality": (1, 100),
}


class SettingsError(ValueError):
    """Options that are wrong in themselves, or for this source."""


@contextmanager
def as_settings_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SettingsError(str(error)) from error


@dataclass(frozen=True)
class Settings:
    format: str | None = None
    compress: str | None = None
    shuffle: bool = False
    seed: int = 0
    workers: int | None = None
    overwrite: bool = False
    on_error: str = "fail"
    link: bool = False
    shard_size: int | None = None
    shard: tuple[int, int] | None = None
    set_name: str | None = None
    short_side: int | None = None
    quality: int | None = None
    check_images: str | None = None
    names: Sequence[str] | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    kinds: Mapping[Hashable, Kind] = field(default_factory=dict)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    source_storage_options: Mapping[str, Any] | None = field(default=None, repr=False)
    cache: Folder = None
    cache_size: int | str | None = None
    #: "module:name" until the build has imported it.
    transform: Callable[[Any], Any] | str | None = None
    batched: bool = False
    batch_size: int | None = None
    append: bool = False
    #: A list of names once the build has read it.
    classes: Any = None
    #: Those of the source's format.
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Mapping[str, Any], options: Mapping[str, Any]) -> Settings:
        """From the keywords or the flags that are named as its fields. None is the default."""
        values = {f.name: given[f.name] for f in fields(cls) if given.get(f.name) is not None}
        for name, parse in (("shard_size", _parse_size), ("shard", _parse_shard)):
            if isinstance(values.get(name), str):
                values[name] = parse(values[name])
        values["options"] = {name: value for name, value in options.items() if value is not None}
        return cls(**values)

    def __post_init__(self) -> None:
        self._check_values()
        self._check_combinations()

    @property
    def is_sharded(self) -> bool:
        return bool(self.shard or self.shard_size or self.append)

    @property
    def has_transform(self) -> bool:
        return self.transform is not None

    @property
    def records_per_batch(self) -> int | None:
        return int(self.batch_size or DEFAULT_BATCH_SIZE) if self.batched else None

    def remote(self, is_source: bool = False) -> session.Settings:
        own = self.source_storage_options if is_source else None
        options = self.storage_options if own is None else own
        return session.Settings(options, self.cache, self.cache_size)

    @property
    def reencodes(self) -> bool:
        return self.short_side is not None or self.quality is not None

    @property
    def image_check(self) -> str:
        """A linked build is quick because it reads no file."""
        return self.check_images or ("none" if self.link else "quick")

    def _check_values(self) -> None:
        for name in self.options.keys() - sources.options().keys():
            raise TypeError(f"build() got an unexpected keyword argument {name!r}")
        for name, choices in {**CHOICES, "format": sorted(sources.formats())}.items():
            if (value := getattr(self, name)) is not None and value not in choices:
                raise SettingsError(f"{flag(name)} takes {', '.join(choices)}, not {value!r}")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is not None and not (
                isinstance(value, Integral) and low <= int(value) <= high
            ):
                raise SettingsError(
                    f"{flag(name)} takes a whole number from {low:,} to {high:,}, not {value!r}"
                )
        if self.shard is not None and not _is_pair_of_integers(self.shard):
            raise SettingsError(f"--shard takes I/N or a pair (I, N), not {self.shard!r}")
        if self.shard and not 0 <= self.shard[0] < self.shard[1]:
            raise SettingsError("--shard I/N counts from 0, so I must be from 0 to N-1")
        if self.set_name is not None and not re.fullmatch(r"[^./\0][^/\0]*", self.set_name):
            raise SettingsError("--set-name takes a file name that does not start with a dot")

    def _check_combinations(self) -> None:
        if self.shard and self.shard_size:
            raise SettingsError("--shard, or torchrun, fixes the shards; leave out --shard-size")
        if self.set_name and not self.is_sharded:
            raise SettingsError("--set-name names shards, so it needs --shard-size or --shard")
        if self.batched and not self.has_transform:
            raise SettingsError("--batched says how to call a --transform, and there is none")
        if self.batch_size and not self.batched:
            raise SettingsError("--batch-size needs --batched")
        if self.link and self.has_transform:
            raise SettingsError("--link stores no images, so it takes no --transform")
        if self.link and self.reencodes:
            raise SettingsError("--link leaves images as they are: no --short-side or --quality")


def _is_pair_of_integers(value: object) -> bool:
    if not isinstance(value, tuple | list):
        return False
    return len(value) == 2 and all(isinstance(n, Integral) for n in value)


def parse_entries(name: str, form: str, given: Any) -> dict[Any, Any]:
    """A dict, from one or from texts of the form NAME=VALUE."""
    if isinstance(given, Mapping):
        return dict(given)
    found = {}
    for item in given if isinstance(given, list | tuple) else [given]:
        key, _, value = item.partition("=") if isinstance(item, str) else ("", "", "")
        if not (key and value):
            raise SettingsError(f"{flag(name)} takes {form}, not {item!r}")
        if key in found:
            raise SettingsError(f"{flag(name)} names {key!r} twice")
        found[key] = value
    return found


def parse_kinds_flag(items: Sequence[str]) -> dict[Hashable, Kind]:
    """A number stands for a position, and a kind on its own is that of bare records."""
    is_bare = len(items) == 1 and "=" not in items[0]
    given = {None: items[0]} if is_bare else parse_entries("kinds", "FIELD=KIND", items)
    try:
        return parse_kinds({int(f) if f and f.isdecimal() else f: k for f, k in given.items()})
    except ValueError as error:
        raise SettingsError(f"--kinds: {error}") from error


def _parse_size(text: str) -> int:
    if (size := size_in_bytes(text)) is None:
        raise SettingsError(f"{text!r} is not a size such as 512MiB or 2GB")
    return size


def _parse_shard(text: str) -> tuple[int, int]:
    if not (found := re.fullmatch(r"(\d+)/(\d+)", text)):
        raise SettingsError(f"--shard takes I/N, such as 0/8, not {text!r}")
    return int(found[1]), int(found[2])
