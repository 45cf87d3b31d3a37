import contextlib
import mmap
import os
import struct
import subprocess
import sys
import textwrap
import time
from ctypes import CDLL, c_size_t, c_ubyte, c_void_p
from pathlib import Path

import numpy as np

from dlstore import Writer

#: Set by the targets in tests/guarantees/long.mk.
IS_LONG = os.environ.get("DLSTORE_LONG_TESTS") == "1"


def write(path, records, **options):
    with Writer(path, **options) as writer:
        writer.extend(records)
    return path


def assert_same(actual, expected, place="record"):
    """Equal bit for bit, with the same types, dtypes, shapes and key order."""
    assert type(actual) is type(expected), place
    if isinstance(expected, dict):
        assert_same(list(actual), list(expected), f"keys of {place}")
        for key in expected:
            assert_same(actual[key], expected[key], f"{place}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), place
        for i, item in enumerate(expected):
            assert_same(actual[i], item, f"{place}[{i}]")
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), place
        assert actual.tobytes() == expected.tobytes(), place
    elif isinstance(expected, float):
        assert struct.pack("d", actual) == struct.pack("d", expected), place
    else:
        assert actual == expected, place


def labelled_images(count, shape=(6, 5)):
    rng = np.random.default_rng(count)
    return [(rng.integers(256, size=shape, dtype=np.uint8), i) for i in range(count)]


def stacked(records):
    images, labels = zip(*records, strict=True)
    return np.stack(images), np.array(labels, np.int64)


def python_command(program, *arguments):
    return [sys.executable, "-c", textwrap.dedent(program), *map(str, arguments)]


def run_python(program, *arguments, **environment):
    """Run a program that must succeed without a word on stderr, and return what it printed."""
    done = subprocess.run(
        python_command(program, *arguments),
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=None if IS_LONG else 500,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def start_python(program, *arguments, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen(python_command(program, *arguments), **pipes, **options)


def flip_bit(path, offset):
    with open(path, "r+b") as file:
        byte = os.pread(file.fileno(), 1, offset)[0]
        os.pwrite(file.fileno(), bytes([byte ^ 1]), offset)


def is_mapped(path):
    return str(path) in Path("/proc/self/maps").read_text()


def open_files():
    """The inode and the path of each descriptor."""
    found = []
    for link in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append((link.stat().st_ino, os.readlink(link)))
    return found


def cached_pages(path):
    """For each page of a file, whether it is in the page cache."""
    with open(path, "rb") as file:
        view = np.frombuffer(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ), np.uint8)
    flags = (c_ubyte * -(-len(view) // mmap.PAGESIZE))()
    assert CDLL(None).mincore(c_void_p(view.ctypes.data), c_size_t(len(view)), flags) == 0
    return np.array(flags) & 1 == 1


def evict(path):
    """Pages that are still being read cannot be dropped yet."""
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        for _ in range(3000):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            if not cached_pages(path).any():
                return
            time.sleep(0.01)
    raise AssertionError("the file is mapped, or its folder is in memory")
