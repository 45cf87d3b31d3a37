"""Labels, annotations and masks that lie beside images."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.building.helpers import build, encoded, names, picture, run, write_files
from tests.building.pasting import built, pasted

pytestmark = pytest.mark.usefixtures("in_tmp_path")

JPEG, MASK = encoded(picture()), encoded(picture(mode="L"), "PNG")


def write(files, root="my data"):
    """A name with {} stands for three files."""
    every = {name.format(n): data for name, data in files.items() for n in range(3)}
    return write_files(Path(root), every)


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("folder", ["", "images/"])
def test_hugging_face_s_metadata_is_read(kind, folder, capsys):
    rows = [{"file_name": f"{folder}{n}.jpg", "text": f"caption {n}"} for n in range(3)]
    root = write({folder + "{}.jpg": JPEG})
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), root / "metadata.parquet")
    else:
        cells = [",".join(row) for row in (rows[0], *(row.values() for row in rows))]
        (root / f"metadata.{kind}").write_text(
            "\n".join(cells if kind == "csv" else map(json.dumps, rows))
        )
    ds, out = built(capsys, root, "a.dls")
    assert [(r["file_name"].size, r["text"]) for r in ds] == [((40, 30), r["text"]) for r in rows]
    assert names(pasted(capsys, out))[0] == f"{folder}0.jpg"


@pytest.mark.parametrize(
    ("images", "table", "text", "column"),
    [
        ("{}.jpg", "labels.csv", "label,path\n1,0.jpg\n0,1.jpg\n1,2.jpg", "path"),
        ("{}.jpg", "labels.csv", "0.jpg,cat\n1.jpg,dog\n2.jpg,cat", "column1"),
        ("{}.jpg", "list.txt", "0.jpg 4\n1.jpg 5\n2.jpg 4", "column1"),
        ("{}.jpg", "_annotations.csv", "-f;w\n0.jpg;4\n1.jpg;4\n2.jpg;4", "-f"),
        ("train/00{}.jpg", "train.csv", "label,id\n1,0\n0,1\n1,2", "id"),
        ("Images/{}.jpg", "captions.txt", "image,caption\n0.jpg,a b\n1.jpg,c\n2.jpg,d", "image"),
        ("a/b/{}.png", "a/x.json", json.dumps([{"im": f"b/{n}.png"} for n in range(3)]), "im"),
        ("x{0}/{0}.jpg", "labels.csv", "f,y\n0.jpg,a\n1.jpg,b\n2.jpg,c", "f"),
        ("x{}/1.jpg", "metadata.csv", "file_name\nx0/1.jpg\nx1/1.jpg\nx2/1.jpg", "file_name"),
    ],
)
def test_a_table_of_labels_gets_its_command(images, table, text, column, capsys):
    out = built(capsys, write({images: JPEG, table: text.encode()}), "a.dls")[1]
    assert [record[column].size for record in pasted(capsys, out, "--files")] == [(40, 30)] * 3


def test_a_table_that_names_no_file_is_mentioned(capsys):
    root = write({"{}.jpg": JPEG, "labels.json": b'{"0.jpg": 1}'})
    assert "labels.json may hold labels" in built(capsys, root, "a.dls")[1]


@pytest.mark.parametrize(
    ("images", "table"),
    [
        ("{}.jpg", "_annotations.coco.json"),
        ("val2017/{}.jpg", "annotations/instances_val2017.json"),
        ("photos/{}.jpg", "result.json"),
    ],
)
def test_coco_gets_its_command(images, table, capsys):
    coco = {
        "annotations": [{"id": 1, "image_id": 2}],
        "images": [{"id": n, "file_name": f"{n}.jpg"} for n in range(3)],
    }
    out = built(capsys, write({images: JPEG, table: json.dumps(coco).encode()}), "a.dls")[1]
    assert [len(record["annotations"]) for record in pasted(capsys, out, table)] == [0, 0, 1]


@pytest.mark.parametrize(
    ("images", "partners"),
    [
        ("{}.jpg", "{}.txt"),
        ("{}.jpg", "{}.jpg.json"),
        ("cat/{}.jpg", "cat/{}.xml"),
        ("images/{}.jpg", "labels/{}.txt"),
        ("images/train/{}.jpg", "labels/train/{}.txt"),
        ("train/images/{}.jpg", "train/labels/{}.txt"),
        ("VOC2012/JPEGImages/{}.jpg", "VOC2012/Annotations/{}.xml"),
        ("VOC/JPEGImages/{}.jpg", "VOC/SegmentationClass/{}.png"),
        ("images/{}.jpg", "annotations/trimaps/{}.png"),
        ("train/{}.jpg", "train_masks/{}_mask.png"),
        ("{}.png", "{}_mask.png"),
        ("{}_sat.jpg", "{}_mask.png"),
        ("images/cat/{}.jpg", "masks/cat/{}.png"),
        ("images/training/{}.jpg", "annotations/training/{}.png"),
        ("images/2{}_training.tif", "1st_manual/2{}_manual1.png"),
        ("left/train/x{0}/x{0}_0_left.jpg", "gt/train/x{0}/x{0}_0_gt_labelIds.png"),
        ("{}.jpg", "masks/{}.png"),
        ("pics/img_{}.jpg", "gt/seg_{}.png"),
    ],
)
def test_files_named_after_the_images_get_the_pair_command(images, partners, capsys):
    is_mask = partners.endswith(".png")
    root = write({images: JPEG, partners: MASK if is_mask else b"0 1"})
    ds = pasted(capsys, built(capsys, root, "a.dls")[1], "--pair")
    found = [(image.format or "JPEG", other.mode if is_mask else other) for image, other in ds]
    assert found == [("JPEG", "L" if is_mask else b"0 1")] * 3


def test_masks_under_other_names_are_mentioned(capsys):
    root = write({"images/{}.jpg": JPEG, "masks/{}7.png": MASK})
    assert "masks was not paired" in built(capsys, root, "a.dls")[1]


def test_images_beside_masks_are_paired(capsys):
    ds, out = built(capsys, write({"images/{}.jpg": JPEG, "masks/{}.png": MASK}), "a.dls")
    assert [(image.mode, mask.mode) for image, mask in ds] == [("RGB", "L")] * 3
    assert pasted(capsys, out).classes == ["images", "masks"]


@pytest.mark.parametrize("classes", [("cat", "dog"), ("with_mask", "without_mask")])
def test_classes_with_the_same_numbers_get_no_advice(classes, capsys):
    root = write({f"{name}/{{}}.jpg": JPEG for name in classes})
    assert "dlstore build" not in built(capsys, root, "a.dls")[1]


@pytest.mark.parametrize("root", ["-d", "a\nb", "$(x) 'y'"])
def test_splits_get_a_command_and_can_be_chosen(root, capsys):
    write({"train/cat/{}.jpg": JPEG, "train/dog/0.jpg": JPEG, "val/cat/0.jpg": JPEG}, root)
    assert pasted(capsys, built(capsys, f"./{root}", "a.dls")[1]).classes == ["cat", "dog"]
    assert names(build(root, "b.dls", split="val")) == ["cat/0.jpg"]


@pytest.mark.parametrize("source", ["my data", "my data/train_images"])
def test_a_competition_s_labels_are_found_but_not_its_sample_submission(source, capsys):
    table = b"id,label\na0,7\na1,8\na2,9"
    write({"train_images/a{}.png": JPEG, "train.csv": table, "sample_submission.csv": table})
    out = built(capsys, source, "a.dls")[1]
    assert [r["label"] for r in pasted(capsys, out)] == [7, 8, 9] and "submission" not in out


def test_ids_mean_the_photographs_and_not_their_masks_or_a_stray_file(capsys):
    files = {f"images/pug_{n}.jpg": JPEG for n in range(12)} | {"images/pug_1.mat": b"MATLAB"}
    files |= {f"annotations/trimaps/pug_{n}.png": MASK for n in range(12)}
    rows = "#Image CLASS-ID SPECIES\n#ID: 1:37\n" + "".join(f"pug_{n} {n}\n" for n in range(12))
    out = built(capsys, write(files | {"annotations/list.txt": rows.encode()}), "a.dls")[1]
    found = [(r["column1"].mode, r["column2"]) for r in pasted(capsys, out, "list.txt")]
    assert found == [("RGB", n) for n in range(12)]


def test_a_list_with_a_count_and_aligned_columns_gets_a_command_that_works(capsys):
    rows = b"3\nBald Male \n0.jpg -1  1\n1.jpg  1  1\n2.jpg -1 -1\n"
    out = built(capsys, write({"img/{}.jpg": JPEG, "list_attr.txt": rows}), "a.dls")[1]
    found = [(r["column2"], r["column3"]) for r in pasted(capsys, out)]
    assert found == [(-1, 1), (1, 1), (-1, -1)]


def test_images_in_numbered_folders_are_all_found(capsys):
    files = {f"images_00{n // 20}/images/a{n}.jpg": JPEG for n in range(23)}
    rows = "Image Index,y\n" + "".join(f"a{n}.jpg,{n}\n" for n in range(23))
    out = built(capsys, write(files | {"Data_Entry.csv": rows.encode()}), "a.dls")[1]
    assert [r["y"] for r in pasted(capsys, out)] == list(range(23))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("train/0TP_{}.png", "train_labels/0TP_{}_L.png"),
        ("room/rgb_0{}.jpg", "room/sync_depth_0{}.png"),
    ],
)
def test_the_command_for_masks_with_other_affixes_pairs_them(image, mask, capsys):
    out = built(capsys, write({image: JPEG, mask: MASK}), "a.dls")[1]
    assert [(i.mode, m.mode) for i, m in pasted(capsys, out, "--pair")] == [("RGB", "L")] * 3


def test_quiet_hides_the_summary_but_no_doubt(capsys):
    root = write({"images/{}.jpg": JPEG, "labels.csv": b"f,y\n0.jpg,4\n1.jpg,5\n2.jpg,6"})
    _, out, err = run(capsys, "build", root, "a.dls", "--quiet")
    assert not out and [r["y"] for r in pasted(capsys, err)] == [4, 5, 6]
    assert run(capsys, "build", root, "b.dls", "--quiet", "--format", "imagefolder") == (0, "", "")
    texts = write({"pos/{}.txt": b"good", "neg/{}.txt": b"bad"}, "texts")
    assert run(capsys, "build", texts, "c.dls", "--quiet") == (0, "", "")
    deep = write({"a/{}.png": encoded(picture(mode="I;16"), "PNG")}, "deep")
    assert "more than 8 bits" in run(capsys, "build", deep, "d.dls", "--quiet").err
