"""Runs a user's code: finds `module:name`, seeds its random draws, and reports its failures."""

from __future__ import annotations

import importlib
import os
import random
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any, NoReturn

import numpy as np

from dlstore.errors import SourceError
from dlstore.support.modules import imported

_REFERENCE = re.compile(r"(?P<module>[\w.]+|.+\.py):(?P<name>[\w.]+)")


def is_reference(text: str) -> bool:
    return _REFERENCE.fullmatch(text) is not None and not os.path.lexists(text)


def resolve(reference: str, is_factory: Callable[[Any], bool] = lambda found: False) -> Any:
    """What `module:name` or `file.py:name` names. A class or a factory is called for it."""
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
    ours = frame.filename.startswith((os.path.dirname(__file__) + "/", "<frozen"))
    return text if ours else f"{text} ({frame.filename}, line {frame.lineno})"


def seed_generators(seed: int) -> None:
    """Makes an item's random draws the same whichever worker or machine makes them."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    if torch := imported("torch"):
        torch.default_generator.manual_seed(seed % 2**64)


@contextmanager
def generators_preserved() -> Iterator[None]:
    """Hides the seeding from the caller."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := imported("torch"):
            restore.callback(torch.set_rng_state, torch.get_rng_state())
        yield
