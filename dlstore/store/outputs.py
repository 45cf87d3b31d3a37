"""Where a store is written to: a path, or a URL that it reaches by way of an unnamed local file."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import tempfile
import time
from collections.abc import Callable
from typing import IO

from dlstore.remote.provider import Entry, Options
from dlstore.remote.providers.base import SCHEMES
from dlstore.remote.urls import Url, is_url
from dlstore.store.shards import PathLike

Progress = Callable[[int], object] | None

_SECOND = 10**9
# What is left of a URL that was made absolute, or joined to a folder.
_MANGLED_URL = re.compile(rf"(?:^|/)({'|'.join(SCHEMES)}):(?:/|$)", re.IGNORECASE)


def parse_output(out: PathLike | Url, options: Options) -> str | Url:
    text = out if isinstance(out, Url) else os.path.expanduser(os.fsdecode(out))
    if isinstance(text, str) and not is_url(text):
        return local_output(text, "")
    url = Url.parse(text, options)
    if url.root.startswith(("http", "hf:")):
        raise ValueError(f"{url}: this kind of URL can only be read; write to a path or a bucket")
    if url.is_pattern:
        raise ValueError(f"{url}: with *, ? or [ in it, this URL would be read as a pattern")
    return url


def local_output(out: PathLike, why_no_url: str) -> str:
    """Refuses what would end up in a local folder with a name such as "s3:"."""
    if is_url(out):
        raise ValueError(why_no_url)
    found = _MANGLED_URL.search(text := os.fsdecode(out))
    if found and not os.path.isdir(text[: found.end()]):
        raise ValueError(
            f"this path would make a local folder named '{found[1]}:'; a URL begins with "
            f"{found[1]}:// and must be a str, since Path drops one of those slashes"
        )
    return text


def scratch_folder() -> str:
    """Where stores wait for their upload. /tmp is too often in memory."""
    if not os.environ.get("TMPDIR") and os.access("/var/tmp", os.W_OK):
        return "/var/tmp"
    return tempfile.gettempdir()


def scratch_file() -> IO[bytes]:
    """It has no name, so a kill leaves nothing."""
    return tempfile.TemporaryFile(dir=scratch_folder())


def upload(descriptor: int, url: Url, overwrite: bool, progress: Progress = None) -> None:
    url.upload(f"/proc/self/fd/{descriptor}", overwrite, progress)


def entry_of(url: Url) -> Entry | None:
    """An object comes first among those that begin with its key."""
    first = next(iter(url.list()), None)
    return first if first and first.key == url.key else None


def is_folder(url: Url) -> bool:
    return not url.name or any(url.with_key(url.key + "/").list(recursive=True))


def object_exists(url: Url) -> bool:
    """Refuses a folder, since this is to be a store."""
    if is_folder(url):
        raise IsADirectoryError(errno.EISDIR, "is a folder; end with the store's name", str(url))
    return entry_of(url) is not None


def probe(url: Url, must_delete: bool = False) -> int:
    """Raises now what an upload would after hours of work, by writing an empty object beside `url`.

    Returns the most, in nanoseconds, by which the server's clock can be ahead of this machine's.
    """
    trial, began = url.parent / f".{url.name}.probe", time.time_ns()
    with scratch_file() as empty:
        upload(empty.fileno(), trial, overwrite=True)
    found = entry_of(trial)  # A rival may have removed it.
    with contextlib.suppress(*[] if must_delete else [PermissionError]):
        trial.delete()
    # Listings give whole seconds.
    return _SECOND + (found.modified_ns - began if found and found.modified_ns else 0)
