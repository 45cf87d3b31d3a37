"""`--arrays` and `--masks`, against pycocotools."""

import json
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image
from pycocotools import mask as rle
from pycocotools.coco import COCO

from dlstore import ArenaDataset, SourceError
from dlstore.building.packing import Packing
from dlstore.dataset import reader_of
from tests.building.helpers import build, encoded, picture, run, write_files

HEIGHT, WIDTH = 90, 120
CATEGORIES = [{"id": 1, "name": "person", "keypoints": ["nose", "chin"]}, {"id": 3, "name": "car"}]
TRIANGLE = [10, 10, 60.5, 20, 30, 70]
KINDS = {"boxes": "xyxy", "labels": "labels", "iscrowd": "labels", "area": "labels"}


def thing(**changes):
    usual = {"image_id": 7, "category_id": 3, "bbox": [10, 20.5, 30, 40], "iscrowd": 0, "area": 9.5}
    merged = usual | {"segmentation": [TRIANGLE]} | changes
    return {key: value for key, value in merged.items() if value is not ...}


def write(folder, *annotations, size=(HEIGHT, WIDTH), mode="RGB", categories=CATEGORIES):
    """Image 7 has the annotations, unless they say otherwise, and image 8 has none."""
    height, width = size
    document = {
        "images": [
            {"id": id, "file_name": f"{id}.jpg", "height": height, "width": width} for id in (7, 8)
        ],
        "annotations": [{"id": 100 + n, **each} for n, each in enumerate(annotations)],
        "categories": categories,
    }
    files = {f"{id}.jpg": encoded(picture(id, (WIDTH, HEIGHT), mode)) for id in (7, 8)}
    return write_files(folder, files | {"a.json": json.dumps(document).encode()}) / "a.json"


def runs_of(mask):
    flat = np.concatenate([[0], mask.ravel("F"), [2]])
    return np.diff(np.flatnonzero(np.diff(flat)), prepend=0).tolist()


def test_objects_become_arrays_with_their_kinds(tmp_path):
    crowd = thing(category_id=1, iscrowd=1, bbox=[0, 0, 120, 90], area=70)
    ds = build(write(tmp_path, thing(), crowd, mode="L"), tmp_path / "a.dls", arrays=True)
    record = ds[0]
    assert list(record) == ["image", "image_id", *KINDS]
    assert (record["image"].mode, record["image_id"]) == ("RGB", 7)
    assert record["boxes"].tolist() == [[10, 20.5, 40, 60.5], [0, 0, 120, 90]]
    assert [record[f].tolist() for f in ("labels", "iscrowd", "area")] == [
        [3, 1],
        [0, 1],
        [9.5, 70],
    ]
    assert ds.kinds == KINDS
    assert (ds.classes, ds.metadata["categories"]) == (["N/A", "person", "N/A", "car"], CATEGORIES)
    assert reader_of(ds).view.shards[0].compression is None


def test_an_image_with_no_objects_has_arrays_of_no_rows(tmp_path):
    path = write(tmp_path, thing(category_id=1, keypoints=[1, 2, 2, 3, 4, 1]))
    ds = build(path, tmp_path / "a.dls", masks=True)
    assert ds.kinds == KINDS | {"keypoints": "keypoints", "masks": "mask:NHW"}
    for record, count in zip(ds, (1, 0), strict=True):
        assert {field: (record[field].dtype, record[field].shape) for field in ds.kinds} == {
            "boxes": (np.float32, (count, 4)),
            "labels": (np.int64, (count,)),
            "iscrowd": (np.int64, (count,)),
            "area": (np.float32, (count,)),
            "keypoints": (np.float32, (count, 2, 3)),
            "masks": (np.uint8, (count, HEIGHT, WIDTH)),
        }


def test_a_file_with_no_annotations_has_the_same_fields(tmp_path):
    ds = build(write(tmp_path), tmp_path / "a.dls", masks=True)
    assert (ds[0]["keypoints"].shape, ds[0]["masks"].shape) == ((0, 2, 3), (0, HEIGHT, WIDTH))


def test_masks_equal_those_of_pycocotools(tmp_path):
    random, segmentations = np.random.default_rng(0), []
    for number in range(30):
        sizes = random.integers(3, 12, random.integers(1, 4))
        segmentations.append([random.uniform(-20, 140, 2 * n).round(2).tolist() for n in sizes])
        noise = random.random((HEIGHT // 3, WIDTH // 3)) < (number / 29) ** 3
        mask = np.asfortranarray(noise.repeat(3, 0).repeat(3, 1), np.uint8)
        for counts in (runs_of(mask), rle.encode(mask)["counts"].decode()):
            segmentations.append({"size": [HEIGHT, WIDTH], "counts": counts})
    segmentations.append([TRIANGLE, [70, 5, 110, 80]])
    path = write(tmp_path, *(thing(segmentation=each) for each in segmentations))
    coco = COCO(path)
    expected = np.stack([coco.annToMask(each) for each in coco.imgToAnns[7]])
    assert_array_equal(build(path, tmp_path / "a.dls", masks=True, workers=2)[0]["masks"], expected)


@pytest.mark.parametrize("spell", [float, str])
def test_numbers_may_be_spelled_with_a_point_or_as_text(tmp_path, spell):
    runs = {"size": [spell(HEIGHT), spell(WIDTH)], "counts": [spell(10_000), spell(800)]}
    numbers = {"category_id": spell(3), "iscrowd": spell(1), "bbox": [spell(2)] * 4}
    record = build(
        write(tmp_path, thing(segmentation=runs, **numbers)), tmp_path / "a.dls", masks=True
    )[0]
    assert [record[field].sum() for field in ("masks", "labels", "iscrowd", "boxes")] == [
        800,
        3,
        1,
        12,
    ]


def test_an_image_id_with_a_point_becomes_an_integer(tmp_path):
    path = write(tmp_path, thing())
    path.write_text(path.read_text().replace('"id": 7', '"id": 7.0'))
    assert type(build(path, tmp_path / "a.dls", arrays=True)[0]["image_id"]) is int


def test_masks_stay_compact_and_photographs_untouched(tmp_path, capsys, monkeypatch):
    path, raw = write(tmp_path, *[thing()] * 50), 50 * HEIGHT * WIDTH
    buckets, new_bucket = [], Packing._new_bucket
    monkeypatch.setattr(
        Packing, "_new_bucket", lambda self: buckets.append(new_bucket(self)) or buckets[-1]
    )
    done = run(capsys, "build", path, tmp_path / "a.dls", "--arrays", "--masks", "--shuffle")
    assert "compressed with lz4" in done.out
    assert 0 < sum(bucket.nbytes for bucket in buckets) < raw / 5
    again = build(tmp_path / "a.dls", tmp_path / "b.dls")
    assert again.kinds["masks"] == "mask:NHW"
    for store in (tmp_path / "a.dls", tmp_path / "b.dls"):
        assert store.stat().st_size < raw / 5
        for record in ArenaDataset(store, decode=False):
            assert record["image"] == (tmp_path / f"{record['image_id']}.jpg").read_bytes()


def test_what_is_missing_or_degenerate_is_filled_in_and_reported(tmp_path, capsys):
    path = write(
        tmp_path,
        thing(category_id=1, keypoints=[1, 2, 2, 3, 4, 1]),
        thing(segmentation=..., area=..., iscrowd=...),
        thing(segmentation=[], keypoints=[5, 6, 2]),
        thing(segmentation=[[5, 5, 50, 50], []], bbox=[5, 5, 0, 3]),
        thing(segmentation=[[5, 5, 50, 50], TRIANGLE], category_id=9.0),
        thing(segmentation=TRIANGLE, category_id="3"),
    )
    out = run(capsys, "build", path, tmp_path / "a.dls", "--masks").out
    record = ArenaDataset(tmp_path / "a.dls")[0]
    masks = record["masks"]
    assert masks[0].any() and not masks[1:4].any() and (masks[4:] == masks[0]).all()
    assert record["keypoints"][:3].tolist() == [
        [[1, 2, 2], [3, 4, 1]],
        [[0, 0, 0], [0, 0, 0]],
        [[5, 6, 2], [0, 0, 0]],
    ]
    assert (record["area"][1], record["labels"].tolist()) == (1200, [1, 3, 3, 3, 9, 3])
    for note in (
        "2 annotations with no segmentation",
        "3 polygons of fewer than 3 points",
        "1 annotation with no area",
        "1 annotation had a box with no area",
        "4 annotations with no keypoints",
        "fewer than 2 keypoints are padded",
        "not among the categories: 9",
        "Left out of each annotation: id.",
    ):
        assert note in out


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"bbox": ...}, 'no "bbox"'),
        ({"bbox": [1, 2, 3, 4, 45]}, '"bbox" must be x, y, width and height'),
        ({"bbox": [1, 2, None, 4]}, '"bbox" must be'),
        ({"category_id": "car"}, '"category_id" must be a whole number'),
        ({"iscrowd": 2}, '"iscrowd" must be 0 or 1'),
        ({"area": "large"}, '"area" must be a number'),
        ({"keypoints": [1, 2, 3, 4]}, '"keypoints" must be'),
        ({"keypoints": [1, 2, 2] * 3, "category_id": 1}, "for 2 points"),
        ({"segmentation": [[*TRIANGLE, 1]]}, "a polygon is not"),
        ({"segmentation": [[[1, 2], [30, 4], [5, 60]]]}, "a polygon is not"),
        ({"segmentation": [[*TRIANGLE, 1e12, 0]]}, "a polygon is not"),
        ({"segmentation": "mask.png"}, "a polygon is not"),
        ({"segmentation": {"size": [WIDTH, HEIGHT], "counts": [10800]}}, "RLE has the size"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": [5, 5]}}, "do not add up"),
        ({"segmentation": {"size": [HEIGHT, WIDTH], "counts": "55"}}, "do not add up"),
        ({"segmentation": {"size": [HEIGHT, WIDTH]}}, "do not add up"),
    ],
)
def test_a_bad_annotation_makes_its_image_a_bad_entry(tmp_path, changes, cause):
    path = write(tmp_path, thing(), thing(**changes))
    with pytest.raises(SourceError, match=f"a.json, line 1.*the id 101: .*{cause}"):
        build(path, tmp_path / "a.dls", masks=True)
    assert [
        r["image_id"] for r in build(path, tmp_path / "a.dls", masks=True, on_error="skip")
    ] == [8]


@pytest.mark.parametrize(
    ("size", "ending"), [((45, 60), r"90 high \("), ((WIDTH, HEIGHT), "90 high; .* EXIF")]
)
def test_a_size_that_is_not_the_files_is_refused(tmp_path, size, ending):
    with pytest.raises(
        SourceError, match=rf"{size[1]} wide .* but .*7\.jpg is 120 wide and {ending}"
    ):
        build(write(tmp_path, thing(), size=size), tmp_path / "a.dls", arrays=True)


@pytest.mark.parametrize("side", [None, 0, -1])
def test_an_unknown_size_is_the_files(tmp_path, side):
    ds = build(write(tmp_path, thing(), size=(side, side)), tmp_path / "a.dls", masks=True)
    assert ds[0]["masks"].shape == (1, HEIGHT, WIDTH)


def test_files_without_what_is_asked_for_are_refused(tmp_path):
    with pytest.raises(SourceError, match=r'no annotation has a "segmentation".*without --masks'):
        build(write(tmp_path, thing(segmentation=[])), tmp_path / "a.dls", masks=True)
    with pytest.raises(SourceError, match='no annotation has a "bbox"'):
        build(write(tmp_path, {"image_id": 7, "caption": "a"}), tmp_path / "a.dls", arrays=True)


def test_only_masks_need_pycocotools(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pycocotools.mask", None)
    path = write(tmp_path, thing())
    assert len(build(path, tmp_path / "a.dls", arrays=True)) == 2
    with pytest.raises(SourceError, match="pip install pycocotools"):
        build(path, tmp_path / "b.dls", masks=True)


def test_images_are_not_shrunk_away_from_their_boxes(tmp_path):
    path = write(tmp_path, thing())
    with pytest.raises(ValueError, match=r"--short-side would shrink .* not 'boxes'"):
        build(path, tmp_path / "a.dls", arrays=True, short_side=30)
    assert build(path, tmp_path / "a.dls", arrays=True, quality=20)[0]["image"].size == (120, 90)


def test_a_sheet_shows_the_image_and_its_instances_but_no_keypoints(tmp_path, capsys):
    path = write(tmp_path, *[thing(keypoints=[1, 2, 2] * 17)] * 6)
    widths = []
    for flag in ("--arrays", "--masks"):
        run(capsys, "build", path, tmp_path / "a.dls", flag, "--overwrite")
        assert run(capsys, "show", tmp_path / "a.dls", 0, "--png", tmp_path / "a.png").status == 0
        widths.append(Image.open(tmp_path / "a.png").width // 168)
    assert widths == [1, 2]
