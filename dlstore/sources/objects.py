"""Python objects: map-style datasets and iterables, given directly or as `module:name`."""

from __future__ import annotations

import importlib
import os
import random
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from dlstore.errors import SourceError, is_remote
from dlstore.sources.base import BadEntry, Entry, Source
from dlstore.support.text import counted

_REFERENCE = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<name>[\w.]+)")


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None and not os.path.lexists(text)


def resolve(reference: str) -> Any:
    """What `module:name` or `file.py:name` names. A class or function is called for it."""
    return _resolve(reference, lambda found: not (_is_map(found) or isinstance(found, Iterable)))


def resolve_function(reference: str) -> Any:
    """A class is called for it."""
    return _resolve(reference, lambda found: False)


def _resolve(reference: str, is_factory: Callable[[Any], bool]) -> Any:
    module, _, name = os.path.expanduser(reference).rpartition(":")
    is_file = module.endswith(".py")
    if (folder := os.path.abspath(os.path.dirname(module))) not in sys.path:
        sys.path.insert(0, folder)
    try:
        found: Any = _run_file(module) if is_file else importlib.import_module(module)
        for attribute in name.split("."):
            found = getattr(found, attribute)
        is_called = isinstance(found, type) or (callable(found) and is_factory(found))
        return found() if is_called else found
    except SystemExit as exit:
        raise_for_exit(reference, exit)
    except Exception as error:
        raise SourceError(f"{reference}: {describe(error)}") from error


def _run_file(path: str) -> ModuleType:
    """Importing it by name could give another module of that name, and so other data."""
    name = "_dlstore_source_" + re.sub(r"\W", "_", os.path.abspath(path))
    loader = SourceFileLoader(name, os.path.abspath(path))
    module = sys.modules[name] = module_from_spec(ModuleSpec(name, loader))
    module.__file__ = loader.path
    loader.exec_module(module)
    return module


def open_object(records: Any, label: str, seed: int) -> Source:
    classes = getattr(records, "classes", None)
    if not isinstance(classes, list | tuple) or not all(isinstance(c, str) for c in classes):
        classes = None
    if hasattr(records, "iterrows"):  # Its items are columns.
        raise SourceError(f"{label}: for the rows of a DataFrame, pass its .to_dict('records')")
    if _is_map(records):
        source = _open_map(records, label, seed)
    elif isinstance(records, Iterable) and not isinstance(records, Mapping | str | bytes):
        source = Source("an iterable", lambda: _iterate(records, label, seed))
    else:
        raise SourceError(
            f"{label}: a {type(records).__name__} is neither a dataset nor an iterable of records"
        )
    source.classes = classes
    source.runs_user_code = True
    return source


def _is_map(records: Any) -> bool:
    data = sys.modules.get("torch.utils.data")
    if isinstance(records, Mapping | str | bytes) or (
        data and isinstance(records, data.IterableDataset)
    ):
        return False
    return isinstance(records, Sized) and hasattr(records, "__getitem__")


def _open_map(dataset: Any, label: str, seed: int) -> Source:
    runs_code = type(dataset) not in (list, tuple, range, np.ndarray, np.memmap)

    def entry_at(index: int) -> Entry | BadEntry:
        place = f"{label}[{index}]"
        if runs_code:
            seed_generators(hash((seed, index)))
        try:
            return Entry(dataset[index], place)
        except SystemExit as exit:
            raise_for_exit(place, exit)
        except Exception as error:
            if is_remote(error):
                raise
            return BadEntry(place, describe(error))

    count = len(dataset)
    return Source(
        summary=f"a dataset of {counted(count, 'item')}",
        entries=lambda: map(entry_at, range(count)),
        count=count,
        entry_at=entry_at,
        reads_in_any_order=True,
    )


def _iterate(records: Iterable[Any], label: str, seed: int) -> Iterator[Entry]:
    done = 0
    seed_generators(seed)
    try:
        for record in records:
            yield Entry(record, f"{label}, item {done}")
            done += 1
    except SystemExit as exit:
        raise_for_exit(f"{label}, item {done}", exit)
    except Exception as error:
        raise SourceError(f"{label}, item {done}: {describe(error)}") from error


def raise_for_exit(place: str, exit: SystemExit) -> NoReturn:
    """The build has not ended, whatever the status. But a signal's handler may end the program."""
    handlers = {_code_of(signal.getsignal(number)) for number in signal.valid_signals()}
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(exit.__traceback__)]
    if any(code in handlers for code, _ in frames):
        raise exit
    # The builtin `exit` is a frame of its own.
    code, line = [frame for frame in frames if "_sitebuiltins" not in frame[0].co_filename][-1]
    call = f"sys.exit({'' if exit.code is None else repr(exit.code)})"
    message = f"{place}: {call} stopped the build ({code.co_filename}, line {line})"
    raise SourceError(message) from exit


def _code_of(handler: Any) -> object:
    function = getattr(handler, "func", handler)  # a partial
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


@contextmanager
def exit_as_error(place: str) -> Iterator[None]:
    try:
        yield
    except SystemExit as exit:
        raise_for_exit(place, exit)


def describe(error: Exception) -> str:
    """An exception from the user's code, with the line that raised it."""
    text = f"{type(error).__name__}: {error}"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    ours = frame.filename == __file__ or frame.filename.startswith("<frozen")
    return text if ours else f"{text} ({frame.filename}, line {frame.lineno})"


def seed_generators(seed: int) -> None:
    """Makes an item's random draws the same whichever worker or machine makes them."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed % 2**64)


@contextmanager
def generators_preserved() -> Iterator[None]:
    """Hides the seeding from the caller."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        yield
