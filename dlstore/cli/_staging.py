"""Output that gets its name only when it is whole, so that half an export never looks complete."""

from __future__ import annotations

import errno
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dlstore.building.folders import LocalFolder
from dlstore.support.files import open_regular, remove_tree, writing_to

#: In the staging folder, the names that are being moved into a folder that was there before.
_MOVING = "moving"


def is_free_folder(out: Path) -> bool:
    """Whether it holds nothing but what a killed run has left."""
    staging = _staging_of(out)
    return {staging.name, *_being_moved(staging)}.issuperset(os.listdir(out))


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """A path that becomes `out` if the block succeeds. It first clears what a killed run left."""
    staging = _staging_of(out)
    staging.parent.mkdir(parents=True, exist_ok=True)
    with LocalFolder(staging).lock(f"another export is writing {out.name}"):
        _clear(staging, out)
        holder = Path(tempfile.mkdtemp(dir=staging))
        try:
            (claim := holder / "claim").touch()
            with writing_to(out):
                yield holder / "out"
                if not claim.exists():  # The file system has no locks.
                    raise OSError(errno.EBUSY, "another export has taken over", str(out))
                _publish(holder / "out", staging, out)
        except OSError as error:
            if str(error.filename).startswith(str(holder)):
                error.filename = str(error.filename).replace(str(holder / "out"), str(out))
            raise
        finally:
            with suppress(OSError):
                remove_tree(holder)
                if not any(path.is_dir() for path in staging.iterdir()):
                    _clear(staging, out)
                    remove_tree(staging)


def _staging_of(out: Path) -> Path:
    if out.is_dir():  # An empty folder may be a mount point.
        return out / ".dlstore-export"
    name = hashlib.blake2b(os.fsencode(out.name), digest_size=8).hexdigest()
    return out.parent / f".dlstore-export-{name}"


def _publish(written: Path, staging: Path, out: Path) -> None:
    if staging.parent != out:
        os.replace(written, out)
        return
    names = os.listdir(written)
    (staging / _MOVING).write_bytes(b"".join(os.fsencode(name) + b"/" for name in names))
    for name in names:
        (written / name).rename(out / name)
    (staging / _MOVING).unlink()


def _being_moved(staging: Path) -> list[str]:
    with suppress(FileNotFoundError), open_regular(staging / _MOVING) as file:
        return os.fsdecode(file.read()).split("/")[:-1]
    return []


def _clear(staging: Path, out: Path) -> None:
    if moved := set(_being_moved(staging)):
        for name in moved.intersection(os.listdir(out)):
            remove_tree(out / name)
    (staging / _MOVING).unlink(missing_ok=True)
    for holder in [path for path in staging.iterdir() if path.is_dir()]:
        (holder / "claim").unlink(missing_ok=True)
        remove_tree(holder)
