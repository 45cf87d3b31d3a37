"""Lists folders, coping with hidden and system files, links and link loops."""

from __future__ import annotations

import heapq
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from dlstore.sources.base import BadEntry

_SYSTEM_FILES = frozenset(
    {"__macosx", "__pycache__", "@eadir", "lost+found", "thumbs.db", "desktop.ini"}
    | {"$recycle.bin", "system volume information"}
)
# What a writer has not finished, and what Hadoop, Spark and their kin keep beside the data.
_WRITERS_FILES = re.compile(
    r"_(temporary|temp|tmp|SUCCESS|(common_|spark_)?metadata|delta_log|(started|committed)_\w+)"
    r"|~\$.*|#.*#|.*\.(crc|inprogress(\.[\w-]+)?|_COPYING_)|.*(~|_\$folder\$|:Zone\.Identifier)"
    r"|.*\.(tmp|TMP|crdownload|incomplete|filepart|aria2|gstmp|!qB|!ut)"
    r"|.*\.\w+\.(temp|part|partial|download|tmp[-.\d]\w*|[0-9a-f]{8}\.partial)",
    re.DOTALL,
)
# Most names are settled by this, which is several times as quick.
_PLAIN_SUFFIXES = (".jpg", ".JPEG", ".jpeg", ".png", ".txt", ".json", ".npy", ".wav", ".flac")
HIDDEN = "hidden and system files or folders"
TEMPORARY = "a writer's temporary and bookkeeping files"


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES


def litter(name: str) -> str:
    """Why a file or folder of this name is no data, or nothing."""
    if is_hidden(name):
        return HIDDEN
    if name.endswith(_PLAIN_SUFFIXES) or not _WRITERS_FILES.fullmatch(name):
        return ""
    return TEMPORARY


def litter_in(path: str) -> str:
    """The same for a relative path, by any of its steps."""
    steps = (step for step in path.split("/") if step not in ("", ".", ".."))
    return next(filter(None, map(litter, steps)), "")


def list_folder(folder: str | Path, passed_over: Counter[str]) -> tuple[list[str], list[str]]:
    """The sorted names of a folder's visible files, and of its visible folders.

    A broken link counts as a file, so that reading it fails rather than a record going missing.
    """
    files, folders = [], []
    with os.scandir(folder) as found:
        for entry in found:
            if reason := litter(entry.name):
                passed_over[reason] += 1
            elif entry.is_file(follow_symlinks=False) or not os.path.exists(entry):
                files.append(entry.name)
            elif entry.is_symlink() and _is_loop(entry):
                passed_over["link loops"] += 1
            elif entry.is_dir():
                folders.append(entry.name)
            elif entry.is_file():
                files.append(entry.name)
            else:
                passed_over["pipes, sockets and devices"] += 1
    return sorted(files), sorted(folders)


def _is_loop(link: os.DirEntry[str]) -> bool:
    """Whether the link leads to a folder that was passed on the way to it."""
    return link.is_dir() and any(map(Path(link).samefile, Path(link).absolute().parents))


def scan(root: str | Path, passed_over: Counter[str]) -> Iterator[str | BadEntry]:
    """The visible files under a folder, relative to it, and the folders that cannot be listed.

    The order is torchvision's: folders by their whole path, then files by name.
    """
    pending = [""]
    while pending:
        folder = heapq.heappop(pending)
        try:
            files, folders = list_folder(os.path.join(root, folder), passed_over)
        except OSError as error:
            yield BadEntry(os.path.join(root, folder), f"cannot be listed: {error.strerror}")
            continue
        prefix = folder and folder + "/"
        for name in folders:
            heapq.heappush(pending, prefix + name)
        for name in files:
            yield prefix + name


def walk(root: Path, passed_over: Counter[str]) -> Iterator[Path]:
    """The visible files under a folder, in order."""
    for found in scan(root, passed_over):
        if isinstance(found, BadEntry):
            raise found.error()
        yield root / found


def sample(root: Path, is_whole: Callable[[os.DirEntry[str]], bool]) -> Iterator[os.DirEntry[str]]:
    """Some of what is under a folder, at a bounded cost. A folder that `is_whole` is not opened."""
    folders = [str(root)]
    for folder in islice(folders, 30):
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, 100):
                if litter(entry.name):
                    continue
                if entry.is_dir() and not is_whole(entry):
                    folders.insert(folders.index(folder) + 1, entry.path)
                else:
                    yield entry


def leave_out(
    files: Sequence[Path],
    is_left_out: Callable[[Path], object],
    why: str,
    passed_over: Counter[str],
) -> list[Path]:
    kept = [file for file in files if not is_left_out(file)]
    if len(kept) < len(files):
        passed_over[why] += len(files) - len(kept)
    return kept


def common_root(paths: Sequence[Path]) -> str:
    """The absolute path of the deepest folder that holds, or is, each of the paths."""
    folders = [path if path.is_dir() else path.parent for path in paths]
    return os.path.commonpath([os.path.abspath(folder) for folder in folders])


def prefix_of(folder: str | Path, root: str) -> str:
    """What turns a name within the folder into one relative to the root."""
    relative = os.path.relpath(folder, root)
    return "" if relative == "." else relative + "/"
