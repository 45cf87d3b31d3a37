"""How a store without a name, as from `from_records`, gets to another process.

A pickle holds a small store's bytes, and ways to a large one's descriptor.
"""

from __future__ import annotations

import contextlib
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from multiprocessing import AuthenticationError, context, reduction
from typing import Any

from dlstore import _core

#: A larger store is shared instead, if it has a descriptor.
LARGEST_COPIED = 4 << 20
# One message takes 253 descriptors, and the process needs some of them for other things.
_MOST_FOR_FORK_SERVER = 128

_passed: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
#: The stores that a pickle leads to only by a path. They stay until their dataset is closed.
kept: set[object] = set()


def make(
    store: object, descriptor: int, size: int, contents: Callable[[], bytes], is_sent: bool
) -> list[Any]:
    """`is_sent` means through a queue of multiprocessing's, where one process will load it once."""
    if descriptor < 0:
        return [contents()]
    if (child := context.get_spawning_popen()) is not None:
        _passed[child] = _passed.get(child, 0) + 1
        is_served = getattr(child, "method", None) == "forkserver"
        is_full = is_served and _passed[child] > _MOST_FOR_FORK_SERVER
        return [contents() if is_full else reduction.DupFd(descriptor)]
    if size <= LARGEST_COPIED:
        return [contents()]
    path = f"/proc/{os.getpid()}/fd/{descriptor}"
    if is_sent:
        return [reduction.DupFd(descriptor), path]
    kept.add(store)
    return [path]


def descriptors(handles: Sequence[Any]) -> Iterator[int]:
    """For each handle that still leads somewhere. The caller closes them."""
    for handle in handles:
        gone = FileNotFoundError, PermissionError, ConnectionError, EOFError, AuthenticationError
        with contextlib.suppress(*gone):
            if isinstance(handle, bytes):
                yield _core.sealed_copy(handle)
            elif not isinstance(handle, str):
                yield handle.detach()
            elif os.path.isfile(handle):  # The number may be a socket's by now.
                yield os.open(handle, os.O_RDONLY | os.O_NONBLOCK)
