"""Finds the masks, boxes and captions that lie in files named after their images."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from dlstore.sources.folders.splits import is_split, split_word
from dlstore.sources.guessing.survey import Series, Survey
from dlstore.sources.images.names import IMAGES_NAME, is_mask_folder, is_mask_name

_SIDECARS = {".txt": "text", ".caption": "text", ".xml": "annotation", ".json": "annotation"}


class Pairing(NamedTuple):
    #: The value of `--pair`.
    folders: dict[str, str]
    #: Whether the root can hardly mean anything else: it is just images/ and masks/.
    is_certain: bool


def pairings(survey: Survey) -> list[Pairing]:
    found: dict[tuple[str, ...], Pairing] = {}
    for partner in survey.series:
        for images in survey.series:
            if images.are_images and images is not partner:
                for pairing in _pair(survey, images, partner):
                    found.setdefault(tuple(pairing.folders.values()), pairing)
    return list(found.values())


def _pair(survey: Survey, images: Series, partner: Series) -> Iterator[Pairing]:
    ours, theirs = images.folder.parts, partner.folder.parts
    # The paths may differ in one place: data/images/train and data/labels/train.
    before = _shared_length(ours, theirs)
    after = _shared_length(ours[before:][::-1], theirs[before:][::-1])
    middles = [steps[before : len(steps) - after] for steps in (ours, theirs)]
    here, there = map("/".join, middles)
    if (here and not there) or sum(map(len, middles)) > 3 or images.is_marked_as_masks:
        return
    if is_mask_folder(here) or len({split_word(here), split_word(there)} - {""}) > 1:
        return
    if not (field := _field(partner, here, there)):
        return
    # Subfolders are searched, so the classes below are left out of the command, but not a split.
    shared = ours[len(ours) - after :] if there else ours
    classes = len(list(takewhile(lambda step: not is_split(step), reversed(shared))))
    for (start, end), (own_start, own_end) in _patterns(images, partner, bool(there)):
        stems = [name.removeprefix(own_start).removesuffix(own_end) for name in partner.names]
        inside = survey.root / images.folder
        matches = sum(os.path.isfile(inside / f"{start}{stem}{end}") for stem in stems)
        if 2 * matches < len(stems) or not matches:
            continue
        is_plain = not (start or own_start or partner.is_marked_as_masks) and end == images.end
        is_plain &= own_end == partner.end or not partner.are_images
        has_rival = any(
            s.folder == images.folder and s.are_images and s is not images and s.is_marked_as_masks
            for s in survey.series
        )
        is_all = is_plain and not has_rival and (here or not there) and _is_most(survey, images)
        image = "" if is_all else f"{start}*{end}"
        own = "" if is_plain and there and partner.are_images else f"{own_start}*{own_end}"
        folders = {
            "image": _place(ours[: len(ours) - classes], image),
            field: _place(theirs[: len(theirs) - classes], own),
        }
        is_whole = sorted(survey.top) == sorted([*ours, *theirs]) and len(ours) == len(theirs) == 1
        are_named = is_whole and IMAGES_NAME.fullmatch(ours[0]) and is_mask_name(theirs[0])
        are_alike = matches == len(stems) and field == "mask" and not survey.tables
        yield Pairing(folders, bool(are_named and are_alike))
        return


def _shared_length(ours: tuple[str, ...], theirs: tuple[str, ...]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))))


def _field(partner: Series, ours: str, theirs: str) -> str:
    """What to call the partner, if it is one, given the folders in which the paths differ."""
    extension = os.path.splitext("_" + partner.end)[1].lower()
    if partner.are_images or extension == ".npy":
        if partner.is_marked_as_masks or is_mask_folder(theirs):
            return "mask"
        if not theirs and partner.end == ".png":  # as ADE20K's and many others' lie beside JPEGs
            return "mask"
        return ""
    if theirs and not (IMAGES_NAME.search(ours) or re.search("(?i)label|ann|caption", theirs)):
        return ""
    return (
        "labels" if extension == ".txt" and is_mask_name(theirs) else _SIDECARS.get(extension, "")
    )


def _patterns(
    images: Series, partner: Series, are_apart: bool
) -> Iterator[tuple[tuple[str, str], ...]]:
    """What may stand before and after the stem, in each."""
    own = partner.start, partner.end
    yield ("", images.end), own
    yield ("", images.end), (partner.start, images.end + partner.end)  # a.jpg and a.jpg.txt
    is_among_masks = any(map(is_mask_folder, images.folder.parts))
    if are_apart or (partner.is_marked_as_masks and not is_among_masks):
        (start, end), (own_start, own_end) = _shared_affixes(images), _shared_affixes(partner)
        yield ("", end), own
        yield ("", images.end), (partner.start, own_end)
        yield ("", end), (partner.start, own_end)
        yield (start, end), (own_start, own_end)


def _shared_affixes(series: Series) -> tuple[str, str]:
    """The words that all names have around their numbers: img_*_sat.jpg."""
    starts = {re.sub(r"\d.*", "", name) for name in series.names}
    ends = {
        re.sub(r"^.*?\d(?=([-_.][A-Za-z][A-Za-z0-9]*)*\.\w+$)", "", name) for name in series.names
    }
    if len(ends) > 1 or ends & set(series.names):
        return "", series.end
    return starts.pop() if len(starts) == 1 else "", ends.pop()


def _is_most(survey: Survey, images: Series) -> bool:
    """Whether the folder needs no pattern, as its images are many, and no two have one stem."""
    near = [series for series in survey.series if series.folder == images.folder]
    stems = [os.path.splitext(name)[0] for s in near if s.are_images for name in s.names]
    return len(set(stems)) == len(stems) and 3 * len(stems) >= sum(len(s.names) for s in near)


def _place(steps: tuple[str, ...], pattern: str) -> str:
    place = str(Path(*steps, pattern))
    return "./" + place if place.startswith("~") else place
