"""What worker processes give: batches, seeds and errors."""

import collections
import dataclasses
import gc
import itertools
import os
import pickle
import threading
import traceback
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pytest
import torch
from PIL import Image
from torch.nn.utils.rnn import pack_sequence
from torch.utils.data import Subset, default_collate

from dlstore import ArenaDataset, Loader, ops
from tests.guarantees.helpers import isolated
from tests.loading.datasets import Function, draws, large, mark_dataset, whereabouts
from tests.loading.helpers import labels_of


def joined(batches):
    batches = list(batches)
    return {key: torch.cat([batch[key] for batch in batches]).tolist() for key in batches[0]}


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_know_who_they_are(method):
    ds = ArenaDataset.from_records(range(12), transform=whereabouts)
    options = {"multiprocessing_context": method, "persistent_workers": True}
    loader = Loader(ds, 3, num_workers=2, worker_init_fn=mark_dataset, **options)
    first, second = joined(loader), joined(loader)
    assert first["index"] == second["index"] == list(range(12))
    assert first["worker"] == [0, 0, 0, 1, 1, 1] * 2
    assert first["mark"] == [100 + worker for worker in first["worker"]]
    assert set(first["workers"]) == {2} and set(first["threads"]) == {1}
    assert len({*first["pid"], os.getpid()}) == 3 and second["pid"] == first["pid"]
    assert len({*first["seed"], *second["seed"]}) == 4


def test_without_python_code_there_are_no_workers(ds):
    before = set(psutil.Process().children())
    batches = iter(Loader(ds, 10, num_workers=2, ops={"image": [ops.ToTensor()]}))
    next(batches)
    assert set(psutil.Process().children()) <= before


def test_callables_and_collate_fns_run_in_the_workers_with_the_same_crops(ds):
    def make(**options):
        recipe = {"image": [ops.RandomCrop(4), lambda x: (x, os.getpid())]}
        return list(Loader(ds, 100, True, 1, ops=recipe, **options))

    for ours, theirs in zip(make(), make(num_workers=2), strict=True):
        assert torch.equal(ours[0][0], theirs[0][0]) and torch.equal(ours[1], theirs[1])
        assert set(ours[0][1].tolist()) == {os.getpid()} != set(theirs[0][1].tolist())
    assert os.getpid() not in Loader(ds, 500, collate_fn=lambda _: os.getpid(), num_workers=1)


def test_random_draws_depend_on_neither_the_workers_nor_a_resume():
    def make(workers):
        return Loader(Function(24, draws), 4, True, 7, num_workers=workers, output="numpy")

    loader, before = make(1), torch.get_rng_state()
    first, second = np.array(list(loader)), np.array(list(loader))
    values = np.concatenate([first[:, 1:], second[:, 1:]]).ravel()
    assert len(set(values)) == len(values)
    for workers in (0, 3):
        assert np.array_equal(list(make(workers)), first)
    assert torch.equal(torch.get_rng_state(), before)

    stopped, resumed = make(2), make(3)
    used = list(itertools.islice(stopped, 3))
    resumed.load_state_dict(stopped.state_dict())
    assert np.array_equal([*used, *resumed], first)


def test_unsplit_ranks_draw_alike_only_if_they_were_seeded_alike(monkeypatch):
    def first_draws(rank, seed):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", "2")
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            return next(iter(Loader(Function(4, draws), 4, num_workers=1)))[1].tolist()

    assert first_draws(0, 5) == first_draws(1, 5) != first_draws(1, 6)


Pair = collections.namedtuple("Pair", "a b")


@dataclasses.dataclass
class Boxes:
    corners: torch.Tensor


class Tagged(torch.Tensor):
    pass


def tagged():
    tensor = torch.arange(30_000).as_subclass(Tagged)
    tensor.canvas = (3, 4)
    return tensor


def read_only():
    return np.frombuffer(bytes(range(256)) * 200, np.uint8)


BIG = torch.arange(2 * 3 * 64 * 64, dtype=torch.float32).reshape(2, 3, 64, 64)
ODD_BATCHES = {
    "nothing": lambda: None,
    "objects": lambda: Pair(Boxes(BIG), {"text": ["a" * 10**6], 3: {b"x"}}),
    "channels last": lambda: BIG.contiguous(memory_format=torch.channels_last),
    "strided": lambda: [BIG[:, :, ::2], BIG[0, 0, 0, 5], BIG[:0], BIG[0, 0, :1].expand(500, 64)],
    "dtypes": lambda: [BIG.bfloat16(), BIG > 9, BIG.cfloat().conj(), BIG.to(torch.float8_e5m2)],
    "gradient": lambda: torch.ones(9000, requires_grad=True),
    "sparse": lambda: torch.eye(3).to_sparse(),
    "packed": lambda: pack_sequence([torch.ones(9000), torch.ones(2)]),
    "arrays": lambda: [
        np.asfortranarray(BIG.numpy()),
        BIG.numpy().astype(ml_dtypes.bfloat16),
        BIG.numpy().astype(">i4"),
        np.zeros(9000, "i2,S3"),
        np.arange(9000).astype("M8[s]"),
        np.array(["a", "bc"]),
        np.array([{}, 3], object),
        np.ma.masked_less(np.arange(5), 2),
        np.float32(2),
    ],
}


@pytest.mark.parametrize("kind", ODD_BATCHES)
def test_any_picklable_batch_arrives(kind):
    make = ODD_BATCHES[kind]
    for batch in Loader(range(3), collate_fn=lambda _: make(), num_workers=1):
        assert repr(batch) == repr(make())
        if kind == "channels last":
            assert batch.stride() == make().stride() and torch.equal(batch, BIG)


def test_subclasses_images_and_read_only_arrays_arrive():
    def make(_):
        return tagged(), Image.new("RGB", (200, 100), "red"), read_only(), read_only()[:9]

    tensor, image, *arrays = next(iter(Loader(range(1), collate_fn=make, num_workers=1)))
    assert (type(tensor), tensor.canvas, tensor[-1]) == (Tagged, (3, 4), 29_999)
    assert image.getpixel((199, 99)) == (255, 0, 0)
    assert all(array.flags.writeable and array[8] == 8 for array in arrays)


def descriptors_and_slots():
    maps = Path("/proc/self/maps").read_text()
    return len(os.listdir("/proc/self/fd")), maps.count("memfd:dlstore ")


def keep_batches():
    before = descriptors_and_slots()
    kept = list(Loader(Function(400, large), 2, num_workers=2, multiprocessing_context="fork"))
    assert [batch[:, -1].tolist() for batch in kept] == [[i, i + 1] for i in range(0, 400, 2)]
    descriptors, slots = descriptors_and_slots()
    assert descriptors == before[0] and 0 < slots - before[1] <= 8
    del kept
    assert descriptors_and_slots() == before


def test_kept_batches_never_change_and_hold_no_descriptors():
    """In a process of its own, where nothing else opens or closes a file."""
    isolated(keep_batches, PYTHONWARNINGS="ignore::DeprecationWarning")


def test_batches_may_grow_and_shrink():
    sizes = [1, 10**6, 10, 3 * 10**6, 10**4, 9 * 10**6, 0, 10**6]
    loader = Loader(sizes, collate_fn=lambda n: [torch.arange(n[0]), "x" * n[0]], num_workers=1)
    for size, (numbers, text) in zip(sizes, loader, strict=True):
        assert torch.equal(numbers, torch.arange(size)) and len(text) == size


@pytest.mark.parametrize("sample", [large, lambda index: torch.from_numpy(large(index))])
@pytest.mark.parametrize("is_users", [False, True])
def test_a_few_slots_carry_every_batch_and_dev_shm_none(sample, is_users):
    def collate(samples):
        batch = default_collate(samples)
        maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
        ranges = [([int(n, 16) for n in line[0].split("-")], line[5:]) for line in maps]
        return batch, next(name[0] for (a, b), name in ranges if a <= batch.data_ptr() < b)

    loader = Loader(Function(200, sample), 4, collate_fn=collate if is_users else None)
    loader.num_workers, loader.prefetch_factor, addresses = 1, 2, set()
    for step, batch in enumerate(loader):
        if is_users:
            batch, where = batch
            assert where == "/memfd:dlstore"
        assert batch[:, 0].tolist() == list(range(4 * step, 4 * step + 4))
        addresses.add(batch.data_ptr())
    assert len(addresses) <= 5


def test_a_collate_fn_may_keep_and_change_its_last_batch():
    kept = []

    def collate(samples):
        batch = default_collate(samples)
        previous = kept.pop().zero_().add_(-1)[0, 0].item() if kept else None
        kept.append(batch)
        return batch, previous

    batches = list(Loader(Function(6, large), 2, collate_fn=collate, num_workers=1))
    assert [(batch[0, 0].item(), previous) for batch, previous in batches] == [
        (0, None),
        (2, -1),
        (4, -1),
    ]


class Picky(Exception):
    def __init__(self, name, number):
        super().__init__(f"{name} is not {number}")
        self.number = number


def unpicklable():
    class Local(Exception):
        pass

    return Local("only here")


@pytest.mark.parametrize(
    ("make", "kind", "text"),
    [
        (lambda: KeyError("label"), KeyError, "'label'"),
        (lambda: FileNotFoundError(2, "No such file", "a.jpg"), FileNotFoundError, "a.jpg"),
        (lambda: Picky("x", 3), Picky, "x is not 3"),
        (lambda: ValueError(threading.Lock()), RuntimeError, "ValueError: <unlocked"),
        (unpicklable, RuntimeError, "Local: only here"),
        (StopIteration, RuntimeError, "raised StopIteration"),
    ],
)
def test_an_exception_keeps_its_type_traceback_and_record(make, kind, text):
    def sample(index):
        if index == 5:
            raise make()
        return index

    batches = iter(Loader(Function(12, sample), 4, num_workers=2))
    assert next(batches).tolist() == [0, 1, 2, 3]
    with pytest.raises(kind) as caught:
        next(batches)
    report = "".join(traceback.format_exception(caught.value))
    assert text in str(caught.value) and caught.value.index == 5
    assert "In Loader worker 1" in report and "in sample" in report
    assert [batch.tolist() for batch in batches] == [[8, 9, 10, 11]]


def test_a_batch_that_cannot_be_pickled_is_an_error():
    with pytest.raises((AttributeError, pickle.PicklingError), match="while pickling a batch"):
        list(Loader(range(4), collate_fn=lambda _: lambda: 0, num_workers=1))


def test_a_failing_worker_init_fn_is_an_error():
    with pytest.raises(ZeroDivisionError, match="being set up"):
        list(Loader(range(4), num_workers=1, worker_init_fn=lambda number: 1 / number))


def test_persistent_workers_serve_after_a_break_and_see_changes():
    inner = Function(40, lambda index: (os.getpid(), index + inner.offset))
    inner.offset, part = 0, Subset(inner, list(range(20)))
    loader = Loader(part, 2, num_workers=2, persistent_workers=True)
    pids = {int(batch[0][0]) for batch in itertools.islice(loader, 3)}
    batches = list(loader)
    assert labels_of(batches) == list(range(20))
    assert {int(batch[0][0]) for batch in batches} == pids

    inner.offset = 100
    assert labels_of(loader) == list(range(100, 120))
    part.indices[3] = 39
    assert labels_of(loader)[2:5] == [102, 139, 104]


def test_a_worker_leaves_its_parents_objects_out_of_its_collections():
    (frozen,) = Loader(Function(1, lambda _: gc.get_freeze_count()), num_workers=1)
    assert frozen.item() > 10_000 and gc.get_freeze_count() == 0


def test_stats_include_the_workers_time():
    loader = Loader(Function(8, large), 2, num_workers=2)
    list(loader)
    assert loader.stats()["samples"] == 8 and loader.stats()["python_seconds"] > 0
