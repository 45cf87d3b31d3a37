import numpy as np
import pytest

from dlstore import SourceError
from dlstore.sources.arrays import stored_arrays
from tests.building.helpers import build, write_idx

IMAGES = np.random.default_rng(0).integers(0, 256, (50, 7, 5), np.uint8)
LABELS = np.arange(50, dtype=np.uint8) % 10


@pytest.fixture(autouse=True, params=[100, 700])
def small_blocks(request, monkeypatch):
    monkeypatch.setattr(stored_arrays, "_BLOCK_SIZE", request.param)
    monkeypatch.setattr(stored_arrays, "_TILE_ROWS", 7)


@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("step", [1, -1])
def test_idx_images_and_labels(tmp_path, suffix, step):
    files = write_idx(tmp_path / f"x{suffix}", IMAGES), write_idx(tmp_path / f"y{suffix}", LABELS)
    ds = build(files[::step], tmp_path / "a.dls")
    assert list(ds.fields) == ["image", "label"]
    assert type(ds[3][1]) is int
    images, labels = ds.batch(range(50))
    assert np.array_equal(images, IMAGES)
    assert np.array_equal(labels, LABELS)


def test_idx_floats_are_big_endian(tmp_path):
    ds = build(write_idx(tmp_path / "x.idx", IMAGES.astype(">f4"), 0x0D), tmp_path / "a.dls")
    assert ds[9].dtype == np.float32
    assert np.array_equal(list(ds), IMAGES)


def test_idx_files_must_agree(tmp_path):
    files = write_idx(tmp_path / "x", IMAGES), write_idx(tmp_path / "y", LABELS[:49])
    with pytest.raises(SourceError, match=r"50 images but .* 49 labels"):
        build(files, tmp_path / "a.dls")


@pytest.mark.parametrize("name", ["x-ubyte", "x-ubyte.gz", "x.npy", "x.npz"])
@pytest.mark.parametrize("lost", [3, 500])
def test_a_truncated_file_is_an_error(tmp_path, name, lost):
    path = tmp_path / name
    {".npy": np.save, ".npz": np.savez}.get(path.suffix, write_idx)(path, IMAGES)
    path.write_bytes(path.read_bytes()[:-lost])
    with pytest.raises(SourceError, match=f"{name} is truncated"):
        build(path, tmp_path / "a.dls")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["u1", "<f8", ">i4"])
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays_in_any_order_and_byte_order(tmp_path, order, dtype, save):
    path = tmp_path / ("x.npy" if save is np.save else "x.npz")
    save(path, IMAGES.astype(dtype, order))
    rows = [row if save is np.save else row["arr_0"] for row in build(path, tmp_path / "a.dls")]
    assert rows[0].dtype == np.dtype(dtype).newbyteorder("=")
    assert np.array_equal(rows, IMAGES)


def test_structured_rows_are_dicts(tmp_path):
    table = np.array(
        [(1, "é", [1, 2]), (2, "b", [3, 4])], [("id", ">u2"), ("t", "U3"), ("v", "f4", 2)]
    )
    np.save(tmp_path / "x.npy", table)
    row = build(tmp_path / "x.npy", tmp_path / "a.dls")[0]
    assert (row["id"], row["t"], row["v"].tolist()) == (1, "é", [1, 2])


def test_several_npy_files_are_rows_or_fields(tmp_path):
    for name, array in {"p1": IMAGES, "p2": IMAGES, "x": IMAGES, "y": LABELS}.items():
        np.save(tmp_path / name, array)
    assert len(build(tmp_path / "p*.npy", tmp_path / "rows.dls")) == 100
    assert list(build(tmp_path / "p*.npy", tmp_path / "f.dls", combine="fields").fields) == [
        "p1",
        "p2",
    ]
    fields = build([tmp_path / "x.npy", tmp_path / "y.npy"], tmp_path / "fields.dls")
    assert np.array_equal(fields.column("y"), LABELS)


def test_pickled_objects_are_refused(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}]))
    with pytest.raises(SourceError, match="pickled"):
        build(tmp_path / "x.npy", tmp_path / "a.dls")


def test_npz_arrays_of_different_lengths_need_keys(tmp_path):
    np.savez(tmp_path / "x.npz", x=IMAGES, y=LABELS, test=IMAGES[:5], rate=0.5)
    with pytest.raises(SourceError, match="--keys"):
        build(tmp_path / "x.npz", tmp_path / "a.dls")
    with pytest.raises(SourceError, match="no array 'z'"):
        build(tmp_path / "x.npz", tmp_path / "a.dls", keys="z")
    ds = build(tmp_path / "x.npz", tmp_path / "a.dls", keys="y,x")
    assert (list(ds.fields), ds.metadata) == (["y", "x"], {"rate": 0.5})


@pytest.mark.parametrize("dtype", ["uint16", ">u2"])
def test_a_token_file_is_one_array(tmp_path, dtype):
    np.arange(1000).astype(dtype).tofile(tmp_path / "train.bin")
    ds = build(tmp_path / "train.bin", tmp_path / "a.dls", dtype=dtype)
    assert len(ds) == 1
    assert ds[0].dtype == np.uint16
    assert ds[0].tolist() == list(range(1000))


def test_a_token_file_needs_a_type_that_fits(tmp_path):
    (tmp_path / "train.bin").write_bytes(bytes(7))
    with pytest.raises(SourceError, match="--dtype uint16"):
        build(tmp_path / "train.bin", tmp_path / "a.dls")
    with pytest.raises(SourceError, match="7 bytes"):
        build(tmp_path / "train.bin", tmp_path / "a.dls", dtype=np.uint16)
    with pytest.raises(ValueError, match="--dtype cannot be 'word'"):
        build(tmp_path / "train.bin", tmp_path / "a.dls", dtype="word")


def test_tokens_in_an_npy_file_leave_out_its_header(tmp_path):
    np.save(tmp_path / "x.npy", LABELS)
    assert np.array_equal(build(tmp_path / "x.npy", tmp_path / "a.dls", format="raw")[0], LABELS)


def test_single_values_that_differ_between_npz_files_are_all_kept(tmp_path):
    for number in range(2):
        np.savez(tmp_path / f"{number}.npz", x=LABELS, rate=number, unit="m")
    ds = build(tmp_path / "*.npz", tmp_path / "a.dls")
    assert ds.metadata == {"rate": 0, "unit": "m", "other_files": {"1.npz": {"rate": 1}}}


@pytest.mark.parametrize(
    "value", [np.datetime64("2024-01-02"), np.timedelta64(5, "ns"), np.complex64(1j)], ids=repr
)
def test_a_single_date_or_complex_number_in_an_npz_file_is_kept_as_it_is(tmp_path, value):
    np.savez(tmp_path / "a.npz", x=LABELS, value=value)
    assert repr(build(tmp_path / "a.npz", tmp_path / "a.dls").metadata["value"]) == repr(value)
