"""Cold reads give the same results through io_uring, through threads, and unmapped."""

import errno
import time

import numpy as np
import pytest

from dlstore import ArenaDataset
from tests.store.helpers import cached_pages, evict, run_python, write

# The engine is chosen once per process, so each case is a program.
PRELUDE = """
    import ctypes, os, sys
    import numpy as np
    import dlstore
    from tests.store.helpers import assert_same, cached_pages, evict, stacked
    from tests.store.test_engines import make_records, wait_until

    path, records = sys.argv[1], make_records()
    order = np.random.default_rng(0).permutation(len(records))
"""

READ_COLD = """
    for io in ("mmap", "read"):
        for way in ("batch", "getitems", "prefetch", "index"):
            evict(path)
            with dlstore.ArenaDataset(path, io=io) as dataset:
                expected = [records[i] for i in order]
                if way == "batch":
                    assert_same(dataset.batch(order), stacked(expected))
                elif way == "getitems":
                    assert_same(list(dataset.__getitems__(order.tolist())), expected)
                else:
                    dataset.prefetch(order if way == "prefetch" else [])
                    assert_same([dataset[i] for i in order], expected)
    print(dlstore.io_backend())
"""

REFUSE_SYSTEM_CALL = """
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    allow, fail_with = ctypes.c_uint32(0x7FFF0000), 0x00050000
    rules = ctypes.c_void_p(seccomp.seccomp_init(allow))
    call = seccomp.seccomp_syscall_resolve_name(sys.argv[2].encode())
    assert seccomp.seccomp_rule_add(rules, fail_with | int(sys.argv[3]), call, 0) == 0
    assert seccomp.seccomp_load(rules) == 0
"""

ENGINES = pytest.mark.parametrize("engine", ["io_uring", "threads"])


def make_records():
    """Half noise and half zeros, so that lz4 shrinks them but they still span pages."""
    rng = np.random.default_rng(0)
    return [(np.pad(rng.integers(256, size=9000, dtype="u1"), (0, 9000)), i) for i in range(400)]


def wait_until(condition):
    for _ in range(12_000):
        if condition():
            return
        time.sleep(0.01)
    assert condition()


def run_on(engine, program, *arguments):
    chosen = {"io_uring": "", "threads": "threads"}[engine]
    return run_python(PRELUDE + program, *arguments, DLSTORE_IO=chosen, OPENBLAS_NUM_THREADS="1")


@pytest.fixture
def store(disk_folder):
    return write(disk_folder / "data.dls", make_records())


@ENGINES
def test_cold_reads(disk_folder, compression, engine):
    store = write(disk_folder / "data.dls", make_records(), compression=compression)
    assert run_on(engine, READ_COLD, store) == engine


@pytest.mark.parametrize(
    ("call", "number"),
    [
        ("io_uring_setup", errno.EPERM),
        ("io_uring_setup", errno.ENOSYS),
        ("io_uring_setup", errno.ENOMEM),
        ("io_uring_enter", errno.EPERM),
    ],
)
def test_threads_take_over_silently_where_io_uring_is_refused(store, call, number):
    assert run_on("io_uring", REFUSE_SYSTEM_CALL + READ_COLD, store, call, number) == "threads"


def test_prefetch_sweeps_a_file_of_which_it_wants_pieces_everywhere(disk_folder):
    store = write(disk_folder / "small.dls", [np.full(1000, i, np.int8) for i in range(100)] * 160)
    evict(store)
    with ArenaDataset(store) as dataset:
        dataset.prefetch(range(0, len(dataset), 20))
        wait_until(lambda: cached_pages(store).mean() > 0.99)
        assert dataset[-1].tolist() == [99] * 1000


@ENGINES
def test_prefetch_brings_in_the_records_asked_for_and_not_the_file(store, engine):
    program = """
    content = open(path, "rb").read()
    starts = [content.index(records[i][0].tobytes()) for i in order[:20]]
    pages = [(start + at) // os.sysconf("SC_PAGE_SIZE") for start in starts for at in (0, 17_999)]
    evict(path)
    dataset = dlstore.ArenaDataset(path)
    dataset.prefetch(order[:20])
    wait_until(lambda: cached_pages(path)[pages].all())
    print(cached_pages(path).mean())
    """
    assert float(run_on(engine, program, store)) < 0.5


@ENGINES
def test_forking_closing_and_exiting_with_reads_in_flight(store, engine):
    program = """
    import warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    evict(path)
    dataset = dlstore.ArenaDataset(path)
    for part in np.split(order, 20):
        dataset.prefetch(part)
        child = os.fork()
        assert_same(dataset.batch(part), stacked([records[i] for i in part]))
        if child == 0:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    dataset.close()
    for _ in range(10):
        os.posix_fadvise(os.open(path, os.O_RDONLY), 0, 0, os.POSIX_FADV_DONTNEED)
        with dlstore.ArenaDataset(path) as dataset:
            dataset.prefetch(order)
    dlstore.ArenaDataset(path).prefetch(order)
    print(dlstore.io_backend())
    """
    assert run_on(engine, program, store) == engine


def test_a_scalar_column_does_not_read_the_records(store):
    evict(store)
    assert list(ArenaDataset(store).column(1)) == list(range(400))
    assert cached_pages(store).mean() < 0.1


def test_unmapped_reading_keeps_records_out_of_the_page_tables(store):
    dataset = ArenaDataset(store, io="read")
    samples = [*dataset, dataset.batch(range(400)), dataset.buffer(3, 0)]
    with open("/proc/self/smaps") as smaps:
        mappings = smaps.read().split(str(store))[1:]
    resident = sum(int(mapping.partition("Rss:")[2].split()[0]) * 1024 for mapping in mappings)
    assert len(samples) == 402 and resident < store.stat().st_size / 20
