import contextlib
import fcntl
import os
import subprocess
import sys

import numpy as np
import pytest

import dlstore
from dlstore import ArenaDataset, FormatError, SourceError
from tests.building.helpers import (
    build,
    encoded,
    image_folder,
    picture,
    read_files,
    run,
    write_files,
)

ROWS = np.arange(60)[:, None].repeat(128, 1)


@pytest.fixture
def rows(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    return tmp_path / "rows.npy"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def firsts(path):
    return [int(row[0]) for row in ArenaDataset(path)]


def inodes(folder):
    return {
        path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in folder.glob("*.dls")
    }


@pytest.mark.parametrize("shuffle", [False, True])
def test_shards_hold_the_records_of_one_store_in_its_order(tmp_path, rows, shuffle):
    build(rows, tmp_path / "one.dls", shuffle=shuffle)
    build(rows, tmp_path / "sized", shuffle=shuffle, shard_size="16KiB")
    for number in (2, 0, 1):
        build(rows, tmp_path / "ranks", shuffle=shuffle, shard=(number, 3))
    assert 3 < len(os.listdir(tmp_path / "sized")) < 8
    assert firsts(tmp_path / "one.dls") == firsts(tmp_path / "sized") == firsts(tmp_path / "ranks")


def test_a_source_of_unknown_length_is_split_in_order(tmp_path, out, capsys):
    (tmp_path / "a.jsonl").write_text("".join(f"[{n}]\n\n" for n in range(7)))
    whole = run(capsys, "build", tmp_path / "a.jsonl", tmp_path / "a.dls").out
    for number in range(3):
        part = run(capsys, "build", tmp_path / "a.jsonl", out, "--shard", f"{number}/3").out
    assert firsts(out) == list(range(7))
    assert whole.splitlines()[1] == part.splitlines()[1] == "Passed over blank lines: 7"


def test_a_generator_is_dealt_out(out):
    for number in range(2):
        build(([n] for n in range(5)), out, shard=(number, 2))
    assert firsts(out) == [0, 2, 4, 1, 3]


def test_more_shards_than_records(out):
    for number in range(4):
        build([[1], [2]], out, shard=(number, 4))
    assert firsts(out) == [1, 2]


def test_a_copy_of_the_source_gives_the_same_bytes(tmp_path):
    for name in "ab":
        build(image_folder(tmp_path / name), tmp_path / f"{name}-out", shard_size=2000)
    assert read_files(tmp_path / "a-out") == read_files(tmp_path / "b-out")


def test_a_rerun_does_only_the_missing_shards(rows, out, capsys):
    build(rows, out, shard="0/2")
    with pytest.raises(FormatError):
        ArenaDataset(out)
    before = inodes(out)
    assert "earlier run" in run(capsys, "build", rows, out, "--shard", "0/2").out
    build(rows, out, shard="1/2")
    assert before.items() < inodes(out).items()
    assert firsts(out) == list(range(60))


def test_a_shard_of_a_source_that_has_changed_is_not_kept(rows, out):
    build(rows, out, shard="0/2")
    os.utime(out / "shard-00000.dls", (0, 0))
    with pytest.raises(FileExistsError, match="--overwrite"):
        build(rows, out, shard="0/2")


@pytest.mark.parametrize("change", [{"shuffle": True}, {"source": [[9], [2]]}])
def test_shards_of_different_builds_do_not_mix(out, change):
    build([[1], [2]], out, shard="0/2")
    build(**{"source": [[1], [2]], **change}, out=out, shard="1/2")
    with pytest.raises(FormatError):
        ArenaDataset(out)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("lost", [[0], [1, 2], [1, 3], [-1]])
def test_lost_shards_are_rebuilt_exactly(rows, out, shuffle, lost):
    build(rows, out, shard_size="12KiB", shuffle=shuffle)
    whole = read_files(out)
    for number in lost:
        (out / [name for name in whole if name.endswith(".dls")][number]).unlink()
    before = inodes(out)
    build(rows, out, shard_size="12KiB", shuffle=shuffle)
    assert read_files(out) == whole
    assert before.items() < inodes(out).items()


def test_a_failed_build_spares_the_old_set_and_goes_on_later(tmp_path, rows, out, capsys):
    build(rows, out, shard_size="4KiB")
    root = image_folder(tmp_path / "in")
    (root / "dog" / "1.jpg").write_bytes(encoded(picture())[:-100])
    with pytest.raises(SourceError):
        build(root, out, shard_size=1, overwrite=True)
    assert firsts(out) == list(range(60))

    flags = ["--shard-size", "1", "--overwrite", "--on-error", "skip"]
    assert "Kept 3 shards" in run(capsys, "build", root, out, *flags).out
    assert list(ArenaDataset(out).source_index) == [0, 1, 2, 3, 5]
    assert len(os.listdir(out)) == 6  # with the index


def test_a_failed_python_source_leaves_nothing(out):
    with pytest.raises(TypeError):
        build([1, 2, 3, {4}], out, shard_size=1)
    assert not out.exists()


def test_a_last_record_that_is_refused_leaves_a_whole_set(out):
    build([1, 2, {3}], out, shard_size=1, on_error="skip")
    assert list(ArenaDataset(out)) == [1, 2]


def test_overwriting_leaves_no_stale_shards(rows, out):
    build(rows, out, shard_size="4KiB")
    for options in ({"shard_size": "4KiB"}, {"shard": "0/2"}):
        with pytest.raises(FileExistsError):
            build(rows, out, **options)
    for number in range(2):
        build(rows, out, shard=(number, 2), overwrite=True)
    assert sorted(os.listdir(out)) == [".shard.index", "shard-00000.dls", "shard-00001.dls"]
    assert firsts(out) == list(range(60))


def edit_unnoticed(path, out):
    """Changes a row of each half, too far from the file's ends for the set's id to show it."""
    changed = ROWS.copy()
    changed[[25, 35], 0] = -1
    np.save(path, changed)
    for shard in out.iterdir():
        os.utime(shard, (0, 0))
    return changed[:, 0].tolist()


@pytest.mark.parametrize("count", [2, 3])
def test_old_and_new_shards_of_one_id_never_open_together(rows, out, count):
    for number in range(count):
        build(rows, out, shard=(number, count))
    old, new, seen = firsts(out), edit_unnoticed(rows, out), []
    for number in range(count):
        build(rows, out, shard=(number, count), overwrite=True)
        with contextlib.suppress(FormatError):
            seen.append(firsts(out))
    assert seen == ([new] if count == 2 else [old, new])


def test_overwriting_with_the_same_records_spares_the_other_shards(rows, out):
    for number in range(2):
        build(rows, out, shard=(number, 2))
    os.utime(out / "shard-00001.dls", (0, 0))  # as beside a fresh copy of the source
    build(rows, out, shard="0/2", overwrite=True)
    assert firsts(out) == list(range(60))


def test_a_changed_shard_of_a_python_source_comes_with_a_warning(out, capsys):
    for number in range(2):
        build([[1], [2]], out, shard=(number, 2))
    dlstore.build([[1], [3]], out, shard="1/2", overwrite=True)
    assert "until every shard is built again" in capsys.readouterr().err


def test_a_change_in_the_files_that_a_table_names_comes_with_a_warning(tmp_path, out, capsys):
    write_files(tmp_path, {"a.bin": b"a", "b.bin": b"b", "list.csv": b"file\na.bin\nb.bin\n"})
    for number in range(2):
        build(tmp_path / "list.csv", out, files="file", shard=(number, 2))
    dlstore.build(tmp_path / "list.csv", out, files="file", shard="0/2", overwrite=True)
    assert "built again" not in capsys.readouterr().err
    write_files(tmp_path, {"a.bin": b"A", "b.bin": b"B"})
    dlstore.build(tmp_path / "list.csv", out, files="file", shard="0/2", overwrite=True)
    assert "until every shard is built again" in capsys.readouterr().err


def test_the_output_cannot_become_a_class_of_its_own_source(tmp_path):
    root = image_folder(tmp_path / "in")
    for out, shard in [("a-set", "0/2"), ("a-folder/a.dls", None)]:
        with pytest.raises(ValueError, match="taken for a class"):
            build(root, root / out, shard=shard)
    assert sorted(os.listdir(root)) == ["cat", "dog"]
    for out, shard in [(".hidden", "0/2"), ("a.dls", None), (".hidden", "1/2")]:
        assert build(root, root / out, shard=shard).classes == ["cat", "dog"]


@pytest.mark.parametrize("shard", [0, 1, (), (0, 1, 2), ("0", "2")])
def test_a_shard_is_a_pair_of_integers(rows, out, shard):
    with pytest.raises(ValueError, match="a pair"):
        build(rows, out, shard=shard)


def test_a_set_can_be_resharded_in_place(rows, out):
    build(rows, out, shard_size="4KiB")
    with pytest.raises(ValueError, match="new folder"):
        build(out, out, shard="0/2", overwrite=True)
    build(out, out, shard_size="1GiB", overwrite=True)
    assert (os.listdir(out), firsts(out)) == (["shard-00000.dls"], list(range(60)))


def test_a_folder_grows_by_another_set(out):
    build([[3], [4]], out, shard_size=1, set_name="2025")
    build([[1], [2]], out, shard_size=1, set_name="2024")
    assert firsts(out) == [1, 2, 3, 4]


def test_two_builds_do_not_write_one_set(rows, out):
    (out / ".shard.building").mkdir(parents=True)
    with open(out / ".shard.building" / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with pytest.raises(OSError, match="another build"):
            build(rows, out, shard_size=1)


def test_torchrun_gives_each_rank_a_shard(rows, out):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=3"]
    rendezvous = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    subprocess.run([*launch, *rendezvous, "-m", "dlstore", "build", rows, out], check=True)
    assert len(os.listdir(out)) == 4  # with the index
    assert firsts(out) == list(range(60))
