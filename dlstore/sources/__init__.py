"""The formats that `build` reads: each is the `FORMAT` of a module in or below this package.

All of these modules are imported to recognise a source, so they import their libraries late,
through `require`.
"""

from __future__ import annotations

import functools
import importlib
import os
import pkgutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType

from dlstore.errors import SourceError
from dlstore.sources.base import Format, Option


@functools.cache
def formats() -> Mapping[str, Format]:
    """All formats by name, in the order in which they are tried."""
    names = [found.name for found in pkgutil.walk_packages(__path__, f"{__name__}.")]
    modules = map(importlib.import_module, names)
    found = [module.FORMAT for module in modules if hasattr(module, "FORMAT")]
    found.sort(key=lambda format: (-format.precedence, format.name))
    return {format.name: format for format in found}


def options() -> Mapping[str, Option]:
    """The options of all formats, by name. Formats that share a name share its meaning."""
    return {option.name: option for format in formats().values() for option in format.options}


def takers(option: str) -> list[str]:
    """The names of the formats that have the option."""
    return [f.name for f in formats().values() if any(o.name == option for o in f.options)]


def recognise(paths: Sequence[Path]) -> Format:
    """The format that all of the paths have."""
    first, *others = (_recognise_one(path) for path in paths)
    for path, format in zip(paths[1:], others, strict=True):
        if format is not first:
            raise SourceError(
                f"{paths[0]} looks like {first.name} but {path} like {format.name}; "
                "build them apart, or name one format with --format"
            )
    return first


def _recognise_one(path: Path) -> Format:
    os.stat(path)
    for format in formats().values():
        if format.recognises(path):
            return format
    raise SourceError(
        f"{path}: not a format that dlstore recognises; "
        f"name it with --format ({', '.join(sorted(formats()))})"
    )


def require(module: str, extra: str = "") -> ModuleType:
    """Imports an optional library. `extra` is its name for pip, if not that of its package."""
    package = module.partition(".")[0]
    extra = extra or package
    try:
        return importlib.import_module(module)
    except ImportError as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == package
        problem = "is not installed" if absent else f"cannot be imported ({error})"
        raise SourceError(
            f"this source needs {extra}, which {problem}; run: pip install {extra}"
        ) from error
