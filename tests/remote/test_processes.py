"""Workers, forks and exits, while bytes are on their way."""

import os
import subprocess
import sys

import pytest
from torch.utils.data import DataLoader

from dlstore import ArenaDataset, Loader, Sampler, collate
from tests.remote import servers
from tests.remote.stores import SIZE, labels_of, write


def as_lists(samples):
    return {key: [sample[key] for sample in samples] for key in samples[0]}


@pytest.mark.parametrize("start", ["fork", "forkserver", "spawn"])
def test_workers_share_the_cache_the_keys_and_the_counts(tls_bucket, tmp_path, monkeypatch, start):
    write(tmp_path / "set", 60, shard_size="1MB")
    url = tls_bucket.put(tmp_path / "set", "set")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    keys = {"key": servers.KEY, "secret": servers.SECRET}
    workers = {"num_workers": 1, "multiprocessing_context": start}

    ds = ArenaDataset(url, storage_options=keys, cache=False)
    stock = DataLoader(ds[:40], 8, shuffle=True, collate_fn=collate, **workers)
    assert sorted(labels_of(stock)) == list(range(40))
    assert 40 * SIZE < ds.stats()["bytes_fetched"] < 1.2 * 40 * SIZE
    own = Loader(ds, 8, shuffle=True, collate_fn=as_lists, **workers)
    assert sorted(labels_of(own)) == list(range(60))
    assert 60 * SIZE < ds.stats()["bytes_fetched"] < 1.2 * 60 * SIZE


def test_a_sampler_reads_ahead_for_the_stock_loaders_workers(web):
    write(web.root / "a.dls", 100, shuffle=True)
    ds = ArenaDataset(web.url + "a.dls")
    sampler = Sampler(ds, "block", window="2MiB")
    # A forkserver would have the cache folder of the test that started it.
    workers = {"num_workers": 2, "multiprocessing_context": "fork"}
    stock = DataLoader(ds, 8, sampler=sampler, collate_fn=collate, **workers)
    assert sorted(labels_of(stock)) == list(range(100))
    assert ds.stats()["bytes_fetched"] < 1.1 * 100 * SIZE


FORKS = """
import os, random, sys, threading, time, warnings, dlstore
from tests.remote.stores import is_right
from dlstore import Loader
warnings.simplefilter("ignore")
ds = dlstore.ArenaDataset(sys.argv[1], cache_size="2MiB")

def read_on():
    while True:
        for _ in Loader(ds, 4, shuffle=True, output="numpy"):
            pass

threading.Thread(target=read_on, daemon=True).start()
for turn in range(15):
    time.sleep(random.random() / 50)
    if not (child := os.fork()):
        again = dlstore.ArenaDataset(sys.argv[1])
        os._exit(0 if is_right(ds[turn]) and is_right(again[-turn]) else 1)
    assert os.waitpid(child, 0)[1] == 0
"""


def test_a_fork_or_an_exit_at_any_moment(tls_bucket, tmp_path):
    write(tmp_path / "set", 100, shard_size="1MB")
    environment = os.environ | {
        "AWS_ENDPOINT_URL": tls_bucket.endpoint.replace("127.0.0.1", "localhost")
    }
    command = [sys.executable, "-c", FORKS, tls_bucket.put(tmp_path / "set", "set")]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=500)
    assert (result.returncode, result.stderr) == (0, "")


EXITING = """
import atexit, pickle, sys, threading
is_exiting = threading.Event()
atexit.register(lambda: (is_exiting.set(), thread.join()))
import dlstore
ds = pickle.loads(pickle.dumps(dlstore.ArenaDataset(sys.argv[1])))  # which has no address yet
thread = threading.Thread(target=lambda: is_exiting.wait() and ds[1], daemon=True)
thread.start()
"""


def test_a_daemon_thread_that_reads_during_the_exit_prints_nothing(web):
    write(web.root / "a.dls", 3)
    command = [sys.executable, "-c", EXITING, web.url + "a.dls"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=500)
    assert (result.returncode, result.stderr) == (0, "")


def test_importing_loads_neither_libcurl_nor_a_provider():
    code = "import dlstore, sys; print(open('/proc/self/maps').read(), *sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "dlstore._core" in loaded and "libcurl" not in loaded and "botocore" not in loaded
