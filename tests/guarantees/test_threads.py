"""Threads may share a dataset or a writer. `make test-tsan` runs this without a GIL."""

import contextlib
import itertools
import sysconfig
import threading
from pathlib import Path

import numpy as np
import pytest

from dlstore import ArenaDataset, ImageFile, Loader, Writer, ops
from dlstore.dataset import reader_of
from dlstore.support.resources import has_gil
from tests.building.helpers import encoded, picture
from tests.guarantees import sanitizer
from tests.guarantees.sanitizer import visible_order  # noqa: F401
from tests.loading.helpers import run_python

THREADS, COUNT = 4, 64
JPEG = encoded(picture())


def together(*works):
    """Their results. With one, it runs on every thread."""
    works = works * THREADS if len(works) == 1 else works
    results, start = [None] * len(works), threading.Barrier(len(works))

    def run(number):
        start.wait()
        try:
            results[number] = works[number]()
        except BaseException as error:
            results[number] = error
        sanitizer.tell("release", start)

    threads = [threading.Thread(target=run, args=(number,)) for number in range(len(works))]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    sanitizer.tell("acquire", start)
    for error in (each for each in results if isinstance(each, BaseException)):
        raise error
    return results


def record(i):
    """Its keys and dtypes vary, so that threads meet in making their objects."""
    rare = {f"key {i}": np.full(2, i, ["u1", "i4", "f8"][i % 3]), i: [Path("a"), 1 << 70]}
    tokens = np.full(1 + i % 7, i, "u2")
    return {"id": i, "tokens": tokens, "image": ImageFile(JPEG), "text": "x" * 99 * i, "rare": rare}


@pytest.fixture(params=[(None, "mmap"), ("lz4", "read")], ids=str)
def opened(request, tmp_path):
    compression, io = request.param
    with Writer(tmp_path / "a.dls", compression=compression) as writer:
        writer.extend(map(record, range(COUNT)))
    return lambda **options: ArenaDataset(tmp_path / "a.dls", io=io, **options)


def test_the_extension_does_not_bring_the_gil_back(monkeypatch):
    monkeypatch.delenv("PYTHON_GIL", raising=False)
    code = "import dlstore.support.resources as r; print(r.has_gil())"
    assert run_python(code).stdout == f"{not sysconfig.get_config_var('Py_GIL_DISABLED')}\n"


READS = {
    "indexing": lambda ds: [ds[i] for i in range(COUNT)],
    "batches": lambda ds: [ds.batch(list(range(i, COUNT, 8))) for i in range(8)],
    "columns": lambda ds: (ds.column("id"), ds.lengths("tokens"), ds.shapes("image")),
    "parts": lambda ds: [ds.read(i, "tokens", np.s_[:1]) for i in range(COUNT)],
    "windows": lambda ds: list(ds.windows("tokens", 5)),
    "packing": lambda ds: list(ds.packed("tokens", 8, strategy="best_fit")),
    "selections": lambda ds: list(ds[::3] + ds[[5, 1]]),
}


@pytest.mark.parametrize("read", READS)
def test_threads_that_read_a_new_dataset_get_what_one_does(opened, read):
    expected = repr(READS[read](opened(decode=False)))
    for _ in range(10):
        ds = opened(decode=False)
        assert together(lambda ds=ds: repr(READS[read](ds))) == [expected] * THREADS


def test_a_dataset_may_be_changed_and_closed_while_it_is_read(opened):
    def read(ds):
        with pytest.raises(ValueError, match="closed"):
            for i in itertools.cycle(range(COUNT)):
                assert ds[i]["tokens"][0] == i

    def change(ds):
        for transform in (dict, None) * 50:
            ds.transform = transform
        ds.close()

    for _ in range(10):
        ds = opened()
        together(*[lambda ds=ds: read(ds)] * 3, lambda ds=ds: change(ds))


def test_lists_and_dicts_may_change_while_they_are_used():
    numbers, table, is_done = [0], {}, threading.Event()
    ds = ArenaDataset.from_records(range(3))

    def change():
        while not is_done.is_set():
            numbers.extend([1] * 100)
            table.update(dict.fromkeys(range(100), 1))
            del numbers[1:]
            table.clear()

    def use():
        try:
            for _ in range(200):
                assert set(reader_of(ds).view.core.indices(numbers)) <= {0, 1}
                with contextlib.suppress(RuntimeError):  # "a dict changed"
                    ((stored, keyed),) = ArenaDataset.from_records([(numbers, table)])
                    assert stored in ([0], [0] + [1] * 100) and set(keyed.values()) <= {1}
        finally:
            is_done.set()

    together(change, use)


def test_threads_may_add_to_one_writer(tmp_path):
    with Writer(tmp_path / "a.dls") as writer:
        writer._lock = sanitizer.Lock()
        together(lambda: writer.extend(map(record, range(COUNT))))
    ids = ArenaDataset(tmp_path / "a.dls").column("id")
    assert sorted(ids) == sorted([*range(COUNT)] * THREADS)


@pytest.mark.parametrize("callables", [[], [np.copy, ops.RandomHorizontalFlip()]], ids=len)
def test_loaders_on_several_threads_give_the_batches_of_one(opened, callables):
    ds = opened(fields=["id", "image", "tokens"])
    recipe = {"image": [ops.RandomResizedCrop(8), *callables], "tokens": [ops.PadSequence()]}

    def batches(threads):
        loader = Loader(ds, 4, True, seed=1, ops=recipe, threads=threads, output="numpy")
        return [
            (ids.tolist(), images.tobytes(), tokens.tobytes())
            for ids, images, (tokens, _) in loader
        ]

    assert together(lambda: batches(3)) == [batches(1)] * THREADS


def test_only_a_gil_limits_a_loaders_python_threads():
    def threads_at_work(_):
        return sum(each.name == "dlstore-python" for each in set(threading.enumerate()) - before)

    ds, before = (
        ArenaDataset.from_records(range(40), transform=threads_at_work),
        set(threading.enumerate()),
    )
    assert max(Loader(ds, 1, threads=12, output="numpy")) == (8 if has_gil() else 12)
