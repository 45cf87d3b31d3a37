"""Settles how to read what no format was named for, and says how else it could be meant."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dlstore import sources
from dlstore.errors import SourceError
from dlstore.sources.archives.members import TAR_SUFFIXES
from dlstore.sources.base import Doubt, Format, Source
from dlstore.sources.commands import as_flags, build_command, path_argument
from dlstore.sources.compressed import suffix_of
from dlstore.sources.folders.parts import sample_paths
from dlstore.sources.folders.splits import is_split, split_word
from dlstore.sources.folders.table_logs import refusal, tables_of
from dlstore.sources.guessing.labels import Labels, label_tables, outer_label_tables
from dlstore.sources.guessing.pairs import Pairing, pairings
from dlstore.sources.guessing.parts import PartsGuess
from dlstore.sources.guessing.survey import Survey
from dlstore.sources.guessing.tars import TarSample
from dlstore.sources.images.names import IMAGES_NAME, is_mask_folder
from dlstore.support.text import listed

#: Opens paths in a format, with options as the user would give them.
Opener = Callable[[Format, Sequence[Path], Mapping[str, Any]], Source]
Opened = tuple[Format, Source]
_MOST_NOTES = 4


@dataclass
class LayoutGuess:
    paths: Sequence[Path]
    options: Mapping[str, Any]
    opener: Opener
    #: Whether the images are to be linked, which a table does not allow.
    links: bool

    def open(self) -> Opened:
        format = sources.recognise(self.paths)
        if format.name == "webdataset":
            return self._open_tars(format)
        notes: list[str] = []
        if format.name == "files":
            _refuse_tables(self.paths)
            if parts := self._open_parts(notes):
                return parts
        if format.name not in ("files", "imagefolder") or len(self.paths) > 1:
            return self._open_as(format, *notes)
        split = self.options.get("split")
        if split and is_split(split) and (self.paths[0] / split).is_dir():
            rest = {name: value for name, value in self.options.items() if name != "split"}
            return replace(self, paths=[self.paths[0] / split], options=rest).open()
        return self._open_folder(format, notes)

    def _open_as(self, format: Format, *notes: str) -> Opened:
        source = self.opener(format, self.paths, self.options)
        source.notes += filter(None, notes)
        return format, source

    def _open_tars(self, format: Format) -> Opened:
        first = self.paths[0]
        tars = sorted(map(Path, sample_paths(first))) if first.is_dir() else [first]
        sample = TarSample(next(tar for tar in tars if suffix_of(tar) in TAR_SUFFIXES))
        if sample.is_misread and self.options.keys() <= {"split"}:
            note = "The members were read as plain pictures; --format webdataset groups them."
            return self._open_as(sources.formats()["archive"], note)
        doubts = () if "merge" in self.options else sample.notes(first)
        return self._open_as(format, *map(Doubt, doubts))

    def _open_parts(self, notes: list[str]) -> Opened | None:
        """None where the files are to be a record each."""
        guesses = [PartsGuess(path) for path in self.paths[:8]]
        if not (format := guesses[0].format) or any(g.format is not format for g in guesses):
            return None
        own_options = {option.name for option in format.options} - {"files"}
        is_asked = self.options and self.options.keys() <= own_options
        if is_guess := not (is_asked or all(guess.is_certain for guess in guesses)):
            is_likely, note = guesses[0].trial()
            if not is_likely:
                notes.append(note)
                return None
        other = guesses[0].other_reading() if len(self.paths) == 1 else ""
        note = other and f"The files were read as parts. {other}"
        try:
            return self._open_as(format, Doubt(note) if is_guess else note)
        except SourceError as error:
            raise SourceError(f"{error}. {other}".strip()) from error

    def _open_folder(self, format: Format, notes: list[str]) -> Opened:
        survey = Survey(root := self.paths[0])
        pairs, tables = pairings(survey), list(label_tables(survey))
        tables = tables or ([] if pairs else list(outer_label_tables(survey)))
        command = build_command(root, format.name, "--format", format.name)
        other = f"To pack it as {format.name}, run: {command}"
        has_classes = format.name == "imagefolder" and len(survey.top) > 1
        for labels in tables if not (self.options or self.links or has_classes) else ():
            if labels.is_hugging_faces and labels.table.parent == root:
                table = replace(self, paths=[labels.table], options=labels.options)
                note = f"A record was made of each row of {labels.table}. {other}"
                return table._open_as(sources.recognise(table.paths), note)
        if len(pairs) == 1 and pairs[0].is_certain and not self.options:
            paired = replace(self, options={"pair": pairs[0].folders})
            note = f"Images and masks were paired by name. {other}"
            return paired._open_as(sources.formats()["pairs"], note)

        tables.sort(key=lambda labels: "train" not in os.path.relpath(labels.table, root))
        pairs.sort(key=_rank)
        advice = [_labels_note(labels, root) for labels in tables if labels.options]
        advice += [_pairing_note(root, pairing, number) for number, pairing in enumerate(pairs)]
        doubts = [*(_labels_note(t, root) for t in tables[:1]), *_mask_notes(survey)]
        doubts = [*(advice[:_MOST_NOTES] or doubts), *_split_notes(survey), *_token_notes(survey)]
        return self._open_as(format, *(() if advice else notes), *map(Doubt, doubts))


def _rank(pairing: Pairing) -> tuple[bool, bool]:
    """Training data come first, and masks that were coloured to be looked at come last."""
    images, partner = pairing.folders.values()
    return "train" not in images, bool(re.search("(?i)colou?r", partner))


def _refuse_tables(paths: Sequence[Path]) -> None:
    """Their logs can outnumber their data files, and make them look like any folder."""
    for path in paths:
        files = list(map(Path, sample_paths(path))) or [path / "any"]
        tables = tables_of(files)
        if 2 * sum(file.parent in tables for file in files) > len(files):
            raise refusal(*min(tables.values()))


def _labels_note(labels: Labels, root: Path) -> str:
    if not labels.options:
        return (
            f"{labels.table} may hold labels, but was not read for them, and no column of it was "
            "found to name the files. If one does, make it the source, with --files COLUMN."
        )
    purpose = split_word(os.path.relpath(labels.table.parent, root)) or "labelled"
    what = "holds COCO annotations" if labels.is_coco else "names the files here"
    command = build_command(labels.table, purpose, *as_flags(labels.options))
    return f"{labels.table} {what}, but was not read for its labels. For that, run: {command}"


def _pairing_note(root: Path, pairing: Pairing, number: int) -> str:
    (_, images), (field, partner) = pairing.folders.items()
    purpose = "-".join(filter(None, [split_word(images), field, str(number + 1) * (number > 0)]))
    flags = (f"{name}={folder}" for name, folder in pairing.folders.items())
    command = build_command(root, purpose, "--pair", *flags)
    return (
        f"The files of {path_argument(root / partner)} are named after the images, but were not "
        f"paired with them. For that, run: {command}"
    )


def _mask_notes(survey: Survey) -> Iterator[str]:
    folders = {place for s in survey.series for place in (s.folder, *s.folder.parents)}
    for images in sorted(folder for folder in folders if IMAGES_NAME.fullmatch(folder.name)):
        for other in sorted(f for f in folders if f.parent == images.parent and f != images):
            if is_mask_folder(other.name):
                yield (
                    f"{survey.root / other} was not paired with the images, as their names differ. "
                    "--pair takes patterns whose * is what they share: 'mask=masks/*_mask.png'."
                )
                return


def _token_notes(survey: Survey) -> Iterator[str]:
    """Nothing in such files says what they hold."""
    series = [s for s in survey.series if s.end == ".bin" and not s.are_images]
    if not series or any(s.are_images for s in survey.series):
        return
    files = [s.folder / name for s in series for name in s.names]
    first = next((file for file in files if "train" in split_word(str(file))), files[0])
    is_split_by_name = len({split_word(file.name) for file in files}) > 1
    start = glob.escape(re.sub(r"\d.*", "", first.stem)) * is_split_by_name
    pattern = Path(glob.escape(str(survey.root / first.parent)), f"{start}*.bin")
    command = build_command(pattern, "tokens", "--format", "raw", "--dtype", "uint16")
    yield f"The .bin files are kept as bytes. For tokens, name their type, as in: {command}"


def _split_notes(survey: Survey) -> Iterator[str]:
    splits = [name for name in survey.top if is_split(name)]
    if len(splits) > 1 or (splits and len(survey.top) == 1):
        train = next((name for name in splits if "train" in name.lower()), splits[0])
        yield (
            f"The folders {listed(splits)} were taken as they are. If those are splits, pack each "
            f"by itself, as in: {build_command(survey.root / train, 'split')}"
        )
    elif len(survey.top) == 1 and len({s.folder for s in survey.series if s.folder.parts[1:]}) > 1:
        command = build_command(survey.root / survey.top[0], "classes")
        yield f"{survey.top[0]!r} is the only class. For its subfolders as classes, run: {command}"
