import os

import numpy as np
import pytest

from dlstore import ArenaDataset, SourceError
from dlstore.dataset import reader_of
from tests.building.helpers import (
    build,
    encoded,
    image_folder,
    names,
    picture,
    read_files,
    run,
    write_files,
)

JPEG = encoded(picture())


def test_classes_labels_and_order_are_those_of_torchvision(tmp_path):
    # ImageFolder sorts folders by their whole path, so "x-y" comes between "x" and "x/z".
    order = ["B/1.png", "a/10.jpg", "a/9.JPG", "a/z.jpg", "a/x/1.jpg", "a/x-y/1.jpg", "a/x/z/1.jpg"]
    files = {name: encoded(picture(i)) for i, name in enumerate(order)}
    build(write_files(tmp_path / "in", files), tmp_path / "a.dls")
    ds = ArenaDataset(tmp_path / "a.dls", decode=False)
    assert ds.classes == ["B", "a"]
    assert names(ds) == order
    assert list(ds) == [(files[name], ds.class_to_idx[name[0]]) for name in order]


def test_every_image_is_read_as_rgb(tmp_path):
    files = {f"a/{mode}.tiff": encoded(picture(mode=mode), "TIFF") for mode in ("L", "P", "CMYK")}
    ds = build(write_files(tmp_path / "in", files), tmp_path / "a.dls")
    assert [image.mode for image, _ in ds] == ["RGB"] * 3


def test_a_messy_folder_gives_the_clean_one_s_store(tmp_path, capsys):
    clean, messy = image_folder(tmp_path / "clean"), image_folder(tmp_path / "messy")
    litter = [".ipynb_checkpoints/0.jpg", "__MACOSX/cat/._0.jpg", "cat/._0.jpg", "dog/Thumbs.db"]
    write_files(messy, dict.fromkeys([*litter, "README.md", "cat/notes.txt"], b"litter"))
    (messy / "cat" / "up").symlink_to("..")
    (messy / "here").symlink_to(".")
    (messy / "dog" / "0.jpg").unlink()
    (messy / "dog" / "0.jpg").symlink_to(clean / "dog" / "0.jpg")
    os.mkfifo(messy / "dog" / "pipe.jpg")

    build(clean, tmp_path / "clean.dls")
    status, out, _ = run(capsys, "build", messy, tmp_path / "messy.dls")
    assert status == 0
    assert (tmp_path / "clean.dls").read_bytes() == (tmp_path / "messy.dls").read_bytes()
    for line in ("folders: 4", "loops: 2", ".txt files: 1", "class folders: 1", "devices: 1"):
        assert line in out


def test_links_between_folders_are_followed_until_they_loop(tmp_path):
    root = write_files(tmp_path / "in", {"a/1.jpg": JPEG, "b/2.jpg": JPEG})
    (root / "a" / "b").symlink_to("../b")
    (root / "b" / "a").symlink_to("../a")
    assert names(build(root, tmp_path / "a.dls")) == [
        "a/1.jpg",
        "a/b/2.jpg",
        "b/2.jpg",
        "b/a/1.jpg",
    ]


def test_an_empty_class_keeps_its_label(tmp_path, capsys):
    root = image_folder(tmp_path / "in", each=1)
    (root / "cow").mkdir()
    assert "'cow'" in run(capsys, "build", root, tmp_path / "a.dls").out
    ds = ArenaDataset(tmp_path / "a.dls")
    assert (ds.classes, list(ds.targets)) == (["cat", "cow", "dog"], [0, 2])


def test_names_that_are_not_utf8_survive(tmp_path, capsys):
    name = os.fsdecode(b"caf\xe9/\xff.jpg")
    root = write_files(tmp_path / "in", {name: JPEG})
    ds = build(root, tmp_path / "a.dls", shuffle=True)
    assert (ds.classes, names(ds)) == ([os.fsdecode(b"caf\xe9")], [name])
    assert r"caf\xe9" in run(capsys, "info", tmp_path / "a.dls").out
    run(capsys, "export", tmp_path / "a.dls", tmp_path / "back")
    assert read_files(tmp_path / "back") == {name: JPEG}


def test_a_broken_link_is_a_bad_entry(tmp_path):
    root = image_folder(tmp_path / "in")
    (root / "cat" / "gone.jpg").symlink_to("nowhere")
    with pytest.raises(SourceError, match=r"gone\.jpg: No such file"):
        build(root, tmp_path / "a.dls")


def test_several_folders_share_their_classes(tmp_path):
    write_files(tmp_path, {"one/b/1.jpg": JPEG, "two/a/1.jpg": JPEG, "two/b/1.jpg": JPEG})
    ds = build([tmp_path / "one", tmp_path / "two"], tmp_path / "a.dls")
    assert (ds.classes, list(ds.targets)) == (["a", "b"], [1, 0, 1])
    assert names(ds) == ["one/b/1.jpg", "two/a/1.jpg", "two/b/1.jpg"]


def test_a_folder_of_any_files(tmp_path):
    root = write_files(
        tmp_path / "in", {"a.wav": b"RIFF", "b.png": encoded(picture(mode="P"), "PNG")}
    )
    np.save(root / "c.npy", np.arange(3))
    sound, image, array = build(root, tmp_path / "a.dls")
    assert sound == {"name": "a.wav", "data": b"RIFF"}
    assert image["data"].mode == "P"
    assert array["data"].tolist() == [0, 1, 2]


def test_albums_with_covers_are_files_in_classes(tmp_path):
    files = {f"{album}/{n}.mp3": b"x" for album in "ab" for n in range(5)} | {"a/cover.jpg": JPEG}
    ds = build(write_files(tmp_path / "in", files), tmp_path / "a.dls")
    assert ds.classes == ["a", "b"]
    assert ds.column("label").tolist() == [0] * 6 + [1] * 5


def test_a_store_in_its_own_source_is_not_packed(tmp_path):
    root = write_files(tmp_path, {"a.wav": b"a"})
    build(root, root / "a.dls")
    assert len(build(root, root / "a.dls", overwrite=True)) == 1


def test_a_pickle_among_files_is_not_loaded(tmp_path):
    (tmp_path / "in").mkdir()
    np.save(tmp_path / "in" / "a.npy", np.array([{}]))
    with pytest.raises(SourceError, match=r"a\.npy.*pickle"):
        build(tmp_path / "in", tmp_path / "a.dls")


def test_an_empty_folder_is_an_error(tmp_path):
    with pytest.raises(SourceError, match="no records; passed over 1 hidden"):
        build(write_files(tmp_path / "in", {".DS_Store": b""}), tmp_path / "a.dls")


@pytest.mark.parametrize("options", [{}, {"shuffle": True}, {"shard_size": 1}])
def test_a_linked_store_reads_the_original_files(tmp_path, monkeypatch, options):
    root = image_folder(tmp_path / "in", size=(400, 300))
    monkeypatch.chdir(tmp_path)
    build("in", "a.dls", link=True, **options)
    monkeypatch.chdir("/")
    ds = ArenaDataset(tmp_path / "a.dls", decode=False)
    assert {reader_of(ds).view.core.name(i): ds[i][0] for i in range(len(ds))} == read_files(root)
    assert sum(shard.stored_size for shard in reader_of(ds).view.shards) < 1000


def test_a_linked_store_can_be_made_whole(tmp_path):
    root = image_folder(tmp_path / "in")
    files = read_files(root)
    build(root, tmp_path / "linked.dls", link=True)
    build(tmp_path / "linked.dls", tmp_path / "whole.dls")
    root.rename(tmp_path / "moved")
    assert [data for data, _ in ArenaDataset(tmp_path / "whole.dls", decode=False)] == list(
        files.values()
    )


def test_only_images_can_be_linked(tmp_path):
    with pytest.raises(ValueError, match="--link needs a folder of images"):
        build(write_files(tmp_path / "in", {"a.wav": b"a"}), tmp_path / "a.dls", link=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"(3,), }", b"(3,,  (", "header"),
        (b"(3,), }" + b" " * 14, b"(300000000000000,), }", "header is damaged"),
        (b"\1\1\1", b"\1\1\1more", "4 bytes after its array"),
    ],
)
def test_a_damaged_npy_file_is_a_bad_entry(tmp_path, old, new, message):
    np.save(tmp_path / "a.npy", np.ones(3, np.uint8))
    root = write_files(
        tmp_path / "in", {"a.npy": (tmp_path / "a.npy").read_bytes().replace(old, new)}
    )
    with pytest.raises(SourceError, match=f"(?s)a.npy: .*{message}.*--on-error skip"):
        build(root, tmp_path / "a.dls")
