import json
import os
import warnings

import numpy as np
import pytest

from dlstore import ArenaDataset, FormatError, SourceError, Writer
from dlstore.store import storage
from tests.building.helpers import build, image_folder, read_files, run

OLD, NEW = list(range(10)), list(range(10, 20))
SMALL = {"shard_size": 24}


@pytest.fixture
def out(tmp_path):
    build(OLD, tmp_path / "out", **SMALL)
    return tmp_path / "out"


@pytest.mark.parametrize("first", [{"append": True}, {"set_name": "zz", **SMALL}, "z-00001.dls"])
def test_old_records_keep_their_numbers(tmp_path, first):
    build(OLD, tmp_path / first) if isinstance(first, str) else build(OLD, tmp_path, **first)
    before = read_files(tmp_path)
    for end in range(12, 36, 2):
        ds = build([end - 2, end - 1], tmp_path, append=True)
        assert list(ds) == list(range(end))
    assert before.items() <= read_files(tmp_path).items()
    # Earlier releases know nothing of appending, and take sets in the order of their names.
    paths = sorted(tmp_path.glob("*.dls"), key=lambda path: path.stem.removesuffix("-00000"))
    assert list(ArenaDataset(paths)) == list(ds)


def test_the_folder_opens_at_every_step_and_a_cut_off_append_goes_on(out, tmp_path, monkeypatch):
    np.save(source := tmp_path / "new.npy", NEW)
    replace, seen = os.replace, []

    def watched(old, new):
        replace(old, new)
        seen.append(list(ArenaDataset(out)))
        if len(seen) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "replace", watched)
    with pytest.raises(KeyboardInterrupt):
        build(source, out, append=True, **SMALL)
    with pytest.raises(FileExistsError, match="another append"):
        build([-1], out, append=True)
    build(source, out, append=True, **SMALL)
    assert len(seen) > 2 and seen == [OLD] * (len(seen) - 1) + [OLD + NEW]
    (out / "shard_add00001-00001.dls").unlink()
    with pytest.raises(FormatError, match="missing"):
        ArenaDataset(out)


@pytest.mark.parametrize("old", [OLD, []])
def test_ranks_agree_on_the_set(tmp_path, old):
    if old:
        build(old, tmp_path, append=True)
    for rank in (2, 0, 1):
        assert not old or list(ArenaDataset(tmp_path)) == old
        build(NEW, tmp_path, append=True, shard=(rank, 3))
    assert not list(tmp_path.glob(".*.appending"))
    build(NEW, tmp_path, append=True, shard=(1, 3))
    assert list(ArenaDataset(tmp_path)) == old + NEW
    with pytest.raises(FileExistsError, match="already"):
        build([*NEW[:-1], -1], tmp_path, append=True, shard=(2, 3), overwrite=True)


def test_an_append_that_ends_while_the_folder_is_being_opened(out, monkeypatch):
    build(NEW, out, append=True, shard="0/2")
    find = storage.find_files

    def find_then_finish(path):
        found = find(path)
        monkeypatch.undo()
        build(NEW, out, append=True, shard="1/2")
        return found

    monkeypatch.setattr(storage, "find_files", find_then_finish)
    assert list(ArenaDataset(out)) == OLD + NEW


def test_overwrite_replaces_only_an_unfinished_append(out):
    build([-1, -2], out, append=True, shard="1/2")
    assert list(build(NEW, out, append=True, overwrite=True)) == OLD + NEW


def test_the_same_source_is_not_added_twice(out):
    build(NEW, out, append=True)
    for source, options in [(NEW, {}), (NEW, {"shard": "0/2"}), (NEW, SMALL), (OLD, SMALL)]:
        with pytest.raises(FileExistsError, match="already"):
            build(source, out, append=True, **options)
    with pytest.raises(ValueError, match="order of their names"):
        build(NEW, out, append=True, set_name="again")
    assert list(build(NEW, out, append=True, set_name="twice")) == OLD + NEW + NEW
    with pytest.raises(FileExistsError, match="already"):
        build(NEW, out, append=True, set_name="twice")


def test_a_refused_append_leaves_the_folder_as_it_was(out, tmp_path):
    before = read_files(out)
    with pytest.raises(FormatError, match="class lists and field names"):
        build(image_folder(tmp_path / "in"), out, append=True)
    with pytest.raises(SourceError):
        build([1, 2, 3, 4, 5, {6}], out, append=True, **SMALL)
    with pytest.raises(ValueError, match="to a folder"):
        build(NEW, out / "shard-00000.dls", append=True)
    assert read_files(out) == before
    (out / "shard-00001.dls").unlink()
    with pytest.raises(FormatError, match="missing"):
        build(NEW, out, append=True)


def test_the_command(out, tmp_path, capsys):
    np.save(tmp_path / "new.npy", NEW)
    done = run(capsys, "build", tmp_path / "new.npy", out, "--append")
    assert "Appended 10 records" in done.out and "has 20 records" in done.out
    assert run(capsys, "build", tmp_path / "new.npy", out, "--append").status == 1


def warned(action):
    with warnings.catch_warnings(record=True, action="always") as found:
        action()
    return [str(each.message) for each in found]


def test_metadata_that_disagree_get_one_warning(tmp_path):
    same = {"table": np.array([1, np.nan]), "by": {"a": 1}}
    parts = [build(OLD, tmp_path, append=True, metadata={"vocabulary": "gpt2", **same})]
    build([10], tmp_path, append=True, metadata={"more": 1, **same})
    other = {"metadata": {"vocabulary": "llama", **same}, "append": True}
    with Writer(tmp_path / ".other", metadata={"vocabulary": "llama"}) as writer:
        writer.add(1)
    for action in (
        lambda: build([11], tmp_path, **other),
        lambda: ArenaDataset(tmp_path),
        lambda: ArenaDataset([parts[0][:2], tmp_path / ".other"]),
    ):
        (message,) = warned(action)
        assert "'vocabulary' is 'gpt2' in" in message and "'llama'" in message
        assert "'table'" not in message


def test_what_sources_say_of_themselves_is_no_disagreement(tmp_path):
    def append_all():
        for day in (1, 2):
            source = tmp_path / f"{day}.json"
            source.write_text(json.dumps({"day": day, "data": [day]}))
            ds = build(source, tmp_path / f"{day}.dls")
            build(ds, tmp_path / "copies", append=True)
            build(source, tmp_path / "out", append=True, metadata={"v": 1})
        assert ArenaDataset(tmp_path / "copies").metadata == {"day": 2}
        assert ArenaDataset(tmp_path / "out").metadata == {"day": 2, "v": 1}

    assert not warned(append_all)


def test_a_set_that_renumbers_the_old_records_warns(out):
    with pytest.warns(UserWarning, match="'2026' sorts before 'shard'.*--append"):
        build(NEW, out, set_name="2026", **SMALL)
    assert list(ArenaDataset(out)) == NEW + OLD
    with warnings.catch_warnings(action="error"):
        build(NEW, out, set_name="2026", overwrite=True, **SMALL)
        build(NEW, out, set_name="z", **SMALL)
