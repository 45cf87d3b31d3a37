"""`--arrays` and `--masks`: an image's COCO annotations as arrays, with a row for each object."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dlstore.errors import SourceError
from dlstore.sources.base import LazyFile, Option
from dlstore.sources.images.coco_masks import MaskDrawer, is_degenerate, polygons_of, whole_number
from dlstore.sources.images.content import image_header
from dlstore.support.text import counted, listed
from dlstore.values.kinds import Kind, parse_kinds

ARRAYS = Option("arrays", "store boxes, labels and keypoints as arrays, for ops", is_switch=True)
MASKS = Option("masks", "as --arrays, with a mask for each object too", is_switch=True)

_KINDS = {"boxes": "xyxy", "labels": "labels", "iscrowd": "labels", "area": "labels"}
_USED = {"image_id", "bbox", "category_id", "iscrowd", "area", "keypoints"}
_LARGEST_CLASS = 100_000


class Arrays:
    """It surveys all annotations first, so that every record has the same fields and axes."""

    def __init__(self, with_masks: bool) -> None:
        self._drawer = MaskDrawer() if with_masks else None
        self._counts: Counter[str] = Counter()
        self._keys: set[str] = set()
        self._labels: set[int | None] = set()
        #: The numbers of keypoints that each category's annotations have, and that it names.
        self._found_points: set[tuple[int | None, int]] = set()
        self._named_points: dict[int | None, int] = {}
        self._points = 0
        self._names: dict[int | None, str] = {}

    def survey(self, annotation: dict[str, Any]) -> None:
        counts, label = self._counts, whole_number(annotation.get("category_id"))
        counts["all"] += 1
        self._keys.update(annotation)
        self._labels.add(label)
        if isinstance(box := annotation.get("bbox"), list) and len(box) == 4:
            counts["flat"] += any(isinstance(side, int | float) and side <= 0 for side in box[2:])
        counts["no area"] += annotation.get("area") is None
        if isinstance(points := annotation.get("keypoints"), list) and points:
            counts["keypoints"] += 1
            self._found_points.add((label, len(points) // 3))
        if self._drawer:
            counts["no segmentation"] += not annotation.get("segmentation")
            polygons = polygons_of(annotation.get("segmentation"))
            counts["degenerate"] += sum(map(is_degenerate, polygons))

    def finish_survey(self, categories: Any, label: str) -> None:
        for category in categories if isinstance(categories, list) else ():
            if isinstance(category, dict):
                id = whole_number(category.get("id"))
                self._names[id] = str(category.get("name") or id)
                if isinstance(names := category.get("keypoints"), list) and names:
                    self._named_points[id] = len(names)
        total, named = self._counts["all"], self._named_points
        sound = [count for id, count in self._found_points if named.get(id, count) == count]
        if self._found_points or not total:
            self._points = max([*sound, *named.values()], default=0)
        if total and "bbox" not in self._keys:
            raise SourceError(f'{label}: no annotation has a "bbox", so leave out --arrays')
        if total and self._counts["no segmentation"] == total:
            raise SourceError(
                f'{label}: no annotation has a "segmentation", so pass --arrays without --masks'
            )

    def kinds(self) -> dict[Hashable, Kind]:
        points = {"keypoints": "keypoints"} if self._points else {}
        return parse_kinds(_KINDS | points | ({"masks": "mask:NHW"} if self._drawer else {}))

    def classes(self) -> list[str] | None:
        """The names by id, with torchvision's filler for the ids that are not used."""
        ids = [id for id in self._names if id is not None and 0 <= id < _LARGEST_CLASS]
        if not ids or len(ids) < len(self._names):
            return None
        return [self._names.get(id, "N/A") for id in range(max(ids) + 1)]

    def notes(self) -> Iterator[str]:
        counts = self._counts
        unmarked = counts["all"] - counts["keypoints"] if self._points else 0
        for count, noun, fate in (
            (counts["no segmentation"], "annotation", "with no segmentation got an empty mask"),
            (counts["degenerate"], "polygon", "of fewer than 3 points covered no pixels"),
            (counts["no area"], "annotation", "with no area got that of the box"),
            (
                counts["flat"],
                "annotation",
                "had a box with no area; SanitizeBoundingBoxes drops it",
            ),
            (unmarked, "annotation", "with no keypoints got zeros, for not labelled"),
        ):
            if count:
                yield f"{counted(count, noun)} {fate}."
        if any(count < self._points for _, count in self._found_points):
            yield f"Lists of fewer than {self._points} keypoints are padded with zeros."
        if self._names and (unknown := self._labels - {*self._names, None}):
            yield f"Some labels are not among the categories: {listed(sorted(unknown))}."  # type: ignore[type-var]
        if keys := self._keys - _USED - ({"segmentation"} if self._drawer else set()):
            hint = " (--masks keeps the segmentations)" * ("segmentation" in keys)
            yield f"Left out of each annotation: {', '.join(sorted(keys))}{hint}."

    def convert(self, record: dict[str, Any]) -> dict[str, Any]:
        """From the record that the source gives without the option."""
        rest = dict(record)
        path, annotations = rest.pop("image").path, rest.pop("annotations")
        size = _image_size(path, rest.pop("height"), rest.pop("width"))
        count = len(annotations)
        arrays: dict[str, NDArray[Any]] = {
            "boxes": np.zeros((count, 4), np.float32),
            "labels": np.zeros(count, np.int64),
            "iscrowd": np.zeros(count, np.int64),
            "area": np.zeros(count, np.float32),
        }
        if self._points:
            arrays["keypoints"] = np.zeros((count, self._points, 3), np.float32)
        if self._drawer:
            arrays["masks"] = np.zeros((count, *size), np.uint8)
        for row, annotation in enumerate(annotations):
            try:
                self._fill(arrays, row, annotation)
                if self._drawer:
                    arrays["masks"][row] = self._drawer.draw(annotation.get("segmentation"), *size)
            except ValueError as error:
                which = f"with the id {annotation['id']!r}" if "id" in annotation else row + 1
                raise ValueError(f"the image's annotation {which}: {error}") from None
        for key in rest.keys() & arrays.keys():
            raise ValueError(f"the image has a key {key!r}, which --arrays needs for its objects")
        id = rest.pop("image_id")
        id = int(id) if isinstance(id, float) and id.is_integer() else id
        return {"image": LazyFile(path, "RGB"), "image_id": id, **arrays, **rest}

    def _fill(self, arrays: dict[str, NDArray[Any]], row: int, annotation: dict[str, Any]) -> None:
        x, y, width, height = _numbers(annotation, "bbox", (4,), "x, y, width and height")
        arrays["boxes"][row] = x, y, x + width, y + height
        if (label := whole_number(annotation.get("category_id"))) is None:
            raise _fault(annotation, "category_id", "a whole number")
        arrays["labels"][row] = label
        if (crowd := annotation.get("iscrowd") or 0) not in (0, 1, "0", "1"):
            raise _fault(annotation, "iscrowd", "0 or 1")
        arrays["iscrowd"][row] = int(crowd)
        if annotation.get("area") is None:
            arrays["area"][row] = max(width, 0) * max(height, 0)
        else:
            arrays["area"][row] = _numbers(annotation, "area", (), "a number")
        if points := annotation.get("keypoints"):
            found = len(points) // 3 if isinstance(points, list) else 0
            count = self._named_points.get(label, found)
            wanted = f"x, y and visibility for {counted(count, 'point') if count else 'each point'}"
            numbers = _numbers(annotation, "keypoints", (3 * count,), wanted)
            arrays["keypoints"][row, :count] = numbers.reshape(count, 3)


def _image_size(path: str, height: Any, width: Any) -> tuple[int, int]:
    """The file's. Annotations that were made for another size would not lie on its objects."""
    with image_header(path) as image:
        if not image:
            raise ValueError(f"{path} cannot be read as an image")
        size = image.height, image.width
    # Converters write 0 or -1 for a size that they do not know.
    given = [whole_number(side) for side in (height, width)]
    if any(side and side > 0 and side != true for side, true in zip(given, size, strict=True)):
        turned = "; it may be turned by its EXIF tag" * (given == list(size[::-1]))
        raise ValueError(
            f"the annotations are for an image {width} wide and {height} high, but {path} is "
            f"{size[1]} wide and {size[0]} high{turned}"
        )
    return size


def _numbers(
    annotation: dict[str, Any], key: str, shape: tuple[int, ...], wanted: str
) -> NDArray[np.float64]:
    try:
        numbers = np.array(annotation.get(key), np.float64)
    except (TypeError, ValueError, OverflowError):
        raise _fault(annotation, key, wanted) from None
    if numbers.shape != shape or not (np.abs(numbers) < 1e30).all():  # nor NaN
        raise _fault(annotation, key, wanted)
    return numbers


def _fault(annotation: dict[str, Any], key: str, wanted: str) -> ValueError:
    if key not in annotation:
        return ValueError(f'it has no "{key}"')
    return ValueError(f'its "{key}" must be {wanted}, not {annotation[key]!r:.60}')
