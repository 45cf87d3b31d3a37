import json

import pytest

import dlstore
from dlstore import SourceError
from tests.sources.reading import png, read, save

CATEGORIES = [{"id": 1, "name": "cat"}, {"id": 90, "name": "dog"}]
BOX = {"id": 1, "image_id": 7, "category_id": 90, "bbox": [0, 0.5, 2, 2], "iscrowd": 0}
CROWD = {"id": 2, "image_id": 7, "iscrowd": 1, "segmentation": {"counts": [1, 11], "size": [3, 4]}}
OTHER = {**BOX, "id": 3, "image_id": 5}


def write(folder, images="val2017", name="annotations/instances_val2017.json", **changes):
    for id in (7, 6, 5):
        save(folder / images / f"{id}.png", png(id))
    document = {
        "annotations": [BOX, OTHER, CROWD],
        "images": [
            {"id": id, "file_name": f"{id}.png", "height": 3, "width": 4, "license": 1}
            for id in (7, 6, 5)
        ],
        "categories": CATEGORIES,
    }
    return save(folder / name, json.dumps(document | changes, indent=1))


def test_a_record_for_each_image_with_crowds_and_empty_images(tmp_path):
    ds = dlstore.build(write(tmp_path), tmp_path / "a.dls")
    assert [{**record, "image": record["image"].getpixel((0, 0))} for record in ds] == [
        {"image": id, "image_id": id, "height": 3, "width": 4, "annotations": annotations}
        for id, annotations in [(7, [BOX, CROWD]), (6, []), (5, [OTHER])]
    ]
    assert ds.metadata["categories"] == CATEGORIES


@pytest.mark.parametrize(
    ("images", "name"),
    [
        ("", "_annotations.coco.json"),
        ("images", "annotations/a.json"),
        ("images/val", "i/x_val.json"),
    ],
)
def test_images_are_found_in_the_usual_places(tmp_path, images, name):
    result = read(write(tmp_path, images, name))
    assert [entry.name for entry in result.good] == ["7.png", "6.png", "5.png"]
    assert "Left out of each image: license" in result.notes


def test_images_elsewhere_need_the_root_option(tmp_path):
    path = write(tmp_path, "photos")
    with pytest.raises(SourceError, match=r"7\.png.*--root"):
        read(path)
    assert len(read(path, root=tmp_path / "photos").records) == 3


def test_lvis_names_and_keys(tmp_path):
    image = {"id": 7, "coco_url": "http://example.org/val2017/7.png", "neg_category_ids": [1]}
    save(tmp_path / "val2017/7.png", png(7))
    path = save(tmp_path / "lvis.json", json.dumps({"images": [image], "annotations": [BOX]}))
    [record] = read(path).records
    assert (record["neg_category_ids"], record["annotations"]) == ([1], [BOX])


def test_strays_twins_and_missing_files_are_bad_entries(tmp_path):
    path = write(tmp_path, annotations=[BOX, {**BOX, "image_id": 99}, {"id": 4}])
    document = json.loads(path.read_text())
    document["images"] += [{"id": 6, "file_name": "5.png"}, {"id": 8, "file_name": "8.png"}]
    result = read(save(path, json.dumps(document, indent=1)))
    assert [entry.record["image_id"] for entry in result.good] == [7, 5]
    causes = ["image 99", 'no "image_id"', "2 images have", "2 images have", "no file"]
    for bad, cause in zip(result.bad, causes, strict=True):
        assert cause in bad.cause and ", line " in bad.place


def test_files_with_different_categories_are_not_mixed(tmp_path):
    first, second = write(tmp_path / "a"), write(tmp_path / "b", categories=CATEGORIES[:1])
    assert len(read(first, first).records) == 6
    with pytest.raises(SourceError, match="different categories"):
        read(first, second)


def test_other_json_with_such_keys_is_not_coco(tmp_path):
    items = [{"images": ["a"], "image_id": 1}]
    assert read(save(tmp_path / "a.json", json.dumps({"data": items}))).records == items
