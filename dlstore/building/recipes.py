"""Digests of the user's code, so that a shard made by other code is not kept."""

from __future__ import annotations

import dis
import functools
import hashlib
import importlib.util
import inspect
import os
import pickle
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any

import numpy as np

from dlstore.store.storage import Storage
from dlstore.values.encoding import convert

_MOST_BYTES = 4 << 30
_MOST_OBJECTS = 3_000_000
_MOST_LOOKUPS = 1000
_MOST_IN_FOLDER = 100
_METHODS = (staticmethod, classmethod, functools.cached_property, property)


def code_of(transform: Any) -> str:
    """Its own code and none of its values, which may differ by rank, as a device does."""
    while isinstance(transform, functools.partial):
        transform = transform.func
    function = inspect.unwrap(transform if inspect.isroutine(transform) else transform.__call__)
    code = getattr(function, "__code__", None)
    return ascii([_plain(c) for c in _nested(code)] if code else function.__qualname__)


def recipe_of(*things: Any) -> bytes | None:
    """Covers code, the values that it reaches, and the files and variables that their text names.

    None if that cannot be told. Equal things may get two digests, which only costs a rebuild.
    """
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        digest = _Digest()
        _Walk(digest).dump(things)
        return digest.hasher.digest()
    return None


class _Digest:
    def __init__(self) -> None:
        self.hasher, self._room = hashlib.blake2b(digest_size=16), _MOST_BYTES

    def reserve(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise OverflowError

    def write(self, data: Any) -> None:
        self.reserve(len(data))
        self.hasher.update(data)


class _Walk(pickle.Pickler):
    """Its pickle is never loaded. It has the contents of what is usually pickled by name."""

    def __init__(self, digest: _Digest) -> None:
        super().__init__(digest, 4)
        self._digest, self._lookups, self._objects = digest, _MOST_LOOKUPS, 0

    def persistent_id(self, value: Any) -> Any:
        kind, self._objects = type(value), self._objects + 1
        if self._objects > _MOST_OBJECTS:
            raise OverflowError
        if (kind is str or isinstance(value, PurePath)) and self._lookups > 0:
            self._lookups -= 1
            self._digest.write(ascii(_named_by(str(value))).encode())
        elif kind in (set, frozenset) and all(type(item) in (str, bytes) for item in value):
            return sorted(value, key=ascii)  # Their order differs in each process.
        return None

    def reducer_override(self, value: Any) -> Any:
        # As a state, which may lead back to the value.
        contents = self._contents(value)
        return NotImplemented if contents is None else (list, (), contents)

    def _contents(self, value: Any) -> Any:
        if isinstance(value, FunctionType):
            return _function(value)
        if isinstance(value, type):
            if _is_library(value.__module__):
                self._digest.write(_version(value.__module__).encode())
                return None
            skipped = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl")
            members = vars(value).items()
            return value.__bases__, [
                (name, member)
                for name, member in members
                if name not in skipped
                and not name.startswith(("__dataclass_", "__annotat", "__orig_", "__param"))
                and not inspect.ismemberdescriptor(member)
            ]
        if isinstance(value, ModuleType):
            return value.__name__, _module(value.__name__)
        if isinstance(value, Storage):
            return [value.digest]
        if isinstance(value, _METHODS):
            return [getattr(value, name, None) for name in ("__func__", "func", "fget")]
        if isinstance(value, MappingProxyType):
            return [dict(value)]
        if inspect.ismethod(value):
            return value.__func__, value.__self__
        if callable(value) and "__wrapped__" in getattr(value, "__dict__", ()):
            return value.__wrapped__, vars(value)  # such as `functools.cache`
        torch = sys.modules.get("torch")
        if isinstance(value, np.ndarray) or (torch and isinstance(value, torch.Tensor)):
            self._digest.reserve(value.nbytes)
            if not (array := np.asarray(convert(value))).dtype.hasobject:
                for block in np.array_split(array.reshape(-1), array.nbytes // 2**24 + 1):
                    self._digest.hasher.update(block.tobytes())
                return str(array.dtype), array.shape
        return None


def _function(function: FunctionType) -> Any:
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            cells.append(cell.cell_contents)
    if _is_library(module := function.__globals__.get("__name__", "")):
        return module, function.__qualname__, _version(module), cells
    codes = list(_nested(function.__code__))
    steps = [step for code in codes for step in dis.get_instructions(code)]
    named = {s.argval for s in steps if s.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    values = [function.__globals__[name] for name in sorted(named & function.__globals__.keys())]
    # Of the user's own modules, the members that it may name.
    names = sorted({name for code in codes for name in code.co_names})
    modules = [value for value in (*values, *cells) if isinstance(value, ModuleType)]
    for own in modules:
        for member in () if _is_library(own.__name__) else map(vars(own).get, names):
            values.append(member)
            if isinstance(member, ModuleType) and member not in modules:
                modules.append(member)
    imported = [_module(s.argval) for s in steps if s.opname == "IMPORT_NAME" and s.argval]
    defaults = function.__defaults__, function.__kwdefaults__
    return list(map(_plain, codes)), defaults, vars(function), cells, values, imported


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _plain(code: CodeType) -> Any:
    """Without its file and lines."""
    constants = [
        sorted(value, key=ascii) if isinstance(value, frozenset) else value
        for value in code.co_consts
        if not isinstance(value, CodeType)
    ]
    return code.co_code, code.co_exceptiontable, code.co_names, constants


@functools.cache
def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if top == "dlstore" or "-packages/" in file:
        return True
    if top in sys.stdlib_module_names:  # The user's code.py or tokenize.py may hide one.
        return not file or file.startswith(sysconfig.get_path("stdlib"))
    return not file and top != module and _is_library(top)  # part of an extension


def _version(module: str) -> str:
    return str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))


def _module(name: str) -> Any:
    """The state of its file. It may not have been imported yet."""
    with suppress(ImportError, ValueError):
        spec = importlib.util.find_spec(name)
        return _named_by(spec.origin) if spec and spec.origin else None
    return None


def _named_by(text: str) -> Any:
    """The state of the variable, file or small folder with this name."""
    found: list[Any] = []
    if len(text) < 1000 and any(map(str.isalnum, text)):
        with suppress(OSError, ValueError):
            found.append(os.environ.get(text))
            paths = [text := os.path.expanduser(text)]
            if os.path.isdir(text):
                with os.scandir(text) as entries:
                    listed = zip(range(_MOST_IN_FOLDER), entries, strict=False)
                    paths = sorted(entry.path for _, entry in listed if entry.is_file())
            found += [(path, (s := os.stat(path)).st_size, s.st_mtime_ns) for path in paths]
    return found
