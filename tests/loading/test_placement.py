"""Which threads run the user's code, and how far ahead."""

import sqlite3
import threading
import time
import warnings
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils.data import Subset

from dlstore import ArenaDataset, ImageFile, Loader, ops
from dlstore.loader.runner import Runner
from dlstore.ops import images
from tests.loading.datasets import Function, draws
from tests.loading.helpers import run_python
from tests.ops.helpers import encode, photo


def thread_of(_):
    return threading.get_ident()


class Subclass(ArenaDataset):
    def __getitem__(self, index):
        return thread_of(index)


def threads_of(loader):
    return {thread for batch in loader for thread in batch.tolist()}


@pytest.mark.parametrize(
    "dataset",
    [
        Function(40, thread_of),
        Subclass.from_records(range(40)),
        Subset(Function(9, thread_of), range(8)),
    ],
)
def test_a_datasets_own_code_runs_on_the_callers_thread_unless_threads_are_given(dataset):
    assert threads_of(Loader(dataset, 2)) == {threading.get_ident()}
    assert threads_of(Loader(dataset, 2, threads=2)) - {threading.get_ident()}


def test_a_handle_that_belongs_to_one_thread_works():
    database = sqlite3.connect(":memory:")
    dataset = Function(9, lambda index: database.execute("select ? * 2", [index]).fetchone()[0])
    assert torch.cat(list(Loader(dataset, 4))).tolist() == list(range(0, 18, 2))
    database.close()


def test_a_transform_runs_on_other_threads_unless_num_workers_is_0():
    ds = ArenaDataset.from_records(range(40), transform=thread_of)
    assert threads_of(Loader(ds, 2, seed=0, threads=2)) - {threading.get_ident()}
    assert threads_of(Loader(ds, 2, num_workers=0)) == {threading.get_ident()}


@pytest.mark.parametrize("where", ["transform", "callable", "dataset"])
def test_a_seeded_run_repeats_although_its_code_draws_from_a_global_generator(where):
    ds = ArenaDataset.from_records(np.zeros((64, 1)))
    ds.transform = (lambda _: torch.rand(2000).mean()) if where == "transform" else None
    dataset = Function(64, lambda _: torch.rand(2000).mean()) if where == "dataset" else ds
    recipe = [lambda _: torch.rand(2000).mean()] if where == "callable" else None

    def run():
        torch.manual_seed(0)
        loader = Loader(dataset, 4, ops=recipe, threads=4)
        return [(batch.tolist(), torch.rand(2000).mean().item()) for batch in loader]

    with torch.random.fork_rng(), pytest.warns(UserWarning, match="your thread alone.*num_workers"):
        assert run() == run()


def test_without_a_seed_of_its_own_a_loader_leaves_the_global_generators_to_the_user():
    def run():
        np.random.seed(3)
        return [batch[2].tolist() for batch in loader]

    loader = Loader(Function(8, draws), 4)
    with warnings.catch_warnings(action="error"):
        assert run() == run()


def test_torch_uses_one_thread_in_ours_and_keeps_its_own_elsewhere():
    code = """
        import threading, torch
        from dlstore import ArenaDataset, Loader
        torch.set_num_threads(3)
        ds = ArenaDataset.from_records(range(4), transform=lambda _: torch.get_num_threads())
        print(*torch.cat(list(Loader(ds, 2))).tolist(), torch.get_num_threads())
        threading.Thread(target=lambda: print(torch.get_num_threads())).start()
    """
    assert run_python(code).stdout == "1 1 1 1 3\n3\n"


MIB = np.zeros(1 << 20, np.uint8)
ONE_MIB_A_SAMPLE = {
    "gathered": lambda: (ArenaDataset.from_records([MIB]), {}),
    "ragged": lambda: (ArenaDataset.from_records([MIB, MIB[1:]]), {"ops": [ops.PadSequence()]}),
    "listed": lambda: (ArenaDataset.from_records([(bytes(MIB), 0)]), {"collate_fn": list}),
    "callable": lambda: (ArenaDataset.from_records([MIB[:1]]), {"ops": [lambda _: MIB + 1]}),
    "transform": lambda: (ArenaDataset.from_records([0], transform=lambda _: {"a": MIB}), {}),
    "workers": lambda: (Function(1, lambda _: MIB), {"num_workers": 4, "prefetch_factor": 8}),
}


def most_ahead(dataset, batch_size, **options):
    """In batches."""
    started, start = [], Runner.start

    def counting(runner, group):
        started.extend(group.sizes)
        return start(runner, group)

    loader = Loader(dataset, batch_size, sampler=[0] * 999, threads=8, output="numpy", **options)
    with mock.patch.object(Runner, "start", counting):
        return max(len(started) - step for step, _ in zip(range(1, 13), loader, strict=False))


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("kind", ONE_MIB_A_SAMPLE)
def test_memory_bounds_the_batches_that_are_made_ahead(kind, seed):
    dataset, options = ONE_MIB_A_SAMPLE[kind]()
    options["seed"] = seed
    assert most_ahead(dataset, 2, memory="5MiB", **options) == 2
    assert most_ahead(dataset, 2, memory="1MiB", **options) == 0
    assert most_ahead(dataset, 2, **options) > 2


def test_the_default_is_bounded_too():
    untouched = ArenaDataset.from_records([0], transform=lambda _: np.empty(200 << 20, np.uint8))
    assert most_ahead(untouched, 1, collate_fn=lambda samples: samples) == 2


def test_few_large_images_are_decoded_at_once(monkeypatch):
    running, most, have_met = [], [0], threading.Event()

    def decode(*_):
        running.append(None)
        most[0] = max(most[0], len(running))
        if len(running) > 1:
            have_met.set()
        have_met.wait(100)
        time.sleep(0.01)  # for a third to join them, if it may
        running.pop()
        return np.zeros((512, 512, 3), np.uint8)

    monkeypatch.setattr(images, "decode", decode)
    ds = ArenaDataset.from_records([ImageFile(encode(photo(16, 16), "BMP"))] * 16)
    list(Loader(ds, 16, ops=[ops.Resize((2, 2))], threads=16, memory="7MiB"))
    assert most[0] == 2
