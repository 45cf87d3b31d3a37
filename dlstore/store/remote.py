"""Which objects make up a remote dataset, and their headers, in as few requests as can be."""

from __future__ import annotations

import bisect
import errno
import fnmatch
import hashlib
import io
import re
from collections.abc import Sequence
from typing import NamedTuple

from dlstore.errors import FormatError
from dlstore.remote.provider import Entry
from dlstore.remote.session import Session
from dlstore.remote.urls import Url
from dlstore.store import set_index
from dlstore.store.set_index import PAGE, Opening
from dlstore.store.shards import DEFAULT_SET_NAME, marker_name, name_after, shard_name
from dlstore.support.callers import warn

_LISTED_AT_ONCE = 1000
_MOST_COMPARED = 8
_SECOND_SHARD = shard_name("", 1)
_ABSENT = (FileNotFoundError, PermissionError)  # S3 hides which, from those who may not list


class RemoteFile(NamedTuple):
    session: Session
    number: int
    opening: Opening
    #: Keeps the cache from answering for a shard that was replaced behind its index's back.
    salt: int = 0

    @property
    def url(self) -> Url:
        return self.session.urls[self.number]


def greet(session: Session, urls: Sequence[Url]) -> list[RemoteFile]:
    """With their headers, which come all together."""
    numbers = [session.add(url) for url in urls]
    return [
        RemoteFile(session, number, Opening(url.name, set_index.trimmed(page)))
        for url, number, page in zip(urls, numbers, session.read(numbers, 0, PAGE), strict=True)
    ]


def find(session: Session, url: Url) -> tuple[list[RemoteFile], bool]:
    """The files, and whether they were searched for, and so must make whole sets."""
    if url.is_pattern:
        files = _Search(session, url).files()
        try:
            return (files, True) if files else (greet(session, [url]), False)
        except _ABSENT:
            message = f"{url}: no such object, and none matches the pattern"
            raise FileNotFoundError(errno.ENOENT, message) from None
    if url.name.endswith(".dls"):
        try:
            return greet(session, [url]), False
        except FileNotFoundError:
            if files := _Search(session, url / "").files():
                return files, True
            raise
    search = _Search(session, url / "")
    if files := search.files():
        return files, True
    try:
        if url.name:
            return greet(session, [url]), False
    except _ABSENT:
        pass
    raise search.failure()


class _Search:
    """For the stores in a folder, or those that match a pattern."""

    def __init__(self, session: Session, url: Url) -> None:
        self._session, self._url = session, url
        magic = re.search(r"[*?[]", url.key) if url.is_pattern and url.name else None
        self._folder = url.with_key(url.key[: magic.start()]).parent if magic else url
        self._pattern = url.key[len(self._folder.key) :].split("/") if magic else ["*.dls"]
        self._is_pattern = bool(magic)
        self._refusal: OSError | None = None
        self._has_objects = False

    def files(self) -> list[RemoteFile]:
        indexes: dict[str, list[Opening]] = {}
        try:
            entries = self._list(indexes)
        except (PermissionError, io.UnsupportedOperation) as error:
            if self._is_pattern:
                raise
            self._refusal = error
            return self._guess()
        # A web server's page of a folder, which gives no sizes, leaves hidden files out.
        pages = (key for key, entry in entries.items() if entry and entry.size < 0)
        for key in filter(lambda key: key.endswith(_SECOND_SHARD), list(pages)):
            second = self._url.with_key(key)
            index = second.parent / set_index.name_of(second.name.removesuffix(_SECOND_SHARD))
            if index.key not in indexes and (openings := self._read_index(index)):
                indexes[index.key] = openings
        files, stale = [], []
        for key, openings in indexes.items():
            found = self._indexed(self._url.with_key(key).parent, openings, entries)
            files += found
            stale += [] if found else [key]
        if stale:
            entries = self._list(None)
        known = {file.url.key for file in files}
        others = [self._url.with_key(key) for key in entries if key not in known]
        files += greet(self._session, [url for url in others if self._matches(url.key)])
        # A set that lacks a shard gets an error of its own.
        if stale and all(key in entries for key in self._keys(stale[0], indexes[stale[0]])):
            self._warn_of(stale[0])
        return sorted((file for file in files if self._matches(file.url.key)), key=_key_of)

    def failure(self) -> Exception:
        if isinstance(self._refusal, PermissionError):
            return self._refusal
        if self._has_objects:
            return FormatError(f"{self._url}: no .dls files here; `dlstore build` packs one")
        hint = (
            f", or no set named {DEFAULT_SET_NAME!r} in it; list its files" if self._refusal else ""
        )
        return FileNotFoundError(
            errno.ENOENT, f"{self._url}: no such folder, or no files directly in it{hint}"
        )

    def _matches(self, key: str) -> bool:
        return _matches(key[len(self._folder.key) :].split("/"), self._pattern)

    def _list(self, indexes: dict[str, list[Opening]] | None) -> dict[str, Entry | None]:
        """Fills `indexes`, which are listed first, and passes over most of a long set that has one.
        The entries that it passes over are None."""
        entries: dict[str, Entry | None] = {}
        keys_of_sets: list[list[str]] = []
        after: str | None = ""
        while after is not None:
            listing, after = self._folder.list(len(self._pattern) > 1, after), None
            for count, entry in enumerate(listing, 1):
                self._has_objects, url = True, self._url.with_key(entry.key)
                is_new, entries[entry.key] = entry.key not in entries, entry
                if indexes is not None and is_new and set_index.is_index(url.name):
                    indexes[entry.key] = openings = self._read_index(url)
                    keys_of_sets.append(self._keys(entry.key, openings))
                for keys in keys_of_sets if is_new and count >= _LISTED_AT_ONCE else ():
                    if keys and keys[0] <= entry.key < keys[-1]:
                        entries |= dict.fromkeys(keys[bisect.bisect(keys, entry.key) :])
                        after = keys[-1]
                if after:
                    break
        return entries

    def _keys(self, index: str, openings: list[Opening]) -> list[str]:
        folder = self._url.with_key(index).parent.key
        return [folder + opening.name for opening in openings]

    def _read_index(self, url: Url) -> list[Opening]:
        try:
            self._session.download(url, data := io.BytesIO())
        except _ABSENT:
            return []
        return set_index.decode(data.getvalue())

    def _indexed(
        self, folder: Url, openings: list[Opening], entries: dict[str, Entry | None] | None
    ) -> list[RemoteFile]:
        """Empty unless the index agrees with the listing, and with the first and last shards. Any
        other is compared with it when its first bytes are fetched."""
        files = []
        for opening in openings:
            url = folder / opening.name
            entry = entries and entries.get(url.key)
            if entries and url.key not in entries:
                return []
            if entry and entry.size not in (-1, opening.file_size):
                return []
            version = hashlib.blake2b(entry.version.encode() if entry else b"", digest_size=8)
            salt = int.from_bytes(version.digest()) if entry and entry.version else 0
            files.append(RemoteFile(self._session, self._session.add(url), opening, salt))
        compared = files if len(files) <= _MOST_COMPARED else [files[0], files[-1]]
        try:
            pages = self._session.read([file.number for file in compared], 0, PAGE)
        except FileNotFoundError:
            return []
        are_same = list(map(set_index.trimmed, pages)) == [f.opening.header for f in compared]
        return files if are_same else []

    def _warn_of(self, key: str) -> None:
        warn(
            f"{self._url.with_key(key)} is damaged or does not match its set, so each shard is "
            "opened by itself; `dlstore cp` makes a new one, or delete it"
        )

    def _guess(self) -> list[RemoteFile]:
        """Without a listing, only the set with the default name is found, and those appended."""
        files = self._guess_set(name := DEFAULT_SET_NAME)
        while files and self._exists(shard_name(name := name_after(name), 0)):
            try:
                files += self._guess_set(name)
            except _ABSENT:
                if not self._exists(marker_name(name)):
                    raise
        return files

    def _exists(self, name: str) -> bool:
        try:
            return bool(self._session.read([self._session.add(self._folder / name)], 0, 1))
        except _ABSENT:
            return False

    def _guess_set(self, name: str) -> list[RemoteFile]:
        openings = self._read_index(self._folder / set_index.name_of(name))
        if files := self._indexed(self._folder, openings, None):
            return files
        present, absent, total = -1, None, 0
        while not total and absent != present + 1:
            number = 2 * present + 2 if absent is None else (present + absent) // 2
            try:
                (file,) = greet(self._session, [self._shard(name, number)])
                present, total = number, file.opening.total
            except _ABSENT as error:
                absent = number
                if isinstance(error, PermissionError) and not isinstance(
                    self._refusal, type(error)
                ):
                    self._refusal = error
        return greet(self._session, [self._shard(name, n) for n in range(total or present + 1)])

    def _shard(self, name: str, number: int) -> Url:
        return self._folder / shard_name(name, number)


def _key_of(file: RemoteFile) -> str:
    return file.url.key


def _matches(names: list[str], pattern: list[str]) -> bool:
    """As `glob.glob` does with `recursive`."""
    if not names or not pattern:
        return names == pattern
    is_shown = not names[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        rest = pattern[1:] or ["*"]
        return _matches(names, rest) or (is_shown and _matches(names[1:], pattern))
    is_same = is_shown and fnmatch.fnmatchcase(names[0], pattern[0])
    return is_same and _matches(names[1:], pattern[1:])
