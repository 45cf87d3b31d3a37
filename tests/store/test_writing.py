"""A store appears at its path complete or not at all."""

import errno
import os
import signal

import numpy as np
import pytest

import dlstore
from dlstore import ArenaDataset, Writer
from tests.store.helpers import labelled_images, run_python, start_python, write


def test_nothing_appears_until_the_writer_closes(path):
    with Writer(path) as writer:
        writer.extend(iter(range(3)))
        assert not path.exists()
    assert list(ArenaDataset(path)) == [0, 1, 2]
    assert os.listdir(path.parent) == [path.name]


def test_a_closed_writer_refuses_records(path):
    writer = Writer(path)
    writer.close()
    writer.close()
    with pytest.raises(ValueError, match="closed"):
        writer.add(1)


def test_equal_input_gives_equal_bytes(tmp_path, compression):
    program = """
        import sys, numpy as np, dlstore
        records = [{"k" * (i % 5): np.arange(i * 40), "text": str(i), "n": i} for i in range(200)]
        with dlstore.Writer(sys.argv[1], compression=sys.argv[2] or None) as writer:
            writer.extend(records)
    """
    for seed in "12":
        run_python(program, tmp_path / f"{seed}.dls", compression or "", PYTHONHASHSEED=seed)
    assert (tmp_path / "1.dls").read_bytes() == (tmp_path / "2.dls").read_bytes()


def test_a_refused_record_leaves_no_trace(tmp_path, compression):
    with Writer(tmp_path / "a.dls", compression=compression) as writer:
        writer.add({"x": 1})
        with pytest.raises(TypeError):
            writer.add({"new key": np.ones(100_000), "x": 0.5, "bad": object()})
        writer.add({"x": 2})
    clean = write(tmp_path / "b.dls", [{"x": 1}, {"x": 2}], compression=compression)
    assert (tmp_path / "a.dls").read_bytes() == clean.read_bytes()


def test_lz4_shrinks_what_it_can_and_barely_grows_the_rest(tmp_path):
    def ratio(name, records):
        raw = write(tmp_path / f"{name}-raw.dls", records)
        packed = write(tmp_path / f"{name}-lz4.dls", records, compression="lz4")
        return packed.stat().st_size / raw.stat().st_size

    assert ratio("smooth", [np.arange(i, i + 4096, dtype=np.int32) for i in range(100)]) < 0.25
    assert ratio("text", [{"text": "again and " * 100}] * 1000) < 0.25
    assert ratio("noise", labelled_images(100, (128, 128))) < 1.01


def test_records_of_one_layout_do_not_store_their_keys(path):
    write(path, ({"a rather long key" * 10: i} for i in range(10_000)))
    assert path.stat().st_size < 10_000 * 40


def test_a_store_gets_the_usual_permissions(path):
    path.with_name("plain").touch()
    assert write(path, [1]).stat().st_mode == path.with_name("plain").stat().st_mode


@pytest.mark.parametrize(
    "name", ["a b é.dls", "[1]*?.dls", "\udcff.dls", "x" * 251 + ".dls"], ids=len
)
def test_any_file_name_works(tmp_path, name):
    assert list(ArenaDataset(write(tmp_path / name, [1]))) == [1]


def test_an_existing_output_is_refused_at_once(path):
    write(path, ["old"])
    with pytest.raises(FileExistsError, match=path.name):
        Writer(path)
    assert list(ArenaDataset(path)) == ["old"]


def test_an_output_that_appears_meanwhile_is_not_replaced(path):
    with pytest.raises(FileExistsError), Writer(path) as slower:
        slower.add("slower")
        write(path, ["faster"])
    assert list(ArenaDataset(path)) == ["faster"]
    assert os.listdir(path.parent) == [path.name]


def test_overwriting_leaves_readers_with_the_old_store(path):
    old = ArenaDataset(write(path, ["old"]))
    write(path, (record + "er" for record in old), overwrite=True)
    assert (list(old), list(ArenaDataset(path))) == (["old"], ["older"])


def test_a_folder_is_not_overwritten(path):
    (path / "precious").mkdir(parents=True)
    with pytest.raises(OSError, match=path.name):
        write(path, [1], overwrite=True)
    assert os.listdir(path) == ["precious"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"compression": "zip"}, "zip"),
        ({"names": ("a", "a")}, "names"),
        ({"names": "ab"}, "names"),
        ({"metadata": {"x": object()}}, "metadata"),
    ],
)
def test_bad_options_are_refused_before_any_work(path, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Writer(path, **options)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("failure", [RuntimeError, KeyboardInterrupt])
def test_an_exception_keeps_the_old_store(path, failure):
    old = write(path, ["old"]).read_bytes()
    with pytest.raises(failure), Writer(path, overwrite=True) as writer:
        writer.extend([bytes(2**20)] * 10)
        raise failure
    assert path.read_bytes() == old
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore:.*never closed")
def test_a_writer_that_is_dropped_leaves_nothing(path):
    Writer(path).add(1)
    assert os.listdir(path.parent) == []


def test_a_killed_writer_keeps_the_old_store_and_leaves_no_other(path):
    old = write(path, ["old"]).read_bytes()
    program = """
        import sys, dlstore
        with dlstore.Writer(sys.argv[1], overwrite=True) as writer:
            writer.extend([bytes(2**20)] * 20)
            print("writing", flush=True)
            input()
    """
    with start_python(program, path) as writer:
        assert writer.stdout.readline() == "writing\n"
        writer.send_signal(signal.SIGKILL)
    assert path.read_bytes() == old
    for leftover in set(path.parent.iterdir()) - {path}:
        with pytest.raises(dlstore.Error):
            ArenaDataset(leftover)
    write(path, ["new"], overwrite=True)
    assert os.listdir(path.parent) == [path.name]


def test_a_forked_child_that_exits_does_not_disturb_the_writer(path):
    program = """
        import os, sys, dlstore
        writer = dlstore.Writer(sys.argv[1])
        writer.add(1)
        if os.fork() == 0:
            del writer
            os._exit(0)
        os.wait()
        writer.add(2)
        writer.close()
    """
    run_python(program, path, OPENBLAS_NUM_THREADS="1")
    assert list(ArenaDataset(path)) == [1, 2]


@pytest.mark.parametrize("records", [1, 40], ids=["at close", "while adding"])
def test_running_out_of_room_names_the_path_and_keeps_the_old_store(path, records):
    """A file size limit needs no root. tests/c fails each write in turn with ENOSPC."""
    old = write(path, ["old"]).read_bytes()
    program = """
        import resource, sys, dlstore
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, 2**19))
        try:
            with dlstore.Writer(sys.argv[1], overwrite=True) as writer:
                writer.extend([bytes(2**19)] * int(sys.argv[2]))
        except OSError as error:
            print(error.errno, error.filename)
    """
    assert run_python(program, path, records) == f"{errno.EFBIG} {path}"
    assert path.read_bytes() == old
    assert os.listdir(path.parent) == [path.name]


def test_a_swallowed_write_error_never_becomes_a_damaged_store(path):
    program = """
        import resource, sys, dlstore
        _, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**19, hard))
        writer, accepted = dlstore.Writer(sys.argv[1]), 0
        try:
            while accepted < 200:
                writer.add(bytes([accepted]) * 300_000)
                accepted += 1
        except OSError:
            resource.setrlimit(resource.RLIMIT_FSIZE, (hard, hard))
        try:
            writer.close()
            print(accepted)
        except (OSError, ValueError):
            print("refused")
    """
    outcome = run_python(program, path)
    if outcome == "refused":
        assert not path.exists()
    else:
        assert int(outcome) < 200
        assert list(ArenaDataset(path)) == [bytes([i]) * 300_000 for i in range(int(outcome))]


@pytest.mark.parametrize("records", [{"a": 1}, "text", b"bytes"])
def test_a_lone_value_is_not_taken_for_its_keys_or_characters(records):
    with pytest.raises(TypeError, match="iterable of records"):
        ArenaDataset.from_records(records)
