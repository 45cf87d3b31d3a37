import json
from collections import Counter

import numpy as np
import pytest
import torch

from dlstore import ArenaDataset, Sampler
from tests.remote.servers import free_port
from tests.sampling.helpers import JOBS, flat, run_together
from tests.store.helpers import write

COUNT = 203
EVERY_RECORD = list(range(COUNT))


def folder_with_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    write(folder / "store.dls", ({"id": index} for index in range(COUNT)))
    return folder


def read_ranks(folder, world_size):
    ranks = [json.loads((folder / f"rank{rank}.json").read_text()) for rank in range(world_size)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


@pytest.fixture(scope="module")
def saw(tmp_path_factory):
    folder, port = folder_with_store(tmp_path_factory), free_port()
    digits = ((np.full((28, 28), index % 10, np.uint8), index % 10) for index in range(1024))
    write(folder / "digits.dls", digits, names=("image", "label"))
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    job = [JOBS / "torchrun_job.py", folder]
    run_together(*([*torchrun, f"--node-rank={node}", *job] for node in range(2)))
    return {**read_ranks(folder, 4), "store": folder / "store.dls"}


def assert_padded_epoch(shares):
    assert len({len(share) for share in shares}) == 1
    assert sorted(set(flat(shares))) == EVERY_RECORD
    assert len(flat(shares)) == COUNT + 1


def test_torchruns_variables_are_enough(saw):
    assert_padded_epoch(saw["before_init"])
    assert saw["before_init"] == [epochs[0] for epochs in saw["epochs True"]]


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_persistent_workers_and_a_peek_on_one_rank(saw, shuffle):
    first, second = zip(*saw[f"epochs {shuffle}"], strict=True)
    assert_padded_epoch(first)
    assert_padded_epoch(second)
    assert first != second


@pytest.mark.parametrize("shuffle", [True, "block"])
def test_three_ranks_finish_the_epoch_of_four(saw, shuffle):
    used, states = zip(*saw[f"stopped {shuffle}"], strict=True)
    assert all(state == states[0] for state in states)
    rest = []
    for rank in range(3):
        ds = ArenaDataset(saw["store"])
        sampler = Sampler(ds, shuffle, rank=rank, world_size=3, uneven="keep", window="8KiB")
        sampler.load_state_dict(states[0])
        assert sampler.epoch == 2
        rest += sampler
    assert sorted(flat(used) + rest) == EVERY_RECORD


def test_uneven_shares(saw):
    assert sorted(Counter(flat(saw["few pad"])).values()) == [1, 1, 2]
    assert saw["few drop"] == [[]] * 4
    assert sorted(flat(saw["keep"])) == EVERY_RECORD


def test_token_batches_keep_ranks_in_step(saw):
    assert sorted(set(flat(saw["tokens"]))) == EVERY_RECORD


def test_accelerate_may_not_split_twice(saw):
    assert all("world_size=1" in message for message in saw["accelerate twice"])


def test_accelerate_splits_an_unsplit_sampler(saw):
    first, second = map(flat, zip(*saw["accelerate"], strict=True))
    assert sorted(set(first)) == sorted(set(second)) == EVERY_RECORD
    assert len(first) == 224  # Accelerate pads to whole batches
    assert first != second


def test_accelerate_leaves_a_loader_to_split_itself(saw):
    first, second = zip(*saw["accelerate Loader"], strict=True)
    assert_padded_epoch(first)
    assert_padded_epoch(second)
    assert first != second


def test_the_ddp_example_resumes(saw):
    saved = torch.load(saw["store"].with_name("example.pt"))
    assert (saved["epoch"], saved["loader"]["world_size"]) == (1, 4)
    # One step before the first checkpoint, the one after it, and the first of the next epoch.
    assert saved["optimizer"]["state"][0]["step"] == 3


@pytest.fixture(scope="module")
def lightning_saw(tmp_path_factory):
    folder = folder_with_store(tmp_path_factory)
    (folder / "meminfo").write_text("MemAvailable: 2 kB\n")
    run_together([JOBS / "lightning_job.py", folder])
    return read_ranks(folder, 2)


@pytest.mark.parametrize("kind", ["Sampler", "Loader"])
def test_lightning_starts_its_ranks_late_and_resumes_mid_epoch(lightning_saw, kind):
    whole = lightning_saw[f"whole {kind}"]
    for epoch in range(3):
        assert_padded_epoch([flat(batch for at, batch in steps if at == epoch) for steps in whole])
    assert lightning_saw[f"resumed {kind}"] == [steps[18:] for steps in whole]


def test_lightning_ranks_share_the_cores_and_memory_with_a_loader_made_before_them(lightning_saw):
    assert lightning_saw["share"] == [[2, 1024]] * 2
