"""Python objects: map-style datasets and iterables, given directly or as `module:name`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from dlstore.errors import SourceError, is_remote
from dlstore.sources.base import BadEntry, Entry, Source
from dlstore.sources.tables.arrow_values import class_names, label_column
from dlstore.sources.user_code import describe, raise_for_exit, resolve, seed_generators
from dlstore.support.modules import imported
from dlstore.support.text import counted, listed


def resolve_records(reference: str) -> Any:
    """A function is called for them too."""
    return resolve(reference, lambda found: not (_is_map(found) or isinstance(found, Iterable)))


def open_object(records: Any, label: str, seed: int) -> Source:
    classes = getattr(records, "classes", None)
    if not isinstance(classes, list | tuple) or not all(isinstance(c, str) for c in classes):
        classes = None
    if hasattr(records, "iterrows"):  # Its items are columns.
        raise SourceError(f"{label}: for the rows of a DataFrame, pass its .to_dict('records')")
    if isinstance(records, Mapping) and records and all(map(_is_hugging_faces, records.values())):
        raise SourceError(
            f"{label} holds the splits {listed(records)}; build each on its own, as in "
            f"build(splits[{next(iter(records))!r}], ...)"
        )
    if _is_map(records):
        source = _open_map(records, label, seed)
    elif isinstance(records, Iterable) and not isinstance(records, Mapping | str | bytes):
        source = Source("an iterable", lambda: _iterate(records, label, seed))
    else:
        raise SourceError(
            f"{label}: a {type(records).__name__} is neither a dataset nor an iterable of records"
        )
    source.classes = classes
    if named := _class_names(records):
        source.metadata["class_names"] = named
        if classes is None and (column := label_column(named, records.features)) is not None:
            source.classes = named[column]
    source.runs_user_code = True
    return source


def _is_hugging_faces(records: Any) -> bool:
    module = imported("datasets")
    # A user's own module may have that name.
    kinds = [getattr(module, name, None) for name in ("Dataset", "IterableDataset")]
    return hasattr(module, "ClassLabel") and isinstance(records, tuple(filter(None, kinds)))


def _class_names(records: Any) -> dict[str, list[str]]:
    """By column. After `set_transform`, the features no longer describe the samples."""
    if not _is_hugging_faces(records) or getattr(records, "format", {}).get("type") == "custom":
        return {}
    return class_names(records.features.to_dict()) if records.features else {}


def _is_map(records: Any) -> bool:
    data = imported("torch.utils.data")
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
