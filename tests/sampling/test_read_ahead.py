import itertools
import os
from types import SimpleNamespace

import numpy as np
import pytest
from torch.utils.data import ConcatDataset, Subset

from dlstore import ArenaDataset, BucketBatchSampler, Loader, Sampler, TokenBatchSampler
from dlstore.sampling import pace
from dlstore.sampling.items import Items
from dlstore.support.resources import cache_room
from tests.sampling.helpers import flat
from tests.store.helpers import write

COUNT, SIZE = 1000, 16 << 10
WINDOW = 128  # records
SHUFFLES = [False, True, "block"]


class Watched(ArenaDataset):
    """A real store that notes which of its records a sampler reads ahead."""

    def __init__(self, path):
        super().__init__(path)
        self.requests, self.tickets = [], {}

    def note(self, indices, ticket):
        self.requests.append((indices.tolist(), ticket))
        self.tickets.update(
            (index, ticket) for index in indices.tolist() if index not in self.tickets
        )

    @property
    def requested(self):
        return flat(indices for indices, _ in self.requests)


@pytest.fixture(autouse=True)
def watching(monkeypatch):
    prefetch = Items.prefetch

    def watched_prefetch(items, indices, key, keep):
        ticket = prefetch(items, indices, key, keep)
        for piece in items.view.pieces(None, indices):
            if isinstance(piece.view.dataset, Watched):
                piece.view.dataset.note(piece.indices, ticket)
        return ticket

    monkeypatch.setattr(Items, "prefetch", watched_prefetch)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    records = (index.to_bytes(2) * (SIZE // 2) for index in range(COUNT))
    return write(tmp_path_factory.mktemp("ahead") / "a.dls", records)


def sampler_of(dataset, shuffle=True, **options):
    return Sampler(dataset, shuffle, 0, window=WINDOW * SIZE, **options)


@pytest.mark.parametrize("shuffle", SHUFFLES)
@pytest.mark.parametrize("world_size", [1, 3])
def test_a_record_is_read_before_its_index_comes_also_after_a_resume(path, shuffle, world_size):
    saved = sampler_of(Watched(path), shuffle, rank=0, world_size=2).state_dict(consumed=111)
    ds = Watched(path)
    sampler = sampler_of(ds, shuffle, rank=world_size - 1, world_size=world_size)
    sampler.load_state_dict(saved)
    done = [ds.tickets[index].done for index in sampler]
    assert len(done) > 250
    assert all(done)


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_it_keeps_within_the_window_and_reads_nothing_twice_over_epochs(path, shuffle):
    ds = Watched(path)
    sampler = sampler_of(ds, shuffle)
    assert not ds.requests
    ahead = []
    for drawn, _ in enumerate(itertools.chain(sampler, sampler, sampler), 1):
        ahead.append(sum(len(indices) for indices, _ in ds.requests) - drawn)
    # A block's worth of slack for the chunk in hand, and another for the block that is entering.
    assert WINDOW / 4 <= min(ahead) <= max(ahead) <= WINDOW * 1.4
    assert sorted(ds.requested[: 3 * COUNT]) == sorted([*range(COUNT)] * 3)


def test_the_first_index_does_not_wait_for_all_small_records_to_be_ordered(tmp_path):
    ds = Watched(write(tmp_path / "a.dls", (np.int16([i % 99]) for i in range(100_000))))
    indices = iter(Sampler(ds, True, 0))
    next(indices)
    assert len(ds.requested) < 20_000
    assert len(list(itertools.islice(indices, 20_000))) and len(ds.requested) > 80_000


def test_ranks_read_separate_long_runs(path):
    requested = []
    for rank in range(4):
        ds = Watched(path)
        list(sampler_of(ds, "block", rank=rank, world_size=4))
        requested.append(ds.requested[: COUNT // 4])
        assert np.count_nonzero(np.diff(requested[-1]) != 1) <= COUNT / 4 / (WINDOW / 8) + 4
    assert sorted(flat(requested)) == list(range(COUNT))


@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_short_memory_limits_the_read_ahead_but_not_the_order(path, shuffle, monkeypatch):
    def start():
        ds = Watched(path)
        return list(itertools.islice(sampler_of(ds, shuffle), 300)), len(ds.requested)

    order, requested = start()
    monkeypatch.setattr(pace, "cache_room", lambda: 16 * SIZE)
    short_order, short_requested = start()
    assert short_order == order
    assert short_requested <= requested - WINDOW / 16


def test_the_memory_is_looked_at_several_times_a_second(path, monkeypatch):
    now, looks = 0, []
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(pace, "cache_room", lambda: looks.append(now) or 64 * SIZE)
    for _ in sampler_of(ArenaDataset(path), True):
        now += 2 / COUNT
    assert 6 <= len(looks) <= 12


def test_a_window_beyond_the_memory_warns(path, monkeypatch):
    monkeypatch.setattr(pace, "cache_room", lambda: 4 << 20)
    with pytest.warns(UserWarning, match="keeps 8 MiB cached.*such as '1MiB'"):
        Sampler(ArenaDataset(path), "block", window="8MiB")


def test_nested_wrappers_reach_their_stores(path):
    first, second = Watched(path), Watched(path)
    parts = [Subset(first, range(900, 0, -9)), ["not a store"], Subset(second, [5, -1, 7])]
    nested = Subset(ConcatDataset(parts), list(range(90, 104)))
    assert sorted(sampler_of(nested)) == list(range(14))
    assert set(first.requested) == set(range(90, 0, -9))
    assert set(second.requested) == {5, 7, 999}


def test_token_batches_are_read_ahead(path):
    ds = Watched(path)
    sampler = TokenBatchSampler(ds, 100, np.arange(COUNT) % 50, window=WINDOW * SIZE)
    drawn = flat(itertools.chain(sampler, sampler))
    assert ds.requested[: 2 * COUNT] == drawn


def test_buckets_are_read_ahead_and_the_loader_keeps_their_schedule(path):
    ds, shapes = Watched(path), [(9, 3 + index % 20) for index in range(COUNT)]
    sampler = BucketBatchSampler(ds, 8, shapes=shapes, window=WINDOW * SIZE)
    drawn = flat(itertools.chain(sampler, sampler))
    assert ds.requested[: 2 * COUNT] == drawn
    assert Loader(ds, batch_sampler=sampler).state_dict() == sampler.state_dict()


def test_a_subclass_with_its_own_numbering_is_no_error(path):
    class Twice(ArenaDataset):
        def __len__(self):
            return 2 * COUNT

        def __getitem__(self, index):
            return super().__getitem__(index // 2)

    assert sorted(sampler_of(Twice(path))) == list(range(2 * COUNT))


@pytest.mark.parametrize("engine", ["io_uring", "threads"])
def test_a_cold_store_is_read_once(path, engine, monkeypatch):
    monkeypatch.setenv("DLSTORE_IO", engine)
    cold = write(path.with_name(f"{engine}.dls"), ArenaDataset(path))
    with open(cold, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    ds = Watched(cold)
    sampler = sampler_of(ds, "block")
    list(sampler), list(sampler)
    read = sum(ticket.bytes_read for _, ticket in ds.requests)
    assert 0.5 < read / cold.stat().st_size < 1.05


V1 = {
    "proc/PID/cgroup": "5:cpu:/other\n4:memory:/job/step\n0::/\n",
    "proc/self/mountinfo": "1 2 0:3 / ROOT/sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n",
    "sys/fs/cgroup/memory/job/step/memory.limit_in_bytes": str(2**63 - 4096),
    "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "9000",
    "sys/fs/cgroup/memory/job/memory.usage_in_bytes": "8000",
    "sys/fs/cgroup/memory/job/memory.stat": "total_active_file 1000\ntotal_inactive_file 2000\n",
}
V2 = {
    "proc/PID/cgroup": "0::/job\n",
    "proc/self/mountinfo": "1 2 0:3 / ROOT/sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
    "sys/fs/cgroup/memory.max": "max",
    "sys/fs/cgroup/memory.high": "9000",
    "sys/fs/cgroup/memory.current": "8000",
    "sys/fs/cgroup/memory.stat": "anon 5000\nactive_file 1000\ninactive_file 2000\n",
}


@pytest.mark.parametrize(("files", "room"), [({}, 102400), (V1, 4000), (V2, 4000)])
def test_room_is_the_tightest_limit_shared_among_local_ranks(tmp_path, monkeypatch, files, room):
    for name, text in {"proc/meminfo": "MemAvailable: 100 kB\n", **files}.items():
        file = tmp_path / name.replace("PID", str(os.getpid()))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text.replace("ROOT", str(tmp_path)))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    assert cache_room(tmp_path / "proc") == room / 4


def test_this_machine_reports_its_room():
    assert 0 < cache_room() <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
