"""A folder of images per class, with the classes, labels and order of torchvision's ImageFolder."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from dlstore.errors import SourceError
from dlstore.sources.base import BadEntry, Entry, Format, LazyFile, Option, Source
from dlstore.sources.folders.walking import common_root, list_folder, prefix_of, scan
from dlstore.sources.images.content import has_image_name, is_image_file
from dlstore.support.text import counted, listed

_BY_EXTENSION = Option(
    "by_extension", "take only the files that torchvision's ImageFolder would", is_switch=True
)


def _recognises(path: Path) -> bool:
    """Needs over a quarter of sampled files to be images: captions pass, album covers do not."""
    if not path.is_dir():
        return False
    loose, classes = list_folder(path, Counter())
    sample = [
        isinstance(found, str) and is_image_file(os.path.join(path, name, found))
        for name in classes[:100]
        for found in islice(scan(path / name, Counter()), 50)
    ]
    loose_images = sum(is_image_file(os.path.join(path, name)) for name in loose[:100])
    return 4 * sum(sample) > len(sample) and sum(sample) >= loose_images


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
    #: The folders with images that only their content shows, and the first of those.
    unusual: dict[Path, str] = {}
    by_content = 0
    for folder, name in folders:
        for found in _images(folder, passed_over, not options.get("by_extension")):
            sizes[name] += 1
            if isinstance(found, str) and not has_image_name(found):
                by_content += 1
                unusual.setdefault(folder, f"{name}/{found}")
    others = sum(count for what, count in passed_over.items() if what.startswith("."))

    def entries() -> Iterator[Entry | BadEntry]:
        for folder, name in folders:
            inside, prefix = os.path.join(folder, ""), prefix_of(folder, root)
            for found in _images(folder, Counter(), folder in unusual):
                if isinstance(found, BadEntry):
                    yield found
                else:
                    image = LazyFile(inside + found, image_mode="RGB")
                    yield Entry((image, labels[name]), image.path, prefix + found)

    notes = list(_notes(classes, sizes, others))
    if unusual:
        notes.append(
            f"ImageFolder would pass over {counted(by_content, 'image')} for the name, such as "
            f"{next(iter(unusual.values()))!r}; --by-extension does that too."
        )
    return Source(
        summary=f"an image folder, {counted(sizes.total(), 'image')} in "
        + counted(len(classes), "class"),
        entries=entries,
        count=sizes.total(),
        names=("image", "label"),
        classes=classes,
        passed_over=passed_over,
        notes=notes,
        link_root=root,
        reads_in_any_order=True,
    )


def _images(folder: Path, passed_over: Counter[str], by_content: bool) -> Iterator[str | BadEntry]:
    inside, is_image = os.path.join(folder, ""), is_image_file if by_content else has_image_name
    for found in scan(folder, passed_over):
        if isinstance(found, BadEntry) or is_image(inside + found):
            yield found
        else:
            suffix = os.path.splitext(found)[1].lower()
            passed_over[f"{suffix} files" if suffix[1:2].isalpha() else "other files"] += 1


def _notes(classes: Sequence[str], sizes: Counter[str], others: int) -> Iterator[str]:
    if 10 * others > sizes.total():
        yield "Many files are not images; --format files packs them too."
    if empty := [name for name in classes if not sizes[name]]:
        yield f"These classes have no images, but keep their labels: {listed(empty)}."


FORMAT = Format("imagefolder", _recognises, _open, [_BY_EXTENSION], precedence=-10)
