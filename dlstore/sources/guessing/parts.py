"""Whether a folder's files are the parts of one source, or a record each."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from dlstore import sources
from dlstore.errors import SourceError
from dlstore.sources.base import Doubt, Entry, Format
from dlstore.sources.commands import as_flags, build_command
from dlstore.sources.compressed import open_bytes, suffix_of
from dlstore.sources.folders.parts import COMPANIONS, is_no_data, part_suffix
from dlstore.sources.folders.splits import is_split, split_of
from dlstore.sources.folders.walking import sample
from dlstore.sources.images.content import is_image_file

_BY_SUFFIX = {
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".he5", ".h5py", ".nc", ".nc4"], "hdf5"),
    **dict.fromkeys([".csv", ".tsv", ".tab"], "csv"),
    **dict.fromkeys([".txt", ".text"], "text"),
    **dict.fromkeys([".lmdb", ".mdb"], "lmdb"),
    **{f".{name}": name for name in ("npy", "npz", "json", "jsonl", "zarr", "parquet", "arrow")},
    ".zip": "archive",
}
_PART_NAME = re.compile(r"(?i)(?<![a-z])(part|shard)(ition)?s?[-_.]?([mr]-)?\d|\d-of-\d")
# Where a file is useless as bytes, less is needed.
_LIKELY_PART_NAME = re.compile(
    r"(?i)(?<![a-z])(chunk|batch|block|split|data|file|train|val|test)[-_.]?\d"
)
#: Formats of which a file is often one sample.
_SAMPLES = ("npy", "text", "json", "archive")
_FOLDERS = ("zarr", "lmdb")
_COMPANION = "companion"
_BESIDE = ("text", "json", _COMPANION)
#: How many other files may lie beside the parts without counting against them.
_FEW = 5
#: So many files under this size are samples, unless they are named as parts.
_MANY, _SMALL = 90, 1 << 20


class PartsGuess:
    """From a sample of the folder. `format` is None where its files are not of one format."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        found: dict[str, list[Path]] = {}
        for path in sorted(_sample(folder)):
            found.setdefault(_format_of(path), []).append(path)
        total = sum(map(len, found.values())) - min(len(found.get(_COMPANION, ())), _FEW)
        self.format: Format | None = None
        # Text and JSON may just describe the others.
        for name in sorted(found.keys() - {"", _COMPANION}, key=lambda n: (n in _BESIDE, n)):
            self._parts = found[name]
            self._others = total - len(self._parts)
            self._of_other_formats = sum(len(found[n]) for n in found.keys() - {name, *_BESIDE})
            is_most = len(self._parts) + _FEW * self._are_named_as_parts() >= self._others
            if is_most and self._of_other_formats < len(self._parts):
                self.format = sources.formats().get(self._json_format() if name == "json" else name)
                break

    def _json_format(self) -> str:
        with suppress(SourceError, OSError):
            if (self._folder / "_SUCCESS").exists():  # Spark's parts may have only one line each.
                with open_bytes(self._parts[0]) as file:
                    return "json" if file.read(1) == b"[" else "jsonl"
            found = {sources.recognise([part]).name for part in self._parts[:8]}
            return "" if "coco" in found else "jsonl" if "jsonl" in found else "json"
        return ""

    def _are_named_as_parts(self) -> bool:
        """As part-0.csv is, or train.csv; train_1.csv may be one sample."""
        stems = [part.name.partition(".")[0] for part in self._parts]
        return (
            all(_PART_NAME.search(part.name) for part in self._parts)
            or all(stem.isalpha() and is_split(stem) for stem in stems)
            or (self._folder / "_SUCCESS").exists()
        )

    @property
    def is_certain(self) -> bool:
        """Whether to read them as parts even if that fails."""
        if not self.format or self.format.name == "archive" or self._are_compressed_arrays():
            return False
        if self.format.name in ("npy", "zarr") and not self._is_one_series():
            return False
        return self.format.name in (*_FOLDERS, "idx") or self._are_named_as_parts()

    def _are_compressed_arrays(self) -> bool:
        part = self._parts[0]
        return suffix_of(part) in (".npy", ".npz", ".h5", ".hdf5") and _is_compressed(part)

    def _is_one_series(self) -> bool:
        """Not so x0.npy and y0.npy, or x/0.npy and y/0.npy, which may be fields."""
        if all((part / ".zgroup").exists() or _is_group(part) for part in self._parts[:8]):
            return True
        names = {(self._split(p), re.sub(r"\d+", "", p.name)) for p in self._parts}
        is_repeated = len({(self._split(p), p.name) for p in self._parts}) < len(self._parts)
        has_one_name = len(names) == len({split for split, _ in names})
        return has_one_name and not (is_repeated and self._has_classes())

    def _has_classes(self) -> bool:
        tops = {part.relative_to(self._folder).parts[:-1] for part in self._parts}
        steps = {tuple(s for s in top if not (is_split(s) or "=" in s))[:1] for top in tops}
        return len(steps - {()}) > 1

    def _split(self, part: Path) -> str:
        return split_of(part.relative_to(self._folder))

    def _flags(self) -> dict[str, str]:
        splits = sorted({self._split(part) for part in self._parts})
        split = next((split for split in splits if split.startswith("train")), splits[0])
        flags = {"split": split} if len(splits) > 1 else {}
        is_nested = len({part.parent for part in self._parts if self._split(part) == split}) > 1
        is_npy = self.format and self.format.name == "npy"
        return flags | ({"combine": "rows"} if is_npy and is_nested else {})

    def trial(self) -> tuple[bool, str]:
        """Whether they are probably parts, and a note for when they are packed as files."""
        assert self.format
        name, flags = self.format.name, self._flags()
        few = [p for p in self._parts if flags.get("split") in (None, self._split(p))]
        if self._are_compressed_arrays():
            note = "The files are kept as bytes; decompress them to pack their arrays."
            return False, Doubt(note)
        series = {(p.parent, re.sub(r"\d+", "*", glob.escape(p.name))) for p in few}
        if name == "npy" and 1 < len({pattern for _, pattern in series}) <= len(few) // 2:
            place, pattern = min(series)
            command = build_command(Path(glob.escape(str(place)), pattern), "rows")
            return False, f"Each file became one record. For the rows of one series, run: {command}"
        try:
            few = few[: 1 if name == "archive" else 2 if name in ("csv", "json") else 16]
            options = {flag: value for flag, value in flags.items() if flag != "split"}
            with closing(self.format.open(few, options)) as source:
                first = next(source.entries(), None)
        except SourceError as error:
            is_opaque = name not in _SAMPLES
            note = f"The files are kept as bytes, since as one source: {error}"
            return False, Doubt(note * is_opaque)
        # A row of a table has a label or an id. A row of one picture has only pixels.
        record = first.record if isinstance(first, Entry) else None
        values = record.values() if isinstance(record, dict) else [record]
        if any(map(_is_row_of_pixels, values)):
            return False, ""
        has_rows = len(self._parts) == 1 or any(not getattr(v, "shape", ()) for v in values)
        is_compressed = name == "text" and all(map(_is_compressed, self._parts))
        is_named = all(_LIKELY_PART_NAME.search(part.name) for part in self._parts)
        is_likely = (name not in _SAMPLES and (has_rows or is_named)) or is_compressed
        are_samples = len(self._parts) >= _MANY and few[0].stat().st_size < _SMALL
        is_alone = not self._of_other_formats and self._others <= len(self._parts) // 2 + 1
        command = build_command(self._folder, "rows", "--format", name, *as_flags(flags))
        note = f"Each file became one record. If they are parts of one source, run: {command}"
        if are_samples or self._has_classes():
            return False, note
        return is_likely and is_alone and name != "zarr", Doubt(note)

    def other_reading(self) -> str:
        """For when they are packed as parts."""
        command = build_command(self._folder, "files", "--format", "files")
        return f"For a record for each file, run: {command}"


def _is_compressed(part: Path) -> bool:
    return part.suffix.lower() != suffix_of(part)


def _is_row_of_pixels(value: object) -> bool:
    if not isinstance(value, np.ndarray) or value.dtype != np.uint8:
        return False
    return value.shape[1:] == (3,) and len(value) > 4


def _is_group(part: Path) -> bool:
    """For zarr 3, where an array keeps its chunks in "c"."""
    return (part / "zarr.json").exists() and not (part / "c").exists()


def _format_of(path: Path) -> str:
    """Its name, `_COMPANION`, or nothing."""
    suffix = part_suffix(path)
    if path.is_dir() or path.name.lower().endswith(".zarr.zip"):
        return "lmdb" if sources.formats()["lmdb"].recognises(path) else "zarr"
    if not suffix and is_image_file(str(path)):
        return ""
    if re.search("idx|ubyte", path.name) and sources.formats()["idx"].recognises(path):
        return "idx"
    return _BY_SUFFIX.get(suffix) or (
        _COMPANION if suffix in (*COMPANIONS, ".log", ".sh", ".ipynb") else ""
    )


def _sample(folder: Path) -> Iterator[Path]:
    """Some of the files, and of the folders that are sources themselves, at a bounded cost."""
    formats = [sources.formats()[name] for name in _FOLDERS]

    def is_whole(entry: os.DirEntry[str]) -> bool:
        return is_no_data(entry.name) or any(format.recognises(Path(entry)) for format in formats)

    found = (entry for entry in sample(folder, is_whole) if not is_no_data(entry.name))
    return (Path(entry) for entry in found if os.path.isdir(entry) or os.path.isfile(entry))
