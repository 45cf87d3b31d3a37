import os
import random

import numpy as np
import pytest
import torch

from dlstore import ArenaDataset, SourceError
from tests.building.helpers import build, picture, run, write_files


class Augmented(torch.utils.data.Dataset):
    classes = ("even", "odd")

    def __init__(self, bad=None):
        self.buffer = np.zeros(4)
        self.bad = bad or {}

    def __len__(self):
        return 100

    def __getitem__(self, index):
        if index in self.bad:
            return self.bad[index]()
        self.buffer[:] = index
        draws = [random.random(), np.random.rand(), torch.rand(2)]
        return {"buffer": self.buffer, "draws": draws, "image": picture(index, (8, 8))}


class Stream(torch.utils.data.IterableDataset):
    def __len__(self):
        return 3

    def __iter__(self):
        yield from range(3)


@pytest.mark.parametrize("options", [{}, {"shuffle": True, "compress": "lz4"}, {"quality": 80}])
def test_the_output_is_the_same_for_any_worker_count(tmp_path, options):
    for workers in (None, 1, 3):
        ds = build(Augmented(), tmp_path / f"{workers}.dls", workers=workers, **options)
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
    assert [record["buffer"][0] for record in ds] == list(ds.source_index)
    assert len({record["draws"][0] for record in ds}) == 100
    assert ds.classes == ["even", "odd"]


def test_the_caller_s_generators_are_left_as_they_were(tmp_path):
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(1).item()

    assert draws(lambda: build(Augmented(), tmp_path / "a.dls")) == draws(lambda: None)


@pytest.mark.parametrize("workers", [0, 2])
def test_bad_items_are_named_or_skipped(tmp_path, capsys, workers):
    bad = {7: lambda: 1 / 0, 8: lambda: {"f": lambda: 0}, 9: lambda: {"s": {1}}}
    with pytest.raises(SourceError, match=r"Augmented\[7\]: ZeroDivisionError.*test_objects.py"):
        build(Augmented(bad), tmp_path / "a.dls", workers=workers)
    assert len(build(Augmented(bad), tmp_path / "a.dls", workers=workers, on_error="skip")) == 97
    assert capsys.readouterr().err.count("Skipped Augmented[") == 3


def test_a_dead_worker_is_an_error(tmp_path):
    with pytest.raises(SourceError, match="worker process died"):
        build(Augmented({50: lambda: os._exit(1)}), tmp_path / "a.dls", workers=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("make", [Stream, lambda: (n for n in range(3)), lambda: np.arange(3)])
def test_iterables(tmp_path, make):
    assert list(build(make(), tmp_path / "a.dls", workers=2)) == [0, 1, 2]


def test_an_unsupported_value_is_a_type_error(tmp_path):
    with pytest.raises(TypeError, match=r"list\[1\].*set"):
        build([1, {2}], tmp_path / "a.dls")


def test_a_record_that_contains_itself_is_an_error(tmp_path):
    record = []
    record += [record, record]
    with pytest.raises(SourceError, match="nested"):
        build([record], tmp_path / "a.dls")


def test_names_and_metadata(tmp_path):
    ds = build([(1, 2)], tmp_path / "a.dls", names=("x", "y"), metadata={"by": "test"})
    assert (list(ds.fields), ds.metadata) == (["x", "y"], {"by": "test"})


def test_a_failed_build_leaves_the_old_store(tmp_path):
    def records():
        yield 2
        raise RuntimeError("no more")

    build([1], tmp_path / "a.dls")
    with pytest.raises(SourceError, match="item 1: RuntimeError: no more"):
        build(records(), tmp_path / "a.dls", overwrite=True)
    assert os.listdir(tmp_path) == ["a.dls"]
    assert list(ArenaDataset(tmp_path / "a.dls")) == [1]


@pytest.mark.parametrize(
    "reference", ["my_data:LIST", "my_data:make", "my_data:Squares", "./my_data.py:Squares"]
)
def test_module_and_name(tmp_path, monkeypatch, capsys, reference):
    (tmp_path / "my_data.py").write_text(
        "LIST = [0, 1, 4]\n"
        "def make(): yield from LIST\n"
        "class Squares:\n"
        "    def __len__(self): return 3\n"
        "    def __getitem__(self, i): return i * i\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend("elsewhere")  # So that sys.path is put back.
    assert run(capsys, "build", reference, "a.dls").status == 0
    assert list(ArenaDataset("a.dls")) == [0, 1, 4]


def test_files_of_one_name_are_not_confused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend("elsewhere")  # So that sys.path is put back.
    for number, name in enumerate(["a/data.py", "b/data.py", "c/json.py", "d/data.v2.py"]):
        write_files(tmp_path, {name: f"ROWS = [{number}, __file__]".encode()})
        ds = build(f"{tmp_path / name}:ROWS", tmp_path / f"{number}.dls")
        assert list(ds) == [number, str(tmp_path / name)]


def test_a_data_frame_is_not_taken_for_a_dataset_of_its_columns(tmp_path):
    class DataFrame(list):
        iterrows = None

    with pytest.raises(SourceError, match=r"to_dict\('records'\)"):
        build(DataFrame([[1, 2], [3, 4]]), tmp_path / "a.dls")


def test_a_tilde_in_a_file_or_a_root_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend("elsewhere")  # So that sys.path is put back.
    monkeypatch.setenv("HOME", str(tmp_path))
    write_files(tmp_path, {"rows.py": b"ROWS = [1]", "a.csv": b"file\nb.bin\n", "in/b.bin": b"b"})
    assert list(build("~/rows.py:ROWS", "~/a.dls")) == [1]
    assert list(build("~/a.csv", "~/b.dls", files="file", root="~/in")) == [{"file": b"b"}]
