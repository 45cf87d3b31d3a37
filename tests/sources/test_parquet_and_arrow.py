import datetime as dt
import json
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dlstore
from dlstore import SourceError
from tests.sources.reading import png, read, save

LABEL = {"_type": "ClassLabel", "names": ["cat", "dog"]}
IMAGE = {"_type": "Image"}


def write(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=3000)
    else:
        new = pa.ipc.new_file if path.suffix == ".feather" else pa.ipc.new_stream
        with new(path, table.schema) as writer:
            writer.write_table(table)
    return path


def described(columns, **features):
    """A table as the `datasets` library writes it."""
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


@pytest.fixture(params=["parquet", "arrow", "feather"])
def path(request, tmp_path):
    return tmp_path / f"t.{request.param}"


def test_rows_across_batches_and_groups(path):
    rows = [
        {"n": n, "s": None if n % 7 else str(n), "p": {"w": [str(n)] * (n % 3)}}
        for n in range(7000)
    ]
    result = read(write(path, pa.Table.from_pylist(rows)))
    assert result.records == rows
    assert result.good[-1].place.endswith("row 6999") and not result.notes


NOON = dt.datetime(2024, 1, 31, 12, tzinfo=dt.UTC)
PAIRS = pa.map_(pa.string(), pa.int64())
GRID = np.arange(6, dtype=np.uint8).reshape(2, 3)


@pytest.mark.parametrize(
    ("array", "value", "said"),
    [
        (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1, "same values"),
        (pa.array(np.float16([0.5])), 0.5, "same values"),
        (pa.array([b"\xff"]), b"\xff", ""),
        (pa.array(["a"]).dictionary_encode(), "a", ""),
        (pa.array([NOON.date()]), "2024-01-31", "ISO 8601"),
        (pa.array([NOON]), "2024-01-31T12:00:00.000000Z", "ISO 8601"),
        (pa.array([1], pa.timestamp("ns")), "1970-01-01T00:00:00.000000001", "ISO 8601"),
        (pa.array([1500], pa.duration("ms")), 1500, "numbers of ms"),
        (pa.array([Decimal("0.10000000000000000001")]), "0.10000000000000000001", "every digit"),
        (pa.array([[("k", 1)]], PAIRS), [("k", 1)], "Maps"),
        (pa.array([[1, 2]], pa.list_(pa.int32())), np.int32([1, 2]), "arrays"),
        (pa.array([[0.5]], pa.list_(pa.float32(), 1)), np.float32([0.5]), "arrays"),
        (pa.array([[1, None]]), [1, None], "nulls"),
        (pa.array([{"at": [NOON.date()]}]), {"at": ["2024-01-31"]}, "'x.at'"),
        (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1)), "UUIDs"),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(np.stack([GRID])), GRID, "arrays"),
    ],
    ids=lambda value: str(value.type)[:20] if isinstance(value, pa.Array) else "",
)
def test_each_type_keeps_its_value_and_its_nulls(tmp_path, array, value, said):
    column = pa.concat_arrays([pa.nulls(1, array.type), array])
    path = write(tmp_path / "t.arrow", pa.table({"x": column}))
    ds = dlstore.build(path, tmp_path / "a.dls")
    assert repr(list(ds)) == repr([{"x": None}, {"x": value}])
    notes = read(path).notes
    assert said in notes if said else not notes


def test_hugging_face_images_and_class_names(path, tmp_path):
    save(tmp_path / "2.png", png(2))
    images = [{"bytes": png(1), "path": "1.png"}, {"bytes": None, "path": "2.png"}, None]
    columns = {"image": images, "label": [1, 0, -1], "more": [[images[0]], [], []]}
    table = described(columns, image=IMAGE, label=LABEL, more={"_type": "List", "feature": IMAGE})
    ds = dlstore.build(write(path, table), tmp_path / "a.dls")
    assert [r["image"] and r["image"].getpixel((0, 0)) for r in ds] == [1, 2, None]
    assert ds[0]["more"][0].size == (4, 3)
    assert (list(ds.classes), [r["label"] for r in ds]) == (["cat", "dog"], [1, 0, -1])
    assert [entry.name for entry in read(path).good[:2]] == ["1.png", "2.png"]


def test_a_missing_image_costs_only_its_row(path):
    images = [{"bytes": png(1), "path": None}, {"bytes": None, "path": "gone.png"}] * 2
    result = read(write(path, described({"image": images}, image=IMAGE)))
    assert [entry.place[-5:] for entry in result.good] == ["row 0", "row 2"]
    assert "gone.png" in result.bad[0].cause


def test_audio_nested_labels_and_grids(path):
    sound = {"bytes": b"RIFF", "path": "a.wav"}
    table = described(
        {"audio": [sound], "objects": [{"kind": [1]}], "grid": [[[1, 2], [3, 4]]]},
        audio={"_type": "Audio"},
        objects={"_type": "Sequence", "feature": {"kind": LABEL}},
        grid={"_type": "Array2D", "shape": [2, 2], "dtype": "int64"},
    )
    result = read(write(path, table))
    [record] = result.records
    assert record["audio"] == sound and record["grid"].tolist() == [[1, 2], [3, 4]]
    assert result.source.metadata["class_names"] == {"objects.kind": ["cat", "dog"]}
    assert result.source.classes is None


def test_a_hub_folder(tmp_path):
    save(tmp_path / "README.md", "")
    for n, name in enumerate(
        ["train-00000-of-00002", "train-00001-of-00002", "extra-00000-of-00001"]
    ):
        write(tmp_path / f"en/{name}.parquet", pa.table({"n": [n]}))
    with pytest.raises(SourceError, match=r"--split \(extra, train\)"):
        read(tmp_path)
    assert read(tmp_path, split="train").records == [{"n": 0}, {"n": 1}]
    write(tmp_path / "fr/train-00000-of-00001.parquet", pa.table({"n": [9]}))
    with pytest.raises(SourceError, match=r"subsets \('en', 'fr'\)"):
        read(tmp_path, split="train")


def test_a_save_to_disk_folder(tmp_path):
    save(tmp_path / "dataset_dict.json", '{"splits": ["train", "test"]}')
    save(tmp_path / "test/state.json", '{"_data_files": [{"filename": "data-0.arrow"}]}')
    write(tmp_path / "test/data-0.arrow", pa.table({"n": [1]}))
    write(tmp_path / "test/cache-0123456789abcdef.arrow", pa.table({"n": [2]}))
    with pytest.raises(SourceError, match="--split"):
        read(tmp_path)
    assert read(tmp_path, split="test").records == read(tmp_path / "test").records == [{"n": 1}]


def test_partition_folders_give_their_columns_back(tmp_path):
    rows = [{"x": 1.5, "y": 2, "split": "test"}, {"x": 2.5, "y": 10, "split": "a b"}]
    pq.write_to_dataset(pa.Table.from_pylist(rows), tmp_path, partition_cols=["y", "split"])
    assert read(tmp_path).records == rows


def test_files_must_agree(tmp_path):
    first = write(tmp_path / "1.parquet", described({"y": [0]}, y=LABEL))
    wider = write(tmp_path / "2.parquet", described({"y": [1], "z": [0]}, y=LABEL))
    other = write(tmp_path / "3.parquet", described({"y": [0]}, y={**LABEL, "names": ["dog"]}))
    with pytest.raises(SourceError, match=r"'z'.*--columns"):
        read(first, wider)
    assert read(first, wider, columns=["y"]).records == [{"y": 0}, {"y": 1}]
    with pytest.raises(SourceError, match="classes differently"):
        read(first, other)


def test_damaged_files_are_named(path):
    data = write(path, pa.table({"n": range(1000)})).read_bytes()
    with pytest.raises(SourceError, match=f"{path.name}: not .* or damaged"):
        read(save(path, data[: len(data) // 2]))
    with pytest.raises(SourceError, match="git lfs pull"):
        read(save(path, "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"))


def test_a_stream_cut_between_batches_is_doubted(tmp_path):
    path = write(tmp_path / "t.arrow", pa.table({"n": [1]}))
    assert "cut short" in read(save(path, path.read_bytes()[:-8])).notes


def test_a_damaged_parquet_file_never_loses_rows_silently(tmp_path):
    path = write(tmp_path / "t.parquet", pa.table({"n": range(20)}))
    sound, messages = path.read_bytes(), []
    for at in range(len(sound)):
        path.write_bytes(sound[:at] + bytes([sound[at] ^ 2]) + sound[at + 1 :])
        try:
            reading = read(path, format="parquet")
        except SourceError as error:
            messages.append(str(error))
        else:
            assert len(reading.good) + len(reading.bad) == 20
    assert all("t.parquet" in message for message in messages)
    assert any("rows were read" in message for message in messages)
