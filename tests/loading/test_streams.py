"""IterableDataset. Its batches are compared with DataLoader's in test_differential.py."""

import itertools
import json

import numpy as np
import pytest
import torch
from torch.utils.data.datapipes.iter import IterableWrapper

from dlstore import Loader
from tests.loading.datasets import Stream, draws


class Shifted(Stream):
    offset = 0

    def set_epoch(self, epoch):
        self.offset = 100 * epoch

    def __iter__(self):
        return (value + self.offset for value in super().__iter__())

    def __len__(self):
        return self.count


@pytest.mark.parametrize(
    "options", [{"seed": 1}, {"num_workers": 2}, {"num_workers": 3, "seed": 1}]
)
def test_a_resume_gives_the_rest_with_the_same_draws(options):
    stopped, resumed = (Loader(Stream(40, draws), 3, **options) for _ in range(2))
    list(stopped)
    list(itertools.islice(batches := iter(stopped), 5))
    resumed.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    torch.testing.assert_close(list(resumed), list(batches), rtol=0, atol=0)
    assert sum(len(batch[0]) for batch in resumed) == 40


def test_set_epoch_reaches_the_dataset_in_persistent_workers():
    loader = Loader(Shifted(10), 4, num_workers=1, persistent_workers=True)
    assert len(loader) == 3
    for epoch in range(2):
        loader.set_epoch(epoch)
        assert torch.cat(list(loader)).tolist() == [100 * epoch + i for i in range(10)]
    assert loader.stats()["samples"] == 20


@pytest.mark.parametrize(
    "options",
    [{"shuffle": True}, {"sampler": [0]}, {"world_size": 2}, {"on_error": "skip"}, {"ops": [abs]}],
)
def test_what_needs_indices_is_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))} needs indices.*IterableDataset"):
        Loader(Stream(4), 2, **options)


def test_what_would_be_repeated_or_used_up_is_refused():
    with pytest.raises(TypeError, match="DataPipe"):
        Loader(IterableWrapper(range(4)))
    with pytest.raises(TypeError, match="IterableDataset, not generator"):
        Loader(index for index in range(4))


def state_after_two_batches(loader):
    list(itertools.islice(loader, 2))
    return loader.state_dict()


@pytest.mark.parametrize("options", [{"batch_size": 8}, {"batch_size": 4, "num_workers": 1}])
def test_a_resume_that_would_cut_other_batches_is_refused(options):
    loader = Loader(Stream(24), **options)
    loader.load_state_dict(state_after_two_batches(Loader(Stream(24), 4)))
    with pytest.raises(ValueError, match=f"saved with {list(options)[-1]}="):
        list(loader)


def test_a_resume_that_cannot_repeat_the_draws_warns():
    loader = Loader(Stream(24, draws), 4)
    loader.load_state_dict(state_after_two_batches(loader))
    with pytest.warns(UserWarning, match="resumed order may not be the saved one"):
        assert len(list(loader)) == 4


def test_what_worker_init_fn_seeds_lasts_in_persistent_workers():
    def run(kind):
        options = {"persistent_workers": True, "worker_init_fn": np.random.seed}
        loader = kind(Stream(2, lambda _: np.random.rand()), None, num_workers=1, **options)
        return [*loader, *loader]

    assert run(Loader) == run(torch.utils.data.DataLoader)
