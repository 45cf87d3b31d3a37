import json
import shlex

import numpy as np
import pytest
from PIL import Image

from dlstore import ArenaDataset, Writer
from tests.building.helpers import build, damage, image_folder, run


def test_info(tmp_path, capsys):
    records = [
        {"x": np.zeros((n + 1, 500), "f4"), "label": n % 2, **({"note": "hi"} if n else {})}
        for n in range(3)
    ]
    build(records, tmp_path / "a.dls", compress="lz4", metadata={"rate": 0.5})
    facts = json.loads(run(capsys, "info", tmp_path / "a.dls", "--json").out)
    assert facts["records"] == 3
    assert facts["file_bytes"] == (tmp_path / "a.dls").stat().st_size
    assert facts["compression_ratio"] > 5
    assert facts["fields"] == [
        {"name": "x", "type": "float32[*, 500]", "records": 3},
        {"name": "label", "type": "int", "records": 3},
        {"name": "note", "type": "str", "records": 2},
    ]
    assert [label["records"] for label in facts["label_counts"]] == [2, 1]
    assert facts["metadata"] == {"rate": 0.5}
    text = run(capsys, "info", tmp_path / "a.dls").out
    for part in ("lz4", "str, in 2 records", "2 classes of 1 to 2 records", "rate: 0.5"):
        assert part in text


def test_info_on_shards_names_classes(tmp_path, capsys):
    build(image_folder(tmp_path / "in"), tmp_path / "out", shard_size=1)
    text = run(capsys, "info", tmp_path / "out").out
    for part in ("in 6 shards", "image, read as RGB", "1 dog  3"):
        assert part in text


@pytest.mark.parametrize(
    "records", [[], [None], [(), {}], [{1: (2, b"x")}, "text"], [(1, 2), (3,)]]
)
def test_every_command_takes_any_store(tmp_path, capsys, records):
    with Writer(tmp_path / "a.dls") as writer:
        writer.extend(records)
    outputs = [["export", tmp_path / name] for name in ("out", "a.tar", "a.jsonl")]
    for command, *rest in (["info"], ["info", "--json"], ["verify"], ["show"], *outputs):
        assert run(capsys, command, tmp_path / "a.dls", *rest).status == 0


def test_verify_lists_damaged_records_and_the_remedy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    build([f"<{n}>".encode().center(9000) for n in range(10)], "my data.dls")
    assert "intact: 10 records" in run(capsys, "verify", "my data.dls").out
    damage(tmp_path / "my data.dls", b"<4>")
    status, out, err = run(capsys, "verify", "my data.dls")
    assert status == 1
    assert [line[:9] for line in out.splitlines() if line.startswith("Record")] == ["Record 4:"]
    assert run(capsys, *shlex.split(err.partition("with: dlstore")[2])).status == 0
    assert len(ArenaDataset("salvaged.dls")) == 9


def test_verify_notices_damage_anywhere(tmp_path, capsys):
    build(image_folder(tmp_path / "in"), tmp_path / "a.dls")
    data = (tmp_path / "a.dls").read_bytes()
    for offset in [*range(0, len(data), 211), len(data) - 1]:
        flipped = data[:offset] + bytes([data[offset] ^ 4]) + data[offset + 1 :]
        (tmp_path / f"{offset}.dls").write_bytes(flipped)
        assert run(capsys, "verify", tmp_path / f"{offset}.dls").status == 1, offset


def test_verify_names_a_linked_file_that_is_gone(tmp_path, capsys):
    build(image_folder(tmp_path / "in"), tmp_path / "a.dls", link=True)
    (tmp_path / "in" / "dog" / "1.jpg").unlink()
    status, out, _ = run(capsys, "verify", tmp_path / "a.dls")
    assert status == 1
    assert "dog/1.jpg" in out


def test_show(tmp_path, capsys):
    build(image_folder(tmp_path / "in"), tmp_path / "a.dls")
    out = run(capsys, "show", tmp_path / "a.dls", "-1", "0:2").out
    assert out.count("Record") == 3
    for part in ("Record 5, from dog/2.jpg", "JPEG image, 40x30 RGB", "label  1 (dog)"):
        assert part in out


def test_show_keeps_long_and_hostile_values_in_bounds(tmp_path, capsys):
    build([{"\x1b[2J": "\x1b[31m" * 9999, "list": [[0.5] * 99] * 99}], tmp_path / "a.dls")
    out = run(capsys, "show", tmp_path / "a.dls").out
    assert "\x1b" not in out
    assert len(out) < 1500


@pytest.mark.parametrize(
    "red",
    [
        Image.new("RGB", (300, 20), "red"),
        Image.new("RGB", (1, 1), "red").convert("P"),
        np.full((9, 9, 3), (255, 0, 0), np.uint8),
        np.full((9, 9, 3), (2.5, -1, -1)).transpose(2, 0, 1),
    ],
)
def test_the_sheet_holds_the_pictures_asked_for(tmp_path, capsys, red):
    build([(Image.new("RGB", (9, 9), "blue"), 0), (red, 1)], tmp_path / "a.dls")
    assert run(capsys, "show", tmp_path / "a.dls", "1", "--png", tmp_path / "a.png").status == 0
    with Image.open(tmp_path / "a.png") as sheet:
        colours = {colour for count, colour in sheet.getcolors(1 << 20) if count > 1000}
    assert (255, 0, 0) in colours
    assert (0, 0, 255) not in colours


@pytest.mark.parametrize("shuffle", [False, True])
def test_info_says_whether_the_records_were_shuffled(tmp_path, capsys, shuffle):
    for name in "ab":
        build(range(20), tmp_path / f"{name}.dls", shuffle=shuffle)
    assert json.loads(run(capsys, "info", tmp_path, "--json").out)["shuffled"] is shuffle
    assert ("Order        shuffled" in run(capsys, "info", tmp_path).out) is shuffle


def test_a_table_of_structures_is_not_drawn(tmp_path, capsys):
    build([np.zeros((8, 8), "i4,f4")], tmp_path / "a.dls")
    status, _, err = run(capsys, "show", tmp_path / "a.dls", "--png", tmp_path / "a.png")
    assert (status, "no image" in err) == (1, True)


HUGE = -(10**5000)


@pytest.mark.parametrize(
    ("value", "exported"),
    [
        (HUGE, hex(HUGE)),
        ([10**4300 - 1], [10**4300 - 1]),
        ({HUGE: 1, (HUGE, 2): 3}, {hex(HUGE): 1, f'["{hex(HUGE)}", 2]': 3}),
        (np.zeros(2, "M8"), [0, 0]),
        (np.array([1 << 30], "<u4").view("U1"), [{"base64": "AAAAQA=="}]),
        (np.zeros((1,) * 40, bool), np.zeros((1,) * 40, bool).tolist()),
    ],
    ids=["huge", "long", "huge keys", "no unit", "no character", "many axes"],
)
def test_values_that_python_or_numpy_will_not_print(tmp_path, capsys, value, exported):
    with Writer(path := tmp_path / "a.dls", metadata={"classes": [value], HUGE: 1}) as writer:
        writer.add({"value": value, "label": 0, HUGE: 1})
    for command, *rest in (["info"], ["info", "--json"], ["show"], ["export", tmp_path / "a.tar"]):
        assert run(capsys, command, path, *rest).status == 0
    assert json.loads(run(capsys, "export", path, "-").out)["value"] == exported


def test_an_empty_array_of_endless_lists_is_refused(tmp_path, capsys):
    build([{"a": np.zeros((10**13, 0))}], tmp_path / "a.dls")
    assert "too large to write as lists" in run(capsys, "export", tmp_path / "a.dls", "-").err
