"""What a scenario is given: options, cached data, timing, simulated disks and a sameness check."""

import fcntl
import gc
import importlib
import importlib.util
import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from benchmarks.results import Result

HERE = Path(__file__).parent
INSTALL_TOOLS = "scripts/install-system-packages benchmarks"


class Unavailable(Exception):
    """The scenario cannot run here. The message says what would let it."""


@dataclass
class Disk:
    """A mounted simulated disk. Writing to it is not slowed."""

    path: Path
    _remount: str

    def copy(self, source: Path) -> Path:
        """Copy a file or a folder onto the disk, and return its path there."""
        copy = shutil.copytree if source.is_dir() else shutil.copy2
        return Path(copy(source, self.path / source.name))

    def cold(self) -> None:
        """Empty the disk's caches. Every file on it must be closed and unmapped."""
        gc.collect()
        time.sleep(0.2)  # the kernel closes a dead process's io_uring files a little later
        subprocess.run([self._remount], check=True)


@dataclass
class Bench:
    quick: bool
    data: Path | None  # the user's own image folder
    cache: Path
    only: Sequence[str] = ()  # workloads and peers that the race is narrowed to
    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _label: str = ""

    def size(self, full: int, *, quick: int) -> int:
        return quick if self.quick else full

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        """The path of generated data, a file or a folder. `make(path)` writes it the first time."""
        path = self.cache / name
        self.cache.mkdir(parents=True, exist_ok=True)
        with open(self.cache / f".{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                print(f"(making {path})", file=sys.stderr)
                with tempfile.TemporaryDirectory(dir=self.cache, prefix=".making-") as folder:
                    make(Path(folder, name))
                    Path(folder, name).rename(path)
        return path

    def photos(self, count: int = 2000) -> Path:
        """An ImageNet-shaped image folder, or the user's own if they gave `--data`."""

        def make(path: Path) -> None:
            if subprocess.call([sys.executable, HERE / "make-photos", path, str(count)]) != 0:
                raise Unavailable(f"make-photos failed; run: {INSTALL_TOOLS}")

        return self.data or self.cached(f"photos-{count}", make)

    def require(self, module: str, package: str | None = None) -> ModuleType:
        """Import a peer, or end the scenario with the command that installs it."""
        top = module.partition(".")[0]
        if importlib.util.find_spec(top) is None:
            command = shlex.join([sys.executable, "-m", "pip", "install", package or top])
            raise Unavailable(f"{top} is not installed; run: {command}")
        return importlib.import_module(module)

    def optional(self, module: str, package: str | None = None) -> ModuleType | None:
        """Import a peer, or note its absence in the report and return None."""
        try:
            return self.require(module, package)
        except Unavailable as reason:
            self.notes.append(f"Rows left out: {reason}")
            return None

    def result(self, work: str, unit: str = "") -> Result:
        """An empty entry in the report, for figures that are not a race: see `Result.figure`."""
        self.results.append(Result(work + self._label, unit))
        return self.results[-1]

    def measure(
        self,
        work: str,
        sides: Mapping[str, Callable[[], float]],
        *,
        unit: str,
        rounds: int = 5,
        before: Callable[[], object] = gc.collect,
    ) -> Result:
        """Call the sides in turn, `rounds` times, each after `before`. Each returns its figure."""
        samples: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(min(rounds, 2) if self.quick else rounds):
            for name, side in sides.items():
                before()
                samples[name].append(float(side()))
        result = self.result(work, unit)
        result.samples = samples
        return result

    def rates(
        self,
        work: str,
        sides: Mapping[str, Callable[[], float]],
        *,
        unit: str = "samples/s",
        rounds: int = 5,
        before: Callable[[], object] | None = None,
    ) -> Result:
        """Like `measure`, but each side returns how much it did, and is timed.

        Without `before`, the work is warm: every side first runs once untimed.
        """
        if before is None:
            for side in sides.values():
                side()
        timed = {name: lambda side=side: rate_of(side) for name, side in sides.items()}
        return self.measure(work, timed, unit=unit, rounds=rounds, before=before or (lambda: None))

    @contextmanager
    def disk(self, kind: str, gigabytes: int = 8) -> Iterator[Disk]:
        """Mount a simulated "hdd" or "remote" disk. Results made meanwhile are labelled so."""
        hold = 'echo "$SLOWDISK"; echo "$SLOWDISK_COLD"; read -r _'
        with subprocess.Popen(
            [HERE / "slowdisk", kind, "sh", "-c", hold],
            env={**os.environ, "SLOWDISK_GB": str(gigabytes)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as holder:
            assert holder.stdin and holder.stdout
            path, remount = (holder.stdout.readline().rstrip("\n") for _ in range(2))
            if not remount:
                raise Unavailable(f"a simulated disk needs root, /dev/fuse and: {INSTALL_TOOLS}")
            self._label = f" [simulated {kind} disk]"
            try:
                yield Disk(Path(path), remount)
            finally:
                self._label = ""
                # Closing the pipe is not enough: forked workers may hold it open.
                print(file=holder.stdin, flush=True)


def in_child(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a module-level function in a forked process, and return its result."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def rate_of(work: Callable[[], float]) -> float:
    start = time.perf_counter()
    amount = work()
    return amount / (time.perf_counter() - start)


def size_of(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files if file.is_file())


def check_same(ours: Any, *theirs: Any, tolerance: float = 0.0) -> None:
    """Raise unless all deliver the same data. Arrays, tensors and PIL images compare by value."""
    for other in theirs:
        _compare(ours, other, tolerance, "data")


def _compare(a: Any, b: Any, tolerance: float, place: str) -> None:
    import numpy as np

    if isinstance(a, Mapping) and isinstance(b, Mapping):
        same, inner = a.keys() == b.keys(), list(a)
    elif isinstance(a, list | tuple) and isinstance(b, list | tuple):
        same, inner = len(a) == len(b), list(range(len(a)))
    elif a is None or isinstance(a, str | bytes | Path):
        same, inner = a == b, []
    else:
        x, y, inner = np.asarray(a), np.asarray(b), []
        same = x.shape == y.shape and np.allclose(x, y, rtol=0, atol=tolerance, equal_nan=True)
    if not same:
        raise AssertionError(f"the sides differ at {place}: {a!r:.200} against {b!r:.200}")
    for key in inner:
        _compare(a[key], b[key], tolerance, f"{place}[{key!r}]")
