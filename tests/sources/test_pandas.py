import h5py
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
from pyarrow import feather, parquet

import dlstore
from dlstore import SourceError
from tests.sources.reading import read, save

FRAME = pd.DataFrame({"y": [1, 0, 1, 0, 0, 1]}, pd.RangeIndex(100, 112, 2, name="id"))
PLAIN = FRAME.reset_index(drop=True)
UNNAMED = "__index_level_0__"


@pytest.fixture(params=["parquet", "feather"])
def written(request, tmp_path):
    """Writes a folder with a file for each frame, in groups of two rows."""

    def write(*frames):
        for number, frame in enumerate(frames):
            table, path = pa.Table.from_pandas(frame), tmp_path / f"t/{number}.{request.param}"
            path.parent.mkdir(exist_ok=True)
            if request.param == "parquet":
                parquet.write_table(table, path, row_group_size=2)
            else:
                feather.write_feather(table, path, chunksize=2)
        return tmp_path / "t"

    return write


def rows(*frames, names=None):
    return pd.concat(frames).reset_index(names=names).to_dict("records")


@pytest.mark.parametrize(
    "frames",
    [
        [FRAME],
        [FRAME[::-1]],
        [PLAIN.rename_axis("id")],
        [FRAME[:3], FRAME[:0], FRAME[3:]],
        [FRAME[:2], FRAME.iloc[[5, 2, 3]]],
        [FRAME.set_index(pd.Index(list("abcdef"), name="k"), append=True)],
    ],
)
def test_a_named_index_is_a_column(written, frames):
    assert read(written(*frames)).records == rows(*frames)


@pytest.mark.parametrize("frames", [[PLAIN[2:]], [PLAIN[::2]], [PLAIN[:2], PLAIN.iloc[[5, 2, 3]]]])
def test_an_unnamed_index_is_kept_if_it_does_more_than_count(written, frames):
    result = read(written(*frames))
    assert result.records == rows(*frames, names=UNNAMED) and UNNAMED in result.notes


@pytest.mark.parametrize("frames", [[PLAIN], [PLAIN, PLAIN], [PLAIN[:2], PLAIN[2:]]])
def test_an_index_that_only_counts_is_no_column(written, frames):
    result = read(written(*frames))
    assert result.records == pd.concat(frames).to_dict("records") and not result.notes


def test_the_index_in_shards_and_among_chosen_columns(written, tmp_path):
    folder = written(FRAME[:3], FRAME[3:])
    for rank in range(2):
        dlstore.build(folder, f"{tmp_path}/set/", shard=(rank, 2))
    assert sorted(dlstore.ArenaDataset(tmp_path / "set"), key=lambda r: r["id"]) == rows(FRAME)
    assert read(folder, columns=["id"]).records == [{"id": id} for id in FRAME.index]
    assert read(folder, columns=["y"]).records == PLAIN.to_dict("records")


@pytest.mark.parametrize(
    ("frames", "why"),
    [([PLAIN.rename_axis("y")], "a column has its name"), ([FRAME, PLAIN], "not all files")],
)
def test_an_index_that_cannot_be_a_column_is_noted(written, frames, why):
    result = read(written(*frames))
    assert result.records == pd.concat(frames).to_dict("records") and why in result.notes


def test_a_frame_that_its_writer_split(tmp_path):
    options = {"format": "parquet", "max_rows_per_file": 4, "max_rows_per_group": 4}
    pyarrow.dataset.write_dataset(pa.Table.from_pandas(FRAME), tmp_path / "rows", **options)
    assert read(tmp_path / "rows").records == rows(FRAME)
    assert "does not fit" in read(tmp_path / "rows/part-1.parquet").notes
    FRAME.assign(x=1).to_parquet(tmp_path / "values", partition_cols=["y"])
    result = read(tmp_path / "values")
    assert list(result.records[0]) == ["x", "y"] and "reset_index()" in result.notes


def test_a_type_of_pandas_that_is_not_imported_is_noted(tmp_path):
    field = pa.field("p", pa.int64(), metadata={"ARROW:extension:name": "unknown.period"})
    parquet.write_table(pa.table([[600]], pa.schema([field])), tmp_path / "a.parquet")
    assert "unknown.period are kept as stored: 'p'" in read(tmp_path / "a.parquet").notes


def test_unnamed_index_columns_in_csv(tmp_path):
    path = save(tmp_path / "a.csv", FRAME.rename_axis(None).to_csv())
    assert read(path).records == rows(FRAME, names="column1")
    words = pd.DataFrame({"s": ["x", "y"]}, [["a", "b"], ["p", "q"]])
    with pytest.raises(SourceError, match="--header 2 or --header 1"):
        read(save(path, words.to_csv()))
    assert read(path, header=1).records == rows(words, names=["column1", "column2"])
    assert "an index" in read(save(path, FRAME.to_csv(index_label=False))).bad[0].cause


def test_the_blocks_of_a_frame_in_hdf5_are_not_taken_for_rows(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_group("df").attrs["pandas_type"] = b"frame"
        file["df/axis0"] = file["df/block0_items"] = [b"y", b"z"]
        file["df/axis1"], file["df/block0_values"] = [7, 9], [[1, 2], [3, 4]]
        file.create_group("s").attrs["pandas_type"] = b"series"
        file["s/index"], file["s/values"] = [7, 9], [1, 3]
    with pytest.raises(SourceError, match=r"read_hdf\('.*a\.h5', '/df'\)\)\.to_parquet"):
        read(path)
    assert read(path, keys=["df/axis1"]).records == [{"df/axis1": 7}, {"df/axis1": 9}]
    series = read(path, keys=["s"])
    assert series.records[1] == {"s/index": 9, "s/values": 3} and "read_hdf" in series.notes
