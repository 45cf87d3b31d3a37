"""One measurement of one side. Each runs in a fresh process that has already done its imports."""

import itertools
import multiprocessing
import os
import signal
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from benchmarks.bucket.records import Records
from benchmarks.bucket.rows import Data, Job
from benchmarks.peers.trial import cpu_seconds
from benchmarks.peers.workloads import CROP
from benchmarks.simulated_bucket import SimulatedBucket

Setting = dict[str, Any]
#: Dropping an unfinished pass would wait for its downloads; the process is killed instead.
PASSES: list[Any] = []


@dataclass
class Epoch:
    """Times count from before the dataset is opened."""

    numbers: list[int] = field(default_factory=list)
    seconds: float = 0
    first_batch: float = 0
    cpu_seconds: float = 0
    requests: int = 0
    fetched: int = 0
    is_cut_off: bool = False


class CutOff(BaseException):
    """Not an Exception, which a side might take for a reason to try again."""


def shard_bytes(side: ModuleType, data: Data) -> int:
    return data.shard_bytes or side.SHARD_BYTES[data.name]


def settings(side: ModuleType, job: Job) -> list[Setting]:
    return side.settings(job)


def build(side: ModuleType, data: Data, folder: Path) -> None:
    folder.mkdir()
    side.build(data, Records(data), folder)


def epochs(
    side: ModuleType, job: Job, setting: Setting, bucket: SimulatedBucket, count: int = 1
) -> list[Epoch]:
    def cut_off(*_: object) -> None:
        raise CutOff

    os.environ.update(bucket.environment)
    signal.signal(signal.SIGALRM, cut_off)
    records, loader, done = Records(job.data), None, []
    for _ in range(count):
        epoch, before = Epoch(), bucket.stats()
        cpu, start = cpu_seconds(), time.perf_counter()
        with suppress(CutOff):
            epoch.is_cut_off = True
            signal.setitimer(signal.ITIMER_REAL, job.seconds)
            if loader is None:
                loader = side.loader(job, records, **setting)
            for batch in begin(loader):
                epoch.numbers += numbers_of(side, job, records, batch)
                epoch.seconds = time.perf_counter() - start
                epoch.first_batch = epoch.first_batch or epoch.seconds
            signal.setitimer(signal.ITIMER_REAL, 0)
            epoch.is_cut_off = False
        after = bucket.stats()
        epoch.requests = after["requests"] - before["requests"]
        epoch.fetched = after["bytes"] - before["bytes"]
        epoch.cpu_seconds = cpu_seconds() - cpu
        done.append(epoch)
        if epoch.is_cut_off:
            epoch.seconds = job.seconds
            break
    return done


def begin(loader: Any) -> Iterator[Any]:
    PASSES.append(iter(loader))
    return PASSES[-1]


def numbers_of(side: ModuleType, job: Job, records: Records, batch: Any) -> list[int]:
    batch = side.finish(job, records, batch)
    if job.decodes and (batch["x"].shape[1:], batch["x"].dtype) != ((3, CROP, CROP), torch.float32):
        raise AssertionError(f"crops are {batch['x'].dtype} of shape {batch['x'].shape}")
    return batch["id"].tolist()


def ranks(side: ModuleType, job: Job, setting: Setting, bucket: SimulatedBucket) -> list[Epoch]:
    """An epoch of each rank. They run at once, and share the cache."""
    pool = ProcessPoolExecutor(job.ranks, multiprocessing.get_context("fork"))
    jobs = [replace(job, rank=rank) for rank in range(job.ranks)]
    running = [pool.submit(one_rank, side.__name__, each, setting, bucket) for each in jobs]
    return [rank.result() for rank in running]


def one_rank(module: str, job: Job, setting: Setting, bucket: SimulatedBucket) -> Epoch:
    os.environ.update(dict.fromkeys(("RANK", "LOCAL_RANK"), str(job.rank)))
    os.environ.update(dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(job.ranks)))
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting = job.cache.with_name("ranks").as_uri()
    torch.distributed.init_process_group("gloo", meeting, rank=job.rank, world_size=job.ranks)
    return epochs(import_module(module), job, setting, bucket)[0]


def halfway(
    side: ModuleType, job: Job, setting: Setting, bucket: SimulatedBucket
) -> tuple[Any, list[int]]:
    """The state in the middle of an epoch, if the side has one, and the records before it."""
    os.environ.update(bucket.environment)
    records = Records(job.data)
    loader = side.loader(job, records, **setting)
    if not hasattr(loader, "state_dict"):
        return None, []
    half = itertools.islice(begin(loader), job.count // job.batch_size // 2)
    seen = [number for batch in half for number in numbers_of(side, job, records, batch)]
    return loader.state_dict(), seen


def first_batch(
    side: ModuleType, job: Job, setting: Setting, bucket: SimulatedBucket, state: Any
) -> Epoch:
    os.environ.update(bucket.environment)
    records, before = Records(job.data), bucket.stats()
    start = time.perf_counter()
    loader = side.loader(job, records, **setting)
    if state:
        loader.load_state_dict(state)
    numbers = numbers_of(side, job, records, next(begin(loader)))
    seconds = time.perf_counter() - start
    requests = bucket.stats()["requests"] - before["requests"]
    return Epoch(numbers, seconds, seconds, requests=requests)
