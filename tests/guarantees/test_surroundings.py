"""What the program does around dlstore: its environment, its working folder, and pipes."""

import ctypes
import itertools
import os
import pickle
import resource
from pathlib import Path

import pytest

import dlstore
from dlstore import ArenaDataset, CorruptError, FormatError, Loader, Writer, ops
from tests.building.helpers import build, encoded, image_folder, picture, run, write_files
from tests.guarantees.helpers import isolated
from tests.loading.helpers import run_python
from tests.store.helpers import write


def change_the_environment():
    libc = ctypes.CDLL(None)
    libc.getenv.restype = ctypes.c_char_p
    environ = ctypes.c_void_p.in_dll(libc, "environ")

    def entries(address):
        array = ctypes.cast(address, ctypes.POINTER(ctypes.c_char_p))
        return list(itertools.takewhile(bool, map(array.__getitem__, itertools.count())))

    searched = {}
    for number in range(2000):
        os.environ[f"NEW_{number}"] = str(number)
        searched.setdefault(environ.value, entries(environ.value) if number % 50 == 0 else [])
    for address, before in searched.items():  # A thread in getenv may still be at any of them.
        assert entries(address)[: len(before)] == before
    assert len(searched) < 10
    os.environ["NEW_7"] = "changed"
    del os.environ["NEW_8"]
    assert libc.setenv(b"FROM_C", b"c", 1) == 0
    os.environb[b"NEW_\xff"] = b""
    names = b"NEW_7", b"NEW_8", b"NEW_1999", b"FROM_C", b"NEW_\xff"
    assert list(map(libc.getenv, names)) == [b"changed", None, b"1999", b"c", b""]
    assert len(set(entries(environ.value))) == len(entries(environ.value))
    for name in ("", "a=b"):
        with pytest.raises((OSError, ValueError)):
            os.putenv(name, "x")


def test_setting_a_variable_frees_nothing_that_getenv_may_be_reading():
    isolated(change_the_environment, MALLOC_PERTURB_="85")


@pytest.mark.parametrize("file", ["torch.py", "PIL/Image.py"])
def test_another_thread_may_be_halfway_through_an_import(tmp_path, file):
    stalling = b"import __main__, time; __main__.begun.set(); time.sleep(600)"
    write_files(tmp_path, {"PIL/__init__.py": b"", file: stalling})
    code = f"""
        import sys, threading, numpy as np, dlstore
        sys.path.insert(0, {str(tmp_path)!r})
        begun, name = threading.Event(), {file[:-3].replace("/", ".")!r}
        threading.Thread(target=__import__, args=[name], daemon=True).start()
        begun.wait()
        ds = dlstore.build([(np.ones(2), 0), (np.ones(2), 1)], sys.path[0] + "/a.dls", quiet=True)
        print(*dlstore.Loader(ds, 2, ops={{0: [np.sum]}}, output="numpy"))
    """
    assert run_python(code).stdout == "(array([2., 2.]), array([0, 1]))\n"


@pytest.fixture
def elsewhere(tmp_path, monkeypatch):
    """A folder to change to, from `tmp_path`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "elsewhere").mkdir()
    return tmp_path / "elsewhere"


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True}, {"shard_size": 1}, {"shard": (0, 1)}, {"append": True}]
)
def test_a_source_may_change_the_working_folder(elsewhere, options):
    def records():
        yield 1
        os.chdir(elsewhere)
        yield from (2, 3)

    write(elsewhere / "out", ["another store"])
    assert sorted(build(records(), "out", **options)) == [1, 2, 3]
    assert sorted(ArenaDataset(elsewhere.parent / "out")) == [1, 2, 3]
    assert os.listdir(elsewhere) == ["out"] and len(ArenaDataset("out")) == 1


@pytest.mark.parametrize("source", [["1.jsonl", "2.jsonl"], "*.jsonl"])
@pytest.mark.parametrize("workers", [0, 1])
def test_a_transform_may_change_the_working_folder(elsewhere, source, workers):
    write_files(elsewhere.parent, {f"{n}.jsonl": b'{"n": %d}\n' % n for n in (1, 2)})
    write_files(elsewhere, {f"{n}.jsonl": b'{"n": 0}\n' for n in (1, 2)})
    ds = build(source, "a.dls", transform=lambda r: os.chdir(elsewhere) or r["n"], workers=workers)
    assert list(ds) == [1, 2]


def test_files_that_a_table_names_are_found_after_a_change_of_folder(elsewhere):
    table = b'{"file": "1.bin"}\n{"file": "2.bin"}\n'
    write_files(elsewhere.parent, {"a.jsonl": table, "in/1.bin": b"1", "in/2.bin": b"2"})
    moving = lambda record: os.chdir(elsewhere) or record["file"]  # noqa: E731
    assert list(build("a.jsonl", "a.dls", files="file", root="in", transform=moving)) == [
        b"1",
        b"2",
    ]


def test_a_store_stays_where_it_was_named(elsewhere):
    image_folder(Path("images"))
    linked, writer = build("images", "linked.dls", link=True), Writer("written.dls")
    cache = ArenaDataset.cached("cache.dls", lambda: os.chdir(elsewhere) or [1], depends_on=[])
    with writer:
        writer.add(2)
    assert [len(list(pickle.loads(pickle.dumps(ds)))) for ds in (linked, cache)] == [6, 1]
    assert list(ArenaDataset("../written.dls")) == [2] and os.listdir() == []


@pytest.mark.parametrize("engine", ["", "threads"])
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.symlink_to("/dev/zero")])
def test_a_linked_file_that_became_something_else(tmp_path, monkeypatch, capsys, make, engine):
    monkeypatch.setenv("DLSTORE_IO", engine)
    write_files(tmp_path, {"in/a/0.jpg": encoded(picture())})
    ds = build(tmp_path / "in", tmp_path / "a.dls", link=True)
    (tmp_path / "in/a/0.jpg").unlink()
    make(tmp_path / "in/a/0.jpg")
    for read in (
        lambda: ds[0],
        lambda: ds.shapes("image"),
        lambda: list(Loader(ds, 1, ops={"image": [ops.CenterCrop(2)]}, output="numpy")),
        lambda: build(ds, tmp_path / "b.dls"),
    ):
        with pytest.raises(dlstore.Error, match=r"0\.jpg has changed"):
            read()
    assert run(capsys, "verify", tmp_path / "a.dls").status == 1
    assert run(capsys, "export", tmp_path / "a.dls", tmp_path / "out").status == 1


def test_reading_ahead_takes_nothing_out_of_a_pipe(tmp_path):
    write_files(tmp_path, {"in/a/0.jpg": encoded(picture())})
    ds = build(tmp_path / "in", tmp_path / "a.dls", link=True)
    (path := tmp_path / "in/a/0.jpg").unlink()
    os.mkfifo(path)
    with open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
        pipe.write(b"for someone else")
        with pytest.raises(CorruptError):
            list(Loader(ds, 1, ops={"image": [ops.CenterCrop(2)]}, output="numpy"))
        assert pipe.read(99) == b"for someone else"


def read_a_shard_that_became_a_pipe(folder):
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    paths = [write(Path(folder, f"{number:02}.dls"), [bytes(9000)]) for number in range(30)]
    ds = ArenaDataset(paths, io="read")
    paths[-1].unlink(), os.mkfifo(paths[-1])
    for read in (lambda: ds[-1], lambda: list(Loader(ds, 5, output="numpy"))):
        with pytest.raises(CorruptError, match=r"29\.dls.*replaced"):
            read()
    for reopen in (lambda: ArenaDataset(folder), lambda: pickle.loads(pickle.dumps(ds))):
        with pytest.raises(FormatError, match=r"29\.dls.*not a regular file"):
            reopen()


def test_a_shard_that_became_a_pipe(tmp_path):
    isolated(read_a_shard_that_became_a_pipe, tmp_path)


@pytest.mark.parametrize(
    ("pipe", "command", "status"),
    [
        ("out/.shard.building/lock", "build in out --shard-size 1", 1),
        ("out/.shard.index", "build in out --shard-size 1", 0),
        ("out/..shard.index.draft0", "build in out --shard-size 1", 0),
        ("out/shard-00000.dls", "build in out --shard-size 1", 1),
        ("out/a.dls", "build in out/a.dls --overwrite", 1),
        ("out/.a.dls.0.tmp", "build in out/a.dls", 0),
        ("out/.shard-00000.copying/lock", "cp in out", 1),
        ("out/.shard-00000.copying/shard-00000.dls.part", "cp in out", 0),
        ("out/shard-00000.dls", "cp in out", 1),
        ("out/a.jsonl", "export in out/a.jsonl --overwrite", 1),
        ("out/a.dls", "info out/a.dls", 1),
    ],
)
def test_a_pipe_in_the_way_holds_no_command_up(elsewhere, capsys, pipe, command, status):
    build([1, 2], "in", shard_size=1)
    Path(pipe).parent.mkdir(parents=True)
    os.mkfifo(pipe)
    done = run(capsys, *command.split())
    assert done.status == status and (not status or os.path.basename(pipe) in done.err)
    assert status or list(ArenaDataset("out")) == [1, 2]


@pytest.mark.parametrize("pipe", ["a.dls", ".a.dls.dls-lock"])
def test_a_pipe_in_the_way_of_a_cache(tmp_path, pipe):
    os.mkfifo(tmp_path / pipe)
    with pytest.raises((OSError, FormatError), match="not a regular file"):
        ArenaDataset.cached(tmp_path / "a.dls", list, depends_on=tmp_path)
