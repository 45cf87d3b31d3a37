"""A folder of images per class, with the classes, labels and order of torchvision's ImageFolder."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Format, LazyFile, Source
from dlstore.sources.walking import common_root, list_folder, prefix_of, scan
from dlstore.support.text import counted, listed

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
_SPLITS = frozenset({"train", "training", "val", "valid", "validation", "test", "testing"})


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def _recognises(path: Path) -> bool:
    """Needs over a quarter of sampled files to be images: captions pass, album covers do not."""
    if not path.is_dir():
        return False
    loose, classes = list_folder(path, Counter())
    sample = [found for name in classes[:100] for found in islice(scan(path / name, Counter()), 50)]
    images = sum(isinstance(found, str) and is_image(found) for found in sample)
    return 4 * images > len(sample) and images >= sum(map(is_image, loose[:100]))


def _open(paths: Sequence[Path], options: Mapping[str, Any]) -> Source:
    root = common_root(paths)
    passed_over: Counter[str] = Counter()
    folders: list[tuple[Path, str]] = []
    for path in paths:
        loose, names = list_folder(path, passed_over)
        if not names:
            raise SourceError(f"{path}: no class folders; for a flat folder use --format files")
        if loose:
            passed_over["files outside the class folders"] += len(loose)
        folders += [(path / name, name) for name in names]
    classes = sorted({name for _, name in folders})
    labels = {name: label for label, name in enumerate(classes)}

    sizes: Counter[str] = Counter()
    for folder, name in folders:
        sizes[name] += sum(1 for _ in _images(folder, passed_over))
    others = sum(count for what, count in passed_over.items() if what.startswith("."))

    def entries() -> Iterator[Entry | BadEntry]:
        for folder, name in folders:
            inside, prefix = os.path.join(folder, ""), prefix_of(folder, root)
            for found in _images(folder, Counter()):
                if isinstance(found, BadEntry):
                    yield found
                else:
                    image = LazyFile(inside + found, image_mode="RGB")
                    yield Entry((image, labels[name]), image.path, prefix + found)

    return Source(
        summary=f"an image folder, {counted(sizes.total(), 'image')} in "
        + counted(len(classes), "class", "classes"),
        entries=entries,
        count=sizes.total(),
        names=("image", "label"),
        classes=classes,
        passed_over=passed_over,
        notes=list(_notes(classes, sizes, others)),
        link_root=root,
        reads_in_any_order=True,
    )


def _images(folder: Path, passed_over: Counter[str]) -> Iterator[str | BadEntry]:
    for found in scan(folder, passed_over):
        if isinstance(found, BadEntry) or is_image(found):
            yield found
        else:
            suffix = os.path.splitext(found)[1].lower()
            passed_over[f"{suffix} files" if suffix[1:2].isalpha() else "other files"] += 1


def _notes(classes: Sequence[str], sizes: Counter[str], others: int) -> Iterator[str]:
    if 10 * others > sizes.total():
        yield "Many files are not images that ImageFolder reads; --format files packs them too."
    if empty := [name for name in classes if not sizes[name]]:
        yield f"These classes have no images, but keep their labels: {listed(empty)}."
    if _SPLITS.issuperset(name.lower() for name in classes):
        yield f"The classes are {listed(classes)}. If those are splits, pack each by itself."


FORMAT = Format("imagefolder", _recognises, _open, precedence=-10)
