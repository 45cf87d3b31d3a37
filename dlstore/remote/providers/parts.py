"""Sending a large object in parts, several at a time."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import BinaryIO, TypeVar

Result = TypeVar("Result")

PART_BYTES = 16 << 20
MAX_PARTS = 10_000
THREADS = 8
#: An object's metadata names the upload that made it. So when a reply is lost, and the next try
#: finds the object there, the upload can tell that it is its own.
MARK = "dlstoreupload"


def parts_of(size: int, part_bytes: int) -> list[range]:
    step = max(part_bytes, -(-size // MAX_PARTS))
    return [range(start, min(start + step, size)) for start in range(0, size, step)]


def read(file: BinaryIO, part: range) -> bytes:
    data = b""
    while len(data) < len(part):
        if not (more := os.pread(file.fileno(), len(part) - len(data), part.start + len(data))):
            raise OSError(f"{file.name} has become shorter during its upload")
        data += more
    return data


def send_all(
    parts: list[range],
    send: Callable[[int, range, threading.Event], Result],
    progress: Callable[[int], object] | None,
) -> list[Result]:
    """`send` gets a number from 1, the part, and an event that tells it to give up. After a
    failure or Ctrl-C, this waits for the parts in flight, so that an abort leaves none behind."""
    stop, pool = threading.Event(), ThreadPoolExecutor(THREADS, "dlstore-upload")
    try:
        sent = {pool.submit(send, i + 1, part, stop): part for i, part in enumerate(parts)}
        for future in as_completed(sent):
            future.result()
            if progress:
                progress(len(sent[future]))
        return [future.result() for future in sent]
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
