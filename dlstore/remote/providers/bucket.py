"""What the providers that can be written share: uploads that appear once, and in parts."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, BinaryIO, TypeVar

from dlstore.remote.providers.base import Service
from dlstore.remote.providers.failures import Failure

Result = TypeVar("Result")

PART_BYTES = 16 << 20
#: The parts of a copy on the server. S3 copies at most 5 GiB in one request.
COPY_BYTES = 512 << 20
MAX_PARTS = 10_000
THREADS = 8
MARK = "dlstoreupload"


@dataclass
class Upload:
    """The making of one object, from a file or from another object."""

    key: str
    size: int
    overwrite: bool = True
    progress: Callable[[int], object] | None = None
    #: Names this upload. When a reply is lost and the next try finds the object there, the upload
    #: can tell that it is its own.
    metadata: dict[str, str] = field(default_factory=lambda: {MARK: os.urandom(8).hex()})
    #: Tells the parts in flight to stop trying.
    stop: threading.Event = field(default_factory=threading.Event)
    done: int = 0

    def reach(self, done: int) -> None:
        increase, self.done = done - self.done, max(done, self.done)
        if increase > 0 and self.progress:
            self.progress(increase)

    def parts(self, part_bytes: int) -> list[range]:
        step = max(part_bytes, -(-self.size // MAX_PARTS))
        return [range(start, min(start + step, self.size)) for start in range(0, self.size, step)]

    def in_parts(self, part_bytes: int, send: Callable[[int, range], Result]) -> list[Result]:
        """`send` gets a number from 1 and a range of bytes. After a failure or Ctrl-C, this waits
        for the parts in flight, so that an abort leaves none behind."""
        pool = ThreadPoolExecutor(THREADS, "dlstore-upload")
        try:
            sent = {
                pool.submit(send, i + 1, part): part
                for i, part in enumerate(self.parts(part_bytes))
            }
            for future in as_completed(sent):
                future.result()
                self.reach(self.done + len(sent[future]))
            return [future.result() for future in sent]
        finally:
            self.stop.set()
            pool.shutdown(cancel_futures=True)


class Bucket(Service):
    @property
    def _bucket(self) -> str:
        return self.root.split("/")[2]

    def upload(
        self, path: str, key: str, overwrite: bool, progress: Callable[[int], object] | None
    ) -> None:
        with open(path, "rb") as file:
            # This saves the upload, and some servers ignore the condition that comes with it.
            if not overwrite and self._visible_metadata(key) is not None:
                raise Failure(412, "").error(self.root + key, ())
            upload = Upload(key, os.fstat(file.fileno()).st_size, overwrite, progress)
            with self._making(upload):
                self._send(upload, file)
            upload.reach(upload.size)

    @contextlib.contextmanager
    def _making(self, upload: Upload) -> Iterator[None]:
        try:
            yield
        except (FileExistsError, FileNotFoundError):
            found = self._visible_metadata(upload.key) or {}
            if upload.metadata[MARK] not in found.values():
                raise

    def _visible_metadata(self, key: str) -> dict[str, str] | None:
        """None too for one who may write but not read."""
        with contextlib.suppress(FileNotFoundError, PermissionError):
            return self._metadata(key)
        return None

    def _listed(self, prefix: str, page: Callable[[str | None], Any]) -> Iterator[Any]:
        """The items of all pages. `page` takes a token, and gives its items and the next one."""
        items, token = self._call(prefix, lambda: page(None))
        yield from items
        while token:
            items, token = self._call(prefix, functools.partial(page, token))
            yield from items

    def _metadata(self, key: str) -> dict[str, str]:
        raise NotImplementedError

    def _send(self, upload: Upload, file: BinaryIO) -> None:
        raise NotImplementedError


def to_ns(time: datetime) -> int:
    return round(time.timestamp() * 1e6) * 1000


def read(file: BinaryIO, part: range) -> bytes:
    data = b""
    while len(data) < len(part):
        if not (more := os.pread(file.fileno(), len(part) - len(data), part.start + len(data))):
            raise OSError(f"{file.name} has become shorter during its upload")
        data += more
    return data
