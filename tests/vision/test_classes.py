"""Class folders get timm's labels on request, and ImageFolder's otherwise."""

import pytest
from PIL import Image
from timm.data import create_dataset
from torchvision.datasets import ImageFolder

from dlstore import build


@pytest.fixture
def photos(tmp_path):
    for width, name in enumerate(["cat", "class2", "class10", "Dog"], 1):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.new("RGB", (width, 4)).save(tmp_path / "photos" / name / "a.png")
    return str(tmp_path / "photos")


def labels_of(dataset):
    return {dataset[i][0].width: dataset[i][1] for i in range(len(dataset))}


def test_timms_own_order(photos, tmp_path, capsys):
    theirs = create_dataset("", photos)
    plain = labels_of(build(photos, tmp_path / "a.dls"))
    assert plain == labels_of(ImageFolder(photos)) != labels_of(theirs)
    assert "timm sorts" in capsys.readouterr().err
    for name, source in (("b.dls", photos), ("c.dls", ImageFolder(photos))):
        ours = build(source, tmp_path / name, classes=theirs.reader.class_to_idx)
        assert labels_of(ours) == labels_of(theirs)


def test_timms_class_map(photos, tmp_path):
    (file := tmp_path / "map.txt").write_text("class10\nbird\nDog \ncat\n")
    ours = build(photos, tmp_path / "a.dls", classes=file, on_error="skip")
    assert labels_of(ours) == labels_of(create_dataset("", photos, class_map=str(file)))
