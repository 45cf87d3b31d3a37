"""Packing an image folder, against tar and LMDB."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Bench, check_same
from dlstore import ArenaDataset
from dlstore.dataset import reader_of

# One transaction of appends, synced once, is LMDB's quickest way in.
WRITE_LMDB = """
import os, sys, lmdb
root, out = sys.argv[1:]
with lmdb.open(out, map_size=1 << 40, sync=False) as database:
    with database.begin(write=True) as transaction:
        number = 0
        for folder, _, names in sorted(os.walk(root, followlinks=True)):
            for name in sorted(names):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    transaction.put(b"%09d" % number, file.read(), append=True)
                number += 1
    database.sync(True)
"""


def repeated(photos: Path, times: int, path: Path) -> None:
    """A larger folder, so that starting Python does not decide the race."""
    for copy in range(times):
        for folder in photos.iterdir():
            shutil.copytree(folder, path / f"{folder.name}-{copy}")


def run(bench: Bench) -> None:
    times = bench.size(5, quick=1)
    photos = bench.photos()
    if not bench.data and times > 1:
        photos = bench.cached(f"photos-2000x{times}", lambda to: repeated(photos, times, to))

    with tempfile.TemporaryDirectory(dir=bench.cache) as scratch:
        out = Path(scratch, "out")
        build = [sys.executable, "-m", "dlstore", "build", photos, out / "a.dls", "--quiet"]
        tar = 'tar cf "$1" -C "$2" . && sync "$1"'
        commands = {"dlstore": build, "tar, sync": ["sh", "-c", tar, "sh", out / "a.tar", photos]}
        if bench.optional("lmdb"):
            commands["LMDB"] = [sys.executable, "-c", WRITE_LMDB, photos, out / "lmdb"]
        commands["dlstore --link"] = [*build, "--link"]

        def clear() -> None:
            shutil.rmtree(out, ignore_errors=True)
            out.mkdir()
            os.sync()

        clear()
        subprocess.run(build, check=True)
        with ArenaDataset(out / "a.dls", decode=False) as ds:
            work = f"packing {len(ds):,} cached images as a command, until they are on the disk"
            for index in range(0, len(ds), 97):
                check_same(
                    ds[index][0], (photos / reader_of(ds).view.core.name(index)).read_bytes()
                )

        sides = {name: lambda c=command: seconds(c) for name, command in commands.items()}
        result = bench.measure(work, sides, unit="s", rounds=3, before=clear)
    result.ratio("dlstore", "tar, sync", at_most=1.5)
    if "LMDB" in sides:
        result.ratio("dlstore", "LMDB", at_most=1)


def seconds(command: list) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True)
    return time.perf_counter() - start
