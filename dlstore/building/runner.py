"""Runs one build: opens the source and the output, checks that they fit, and has them packed."""

from __future__ import annotations

import dataclasses
import glob
import multiprocessing
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from dlstore.building.classes import apply_classes, read_classes, warn_if_ignored
from dlstore.building.destinations import check_single_output
from dlstore.building.folders import Folder, folder_and_name, folder_at
from dlstore.building.inputs import Input, open_input, paths_in
from dlstore.building.kinds import check_resizing
from dlstore.building.packing import Packing, no_records
from dlstore.building.report import Report
from dlstore.building.sets import notes_on_joining
from dlstore.building.settings import Settings, SettingsError, as_settings_error
from dlstore.building.transforming import describe_output
from dlstore.dataset import ArenaDataset, reader_of
from dlstore.errors import SourceError
from dlstore.remote.urls import Url, is_url
from dlstore.sources import user_code
from dlstore.store.outputs import parse_output
from dlstore.store.shards import DEFAULT_SET_NAME, absolute, shard_name
from dlstore.support.text import printable


def run_build(
    given: Any, out: str | os.PathLike[str], settings: Settings, report: Report
) -> ArenaDataset:
    with as_settings_error():
        place = parse_output(out, settings.storage_options)
        # Otherwise nothing can change the working folder, and messages keep the paths as typed.
        if settings.has_transform or threading.active_count() > 1:
            given = _anchored(given)
    folder, name = _open_output(place, settings)
    if isinstance(settings.cache, str | os.PathLike):
        settings = dataclasses.replace(settings, cache=absolute(settings.cache))
    with _plain_errors(), ExitStack() as cleanup:
        settings = dataclasses.replace(settings, classes=read_classes(settings))
        settings = _with_function(settings)
        input = open_input(given, settings)
        cleanup.callback(input.source.close)
        settings = _with_possible_workers(settings, input)
        apply_classes(input, settings)
        if settings.has_transform:
            describe_output(input.source)
        warn_if_ignored(input, settings)
        _check_input(input, settings, folder)
        if input.source.needs_compression and not settings.compress:
            settings = dataclasses.replace(settings, compress="lz4")
            input.source.notes.append("The store is compressed with lz4, to keep its masks small.")
        if input.is_python:
            cleanup.enter_context(user_code.generators_preserved())
        report.found(input)
        ds = ArenaDataset(Packing(input, settings, folder, report, cleanup).run(name))
    if not (settings.is_sharded or report.is_quiet):
        input.source.notes.extend(notes_on_joining(folder, name))
    shown = str(folder) if settings.is_sharded else folder.path(name)
    if isinstance(place, str) and os.path.realpath(place) == os.path.realpath(shown):
        shown = str(Path(place))
    report.finished(reader_of(ds).view, input, settings, shown)
    return ds


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        with user_code.exit_as_error("the source or the transform"):
            yield
    except SourceError as error:
        error.args = (printable(error),)  # A file's name may hold any character.
        raise


def _anchored(given: Any) -> Any:
    """With absolute paths, since code that runs during the build may change the working folder."""

    def anchor(item: str | os.PathLike[str]) -> Any:
        text = os.path.expanduser(item)
        if (
            os.path.isabs(text)
            or not text
            or "://" in text
            or is_url(text)
            or user_code.is_reference(text)
        ):
            return item
        is_pattern = glob.escape(text) != text and not os.path.lexists(text)
        return os.path.join(glob.escape(os.getcwd()) if is_pattern else os.getcwd(), text)

    return list(map(anchor, paths_in(given))) or given


def _with_possible_workers(settings: Settings, input: Input) -> Settings:
    runs_code = settings.has_transform or input.source.runs_user_code
    if not (settings.workers and runs_code and multiprocessing.current_process().daemon):
        return settings
    input.source.notes.append("A daemonic process, as in a Pool, cannot start workers; none ran.")
    return dataclasses.replace(settings, workers=0)


def _with_function(settings: Settings) -> Settings:
    transform = settings.transform
    if isinstance(transform, str) and user_code.is_reference(transform):
        transform = user_code.resolve(transform)
    if settings.has_transform and not callable(transform):
        raise SettingsError(
            f"--transform takes a function, as module:name or file.py:name, not {transform!r:.80}"
        )
    return dataclasses.replace(settings, transform=transform)


def _open_output(place: str | Url, settings: Settings) -> tuple[Folder, str]:
    """The folder, and the name of the store or of this build's first shard."""
    if settings.link and isinstance(place, Url):
        raise SettingsError(f"--link leaves the images on this machine, so it cannot go to {place}")
    if settings.append and str(place).endswith(".dls") and not os.path.isdir(str(place)):
        raise SettingsError(
            f"--append adds shards to a folder; move {place} into one, and append to that"
        )
    if settings.is_sharded:
        folder, number = folder_at(place, settings.remote()), (settings.shard or [0])[0]
        name = shard_name(settings.set_name or DEFAULT_SET_NAME, number)
    else:
        try:
            check_single_output(place, settings.overwrite)
        except IsADirectoryError as error:
            error.strerror = f"{error.strerror}, or pass --shard-size to fill it with shards"
            raise
        folder, name = folder_and_name(place, settings.remote())
    folder.check_access(name, settings.is_sharded and (settings.overwrite or settings.append))
    return folder, name


def _check_input(input: Input, settings: Settings, folder: Folder) -> None:
    if settings.link and not input.source.link_root:
        raise SettingsError(f"--link needs a folder of images, and {input.label} is not one")
    check_resizing(input.source, settings)
    if settings.shard and settings.overwrite and _holds_source(folder, input):
        raise SettingsError("--shard would replace stores that others still read; use a new folder")
    if input.format == "imagefolder" and not folder.is_remote:
        _check_not_a_class(Path(str(folder)), input.paths)
    if input.source.count == 0:
        raise no_records(input)


def _holds_source(folder: Folder, input: Input) -> bool:
    files = [shard.path for shard in input.remote_shards]
    if folder.is_remote:
        return any(file == folder.path(os.path.basename(file)) for file in files)
    paths = [*input.paths, *map(Path, files)] if input.format == "store" else []
    return Path(str(folder)).resolve() in {p.resolve() for at in paths for p in (at, at.parent)}


def _check_not_a_class(folder: Path, roots: Sequence[Path]) -> None:
    """Ranks and reruns that found the new folder would number the classes differently."""
    for root in roots:
        if root.resolve() in folder.resolve().parents:
            top = folder.resolve().relative_to(root.resolve()).parts[0]
            if not top.startswith("."):
                raise SettingsError(
                    f"{root / top} would be taken for a class of {root}; put the output elsewhere"
                )
