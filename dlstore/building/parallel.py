"""Maps on threads or processes that keep the order, and bound the work done ahead."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import closing
from typing import Any, TypeVar

from dlstore.building.preparing import Item, unstorable
from dlstore.errors import SourceError
from dlstore.sources.user_code import exit_as_error
from dlstore.support.modules import imported

T = TypeVar("T")
R = TypeVar("R")

_CHUNK_BYTES = 1 << 20
_CHUNK_ITEMS = 256

_function: Callable[[Any], Any]  # Set in each worker process.


def map_on_threads(
    function: Callable[[Item], Item], items: Iterable[Item], count: int
) -> Generator[Item, None, None]:
    return _map_in_order(ThreadPoolExecutor(count), function, items, ahead=4 * count)


def load_in_processes(
    load: Callable[[int], Item], positions: Iterator[int], count: int
) -> Generator[Item, None, None]:
    def load_chunk(chunk: list[int]) -> list[bytes]:
        """Pickles each item at once, since a dataset may reuse its buffers for the next."""
        return [_pickled(load(position)) for position in chunk]

    chunk_size = 1
    chunks = iter(lambda: list(itertools.islice(positions, chunk_size)), [])
    with closing(map_in_processes(load_chunk, chunks, count)) as results:
        for pickles in results:
            fitting = _CHUNK_BYTES * len(pickles) // sum(map(len, pickles))
            chunk_size = max(1, min(fitting, 2 * chunk_size, _CHUNK_ITEMS))
            yield from map(pickle.loads, pickles)


def map_in_processes(
    function: Callable[[T], R], tasks: Iterable[T], count: int
) -> Generator[R, None, None]:
    """The workers are forked, so neither `function` nor what it uses has to pickle."""
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(count, context, _start_worker, (function,))
    try:
        yield from _map_in_order(pool, _call, tasks, ahead=2 * count)
    except BrokenExecutor as error:
        raise SourceError(
            "a worker process died, perhaps for lack of memory; --workers 0 may show why"
        ) from error


def _map_in_order(
    pool: Executor, function: Callable[[T], R], inputs: Iterable[T], ahead: int
) -> Generator[R, None, None]:
    pending: deque[Future[R]] = deque()
    try:
        for value in inputs:
            pending.append(pool.submit(function, value))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends a worker at once, with no traceback.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The parent's handler is for the parent.
    if torch := imported("torch"):
        torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    # Nor do those of Hugging Face's tokenizers before 1.0. Later ones would each take every core.
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    os.environ.setdefault("RAYON_NUM_THREADS", "1")
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call(task: Any) -> Any:
    with exit_as_error("a worker"):
        return _function(task)


def _pickled(item: Item) -> bytes:
    try:
        return pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return pickle.dumps(unstorable(item.position, item.entry, error))
