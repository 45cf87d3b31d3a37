"""Small PyTorch jobs that each have one fault, and an option that cures it.

    python -m benchmarks.scenarios._doctor_jobs JOB [OPTION=VALUE ...]

A job says "ready" once it is warm. It then answers each line of input with the samples a second
since the last line, and ends with its input.
"""

import ast
import os
import resource
import select
import signal
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import psutil
import torch
from torch.utils.data import DataLoader, Dataset


class Samples(Dataset):
    def __init__(self, load, count=100_000):
        self.load, self.count = load, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.load(index)


def gpu_step(seconds):
    """To the CPU, a training step on a GPU is a wait."""
    return lambda batch: time.sleep(seconds)


def train(loader, step, warm_up=0.3):
    def steps():
        while True:
            for batch in loader:
                step(batch)
                yield loader.batch_size

    running = steps()
    next(running)
    since = time.perf_counter()
    while time.perf_counter() - since < warm_up:
        next(running)
    signal.alarm(0)
    print("ready", flush=True)
    samples, since = 0, time.perf_counter()
    for count in running:
        samples += count
        if select.select([0], [], [], 0)[0]:
            if not os.read(0, 100):
                return
            print(samples / (time.perf_counter() - since), flush=True)
            samples, since = 0, time.perf_counter()


def stock(dataset, batch_size, workers=2, **options):
    options = {"shuffle": "sampler" not in options, "persistent_workers": True, **options}
    return DataLoader(dataset, batch_size, num_workers=workers, **options)


def image(index):
    return torch.full((3, 32, 32), index / 7), index % 10


def healthy():
    train(stock(Samples(image), 64), gpu_step(0.01))


def healthy_on_dlstore(store):
    import dlstore

    dataset = dlstore.ArenaDataset(store)
    loader = stock(dataset, 256, sampler=dlstore.Sampler(dataset), collate_fn=dlstore.collate)
    train(loader, gpu_step(0.01))


def healthy_on_loader(store):
    import dlstore

    train(dlstore.Loader(dlstore.ArenaDataset(store), 256, shuffle=True), gpu_step(0.002))


def annotations(arena=False):
    records = (
        {"file": f"{i:012d}.jpg", "box": [i / 2, i / 3, i / 5, i / 7], "label": i % 90}
        for i in range(500_000)
    )
    if arena:
        import dlstore

        records = dlstore.ArenaDataset.from_records(records)
    else:
        records = list(records)
    dataset = Samples(lambda i: sum(records[i]["box"]) + len(records[i]["file"]), len(records))
    train(stock(dataset, 1024), gpu_step(0.005), warm_up=1)


def volumes(reuse=False):
    """Each sample passes through a temporary too large for malloc to keep."""
    scan = torch.ones(224, 224, 224, dtype=torch.uint8)
    buffer = torch.empty(scan.shape)

    def load(index):
        volume = buffer.copy_(scan) if reuse else scan.float()
        return volume[::8, ::8, ::8].clone()

    train(stock(Samples(load), 2), gpu_step(0.01))


def mapped_file(path):
    rows = np.memmap(path, np.uint8, "r").reshape(-1, 1 << 17)
    rows[:, ::4096].sum()  # an earlier epoch, which leaves in the page cache what fits
    train(stock(Samples(lambda i: int(rows[i, ::64].sum()), len(rows)), 256), gpu_step(0.01))


def loose_files(folder):
    paths = sorted(Path(folder).iterdir())
    train(stock(Samples(lambda i: len(paths[i].read_bytes()), len(paths)), 16, 4), gpu_step(0.02))


def packed_files(store):
    import dlstore

    dataset = dlstore.ArenaDataset(store, transform=len)
    sampler = dlstore.Sampler(dataset, shuffle="block", window="64MiB")
    train(stock(dataset, 16, 4, sampler=sampler), gpu_step(0.02), warm_up=1)


def large_records(path):
    size, file = 4 << 20, os.open(path, os.O_RDONLY)
    dataset = Samples(lambda i: len(os.pread(file, size, i * size)), os.stat(file).st_size // size)
    train(stock(dataset, 1, 1, shuffle=False), gpu_step(0.01))


def patch(index):
    y, x = divmod(index % 256, 16)
    return np.s_[y * 64 : y * 64 + 64, x * 64 : x * 64 + 64]


def zarr_patches(path):
    import zarr

    array = zarr.open_array(path, mode="r")
    train(stock(Samples(lambda i: array[patch(i)]), 32), gpu_step(0.005))


def stored_patches(path):
    import dlstore

    dataset = dlstore.ArenaDataset(path)
    train(stock(Samples(lambda i: dataset.read(0, "field", patch(i))), 32), gpu_step(0.005))


def numpy_products():
    matrix = np.ones((256, 256), np.float32)
    train(stock(Samples(lambda i: (matrix @ matrix)[0]), 8, 4), gpu_step(0.005))


def torch_filters(threads):
    # Made by NumPy: once a parent has used its OpenMP pool, a forked worker hangs on using its own.
    frame = torch.from_numpy(np.ones((3, 256, 256), np.float32))
    result = torch.empty_like(frame)
    dataset = Samples(lambda i: torch.sin(frame, out=result).sum())
    loader = stock(dataset, 32, worker_init_fn=lambda _: torch.set_num_threads(threads))
    train(loader, gpu_step(0.005))


def opencv_filters(threads):
    import cv2

    frame = np.ones((1024, 1024, 3), np.uint8)
    dataset = Samples(lambda i: cv2.GaussianBlur(frame, (15, 15), 0)[0].copy())
    train(stock(dataset, 2, worker_init_fn=lambda _: cv2.setNumThreads(threads)), gpu_step(0.005))


def tiny_epochs(persistent=False):
    dataset = torch.utils.data.TensorDataset(torch.ones(256, 3, 32, 32))
    loader = stock(dataset, 32, persistent_workers=persistent)
    train(loader, gpu_step(0.01))


def augment(sample):
    """Pure Python, as hand-written augmentations often are."""
    return sample * (sum(i * i for i in range(4000)) % 7)


def busy_loop(augment_in_workers=False):
    def step(batch):
        if not augment_in_workers:
            torch.stack([augment(sample) for sample in batch])
        time.sleep(0.002)

    prepare = augment if augment_in_workers else lambda sample: sample
    train(stock(Samples(lambda i: prepare(torch.ones(16))), 128), step)


def heavy_samples(workers=2, pinned=False, precomputed=False):
    done = augment(torch.ones(16))
    dataset = Samples(lambda i: done if precomputed else augment(torch.ones(16)))
    cpus = sorted(os.sched_getaffinity(0))[: 1 if pinned else None]
    loader = stock(dataset, 64, workers, worker_init_fn=lambda _: os.sched_setaffinity(0, cpus))
    train(loader, gpu_step(0.003))


def large_batches(prefetch):
    dataset = Samples(lambda i: torch.ones(1 << 18))
    train(stock(dataset, 8, prefetch_factor=prefetch), gpu_step(0.05))


def kept_labels(clone=False):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    labels = []

    def step(batch):
        if len(labels) < 200:
            labels.append(batch[1].clone() if clone else batch[1])
        else:
            time.sleep(0.01)

    train(stock(Samples(image), 8), step, warm_up=0.6)


def data_in_memory(mebibytes):
    """That much with the imports, whose size depends on the build of torch."""
    usage = psutil.Process().memory_info()
    rows = np.ones((((mebibytes << 20) - usage.rss + usage.shared) // 4096, 4096), np.uint8)
    train(stock(Samples(lambda i: rows[i].copy(), len(rows)), 64), gpu_step(0.01))


if __name__ == "__main__":
    signal.alarm(60)  # a job that hangs before it is ready must not hang the benchmark
    warnings.filterwarnings("ignore", "This DataLoader will create")
    name, *options = sys.argv[1:]
    pairs = (option.split("=", 1) for option in options)
    globals()[name](**{key: ast.literal_eval(value) for key, value in pairs})
