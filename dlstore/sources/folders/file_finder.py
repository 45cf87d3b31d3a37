"""Finds the file that a name in a table means, though another machine or program wrote it."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from urllib.parse import unquote

from dlstore.sources.commands import quoted
from dlstore.sources.folders.splits import split_word
from dlstore.sources.folders.walking import list_folder, scan
from dlstore.sources.images.content import has_image_name
from dlstore.support.lazy import cached_property
from dlstore.support.text import listed

_FOREIGN = re.compile(r"/|[A-Za-z]:|~/|\.\./")
_DESCRIBES = (".txt", ".json", ".xml", ".caption")
# A table may lie in a home folder, all of which is not worth searching.
_MOST_SEARCHED = 2_000_000


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()


def _number(stem: str) -> str:
    """The same for 17, 0017 and 17.0, and empty for what is no whole number."""
    found = re.fullmatch(r"0*([0-9]+)(\.0)?", stem)
    return found[1] if found else ""


class _Files:
    """Some files, by their own names."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._by_name: dict[str, list[str]] = {}
        for path in paths:
            self._by_name.setdefault(_folded(os.path.basename(path)), []).append(path)

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        stems = {name: os.path.splitext(name)[0] for name in self._by_name}
        described = {stem for name, stem in stems.items() if name.endswith(_DESCRIBES)}
        # Captions and boxes share the stems of what they describe, and an id does not mean them.
        has_sidecars = any(s in described for n, s in stems.items() if not n.endswith(_DESCRIBES))
        # Nor does it mean the odd file of another kind that lies beside its image.
        pictured = {stem for name, stem in stems.items() if has_image_name(name)}
        others = [name for name in stems if not (has_image_name(name) or name.endswith(_DESCRIBES))]
        strays = {n for n in others if stems[n] in pictured and 10 * len(others) < len(pictured)}
        found: dict[str, list[str]] = {}
        for name, stem in stems.items():
            if not (name in strays or (has_sidecars and name.endswith(_DESCRIBES))):
                found.setdefault(stem, []).extend(self._by_name[name])
        return found

    @cached_property
    def _by_number(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for stem, paths in self._by_stem.items():
            if number := _number(stem):
                found[number] = found[number] + paths if number in found else paths
        return found

    def named(self, name: str) -> list[str]:
        """Those that the name may mean."""
        folded = _folded(name)
        found = self._by_name.get(folded) or self._by_stem.get(folded)
        found = found or self._by_number.get(_number(folded), [])
        if len(found) < 2:
            return found
        exact = [p for p in found if name in (n := os.path.basename(p), os.path.splitext(n)[0])]
        return exact if len({os.path.dirname(path) for path in found}) == 1 and exact else found

    def of_another_type(self, name: str) -> list[str]:
        return self._by_stem.get(os.path.splitext(_folded(name))[0], [])


class FileFinder:
    """Lists a folder only when a name is not found as it stands."""

    def __init__(self, root: str, notes: list[str] | None = None, searches: bool = True) -> None:
        """`searches` allows a look in subfolders that the name does not mention."""
        self.root, self._notes, self._searches = root, notes, searches
        #: That of the table which has the names. Files of other splits are not searched.
        self.split = ""
        self._listings: dict[str, tuple[_Files, list[str]]] = {}
        #: By file, the folders that were dropped from the name that found it.
        self._dropped: dict[str, str] = {}

    def find(self, name: object) -> tuple[str, str]:
        """The file's path, and its name for the record. A `ValueError` says why there is none."""
        is_number = type(name) is int or (type(name) is float and name.is_integer())
        if not (is_number or (isinstance(name, str) and name.strip())):
            raise ValueError(f"{name!r:.60} is not a file name")
        given = str(name)
        for spelling in (given, text := given.strip().replace("\\", "/")):
            if os.path.isfile(path := os.path.join(self.root, spelling)):
                return path, given
        if text.startswith("file:/"):
            text = re.sub("^file:/+", "/", unquote(text))
        elif "://" in text:
            raise ValueError(f"{name} is a URL; download the files first")
        found, dropped = self._search(text.strip("\"'"))
        if len(found) > 1:
            raise ValueError(
                f"{given!r} may mean any of {listed(found, 4)} in {self.root}; "
                "give whole names, or a narrower --root"
            )
        if not found:
            raise ValueError(self._why_missing(given, text))
        if dropped and self._dropped.setdefault(found[0], dropped) != dropped:
            raise ValueError(
                f"names in both {self._dropped[found[0]]!r} and {dropped!r} would mean "
                f"{os.path.join(self.root, found[0])}; --root sets where names start from"
            )
        if self._notes is not None:
            self._notes.append(f"Not all names are the files' own: {given!r} means {found[0]!r}.")
            self._notes = None
        return os.path.join(self.root, found[0]), found[0]

    def count(self, names: Iterable[object]) -> int:
        """How many of them it finds."""
        count = 0
        for name in names:
            with suppress(ValueError):
                count += bool(self.find(name))
        return count

    def _search(self, text: str) -> tuple[list[str], str]:
        """The files that it may mean, from the root, and the folders of it that they lack."""
        *folders, name = [step for step in text.split("/") if step not in ("", ".")] or [""]
        if text.startswith(("/", "../")) and (
            found := self._listing(os.path.dirname(text))[0].named(name)
        ):
            return found, ""
        for start in range(len(folders) + 1):
            # The longest ending whose first folder is here settles it, or val/1.jpg could be 1.jpg.
            first = folders[start : start + 1]
            if first == [".."] or not self._folders("", first):
                continue
            if start and start == len(folders) and not self._stands_for_root(text, folders[-1]):
                break
            places = self._folders("", folders[start:])
            found = [path for place in places for path in self._listing(place)[0].named(name)]
            if found or start < len(folders):
                return found, "/".join(folders[:start])
        if not self._searches or self._holds_data_itself(name):
            return [], ""
        split = split_word("/".join(folders[-2:])) or self.split
        found = [
            path
            for path in self._everything.named(name)
            if not split or split_word(os.path.dirname(path))[:3] in ("", split[:3])
        ]
        ending = _folded(f"/{'/'.join(folders)}/")
        if within := [p for p in found if _folded(f"/{os.path.dirname(p)}/").endswith(ending)]:
            return within, ""
        if folders and not self._stands_for_root(text, folders[-1]):
            return [], ""
        return found, "/".join(folders)

    def _stands_for_root(self, text: str, folder: str) -> bool:
        """Whether the folder that a name gives can be the root, as it was called elsewhere."""
        parent, own = os.path.split(os.path.abspath(self.root))
        if _folded(folder) == _folded(own):
            return True
        is_other_split = split_word(folder) and split_word(own) not in ("", split_word(folder))
        is_neighbour = folder != ".." and os.path.isdir(os.path.join(parent, folder))
        return bool(_FOREIGN.match(text)) and not (is_other_split or is_neighbour)

    def _holds_data_itself(self, name: str) -> bool:
        """Then a file is just missing, and its namesake in a subfolder is a mask or a thumbnail."""
        return bool(self._root_suffixes & {os.path.splitext(name)[1].lower() or "?", "image"})

    @cached_property
    def _root_suffixes(self) -> set[str]:
        names = list_folder(self.root, Counter())[0]
        return {"image" if has_image_name(n) else os.path.splitext(n)[1].lower() for n in names}

    def _folders(self, start: str, steps: Sequence[str]) -> list[str]:
        """Those that the steps may lead to."""
        if not steps or os.path.isdir(os.path.join(self.root, start, *steps)):
            return [os.path.join(start, *steps)]
        names = [name for name in self._listing(start)[1] if _folded(name) == _folded(steps[0])]
        return [path for n in names for path in self._folders(os.path.join(start, n), steps[1:])]

    def _listing(self, folder: str) -> tuple[_Files, list[str]]:
        if folder not in self._listings:
            files, folders = list[str](), list[str]()
            with suppress(OSError):
                files, folders = list_folder(os.path.join(self.root, folder), Counter())
            self._listings[folder] = _Files(os.path.join(folder, name) for name in files), folders
        return self._listings[folder]

    @cached_property
    def _everything(self) -> _Files:
        found = [p for p in islice(scan(self.root, Counter()), _MOST_SEARCHED) if type(p) is str]
        return _Files(found if len(found) < _MOST_SEARCHED else ())

    def _why_missing(self, given: str, text: str) -> str:
        missing, (folder, name) = f"no file {os.path.join(self.root, given)}", os.path.split(text)
        if text.strip("/") and os.path.isdir(os.path.join(self.root, text)):
            return f"{os.path.join(self.root, text)} is a folder, not a file"
        if os.path.islink(os.path.join(self.root, text)):
            return f"{missing}: the link is broken"
        if others := self._listing(folder)[0].of_another_type(name):
            return f"{missing}, but there is {listed(others, 3)}"
        if folder and os.path.isdir(os.path.join(self.root, folder)):
            return missing
        if self._searches and (others := self._everything.named(name)):
            there = os.path.join(self.root, os.path.dirname(others[0]))
            advice = "" if folder else f"; if that is meant, pass --root {quoted(there)}"
            return f"{missing}, but there is {listed(others, 3)}{advice}"
        return (
            f"{missing}, and none like it below {self.root}; "
            "if the files are elsewhere, name their folder with --root"
        )
