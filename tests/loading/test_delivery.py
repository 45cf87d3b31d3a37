"""`pin_memory=` and `device=`, with a recorder in CUDA's place. tests/gpu has the real thing."""

import contextlib
import inspect
import re
import threading
from pathlib import Path

import pytest
import torch

import dlstore
from dlstore import ArenaDataset, Loader, ops
from dlstore.loader import cuda
from tests.loading.devices import moved_tensors, odd_batch
from tests.loading.helpers import labels_of

META = torch.device("meta")


class Recorder:
    """Its GPU is torch's meta device. Each call notes its name, its thread and its subject."""

    def __init__(self):
        self.calls, self._local = [], threading.local()

    def _note(self, name, subject=None):
        self.calls.append((name, threading.get_ident(), subject))
        return subject

    def subjects(self, name):
        return [subject for called, _, subject in self.calls if called == name]

    def count(self):
        return 1

    def resolve(self, device):
        return self._note("resolve", META)

    def side_stream(self, device):
        return self._note("side_stream", "side")

    @contextlib.contextmanager
    def using(self, device, stream=None):
        self._local.stream = stream
        yield
        del self._local.stream

    def pinned(self, shape, dtype):
        return self._note("pinned", torch.empty(shape, dtype=dtype))

    def pin(self, tensor):
        assert hasattr(self._local, "stream")
        return self._note("pin", tensor)

    def copy(self, tensor, device):
        assert self._local.stream == "side"
        return self._note("copy", tensor.to(device))

    def record_event(self, stream):
        assert stream == self._local.stream == "side"
        return self._note("record_event", object())

    def wait_for(self, event, device):
        self._note("wait_for", event)
        return "current"

    def record_stream(self, tensor, stream):
        assert stream == "current"
        self._note("record_stream", tensor)


@pytest.fixture
def gpu(monkeypatch):
    recorder = Recorder()
    for name, value in vars(cuda).items():
        if callable(value) and getattr(inspect.unwrap(value), "__module__", "") == cuda.__name__:
            monkeypatch.setattr(cuda, name, getattr(recorder, name))
    monkeypatch.setattr(
        torch.Tensor, "pin_memory", lambda tensor: recorder.pin(tensor)
    )  # PackedSequence calls it
    return recorder


@pytest.mark.parametrize("options", [{}, {"num_workers": 0}, {"num_workers": 2}], ids=str)
def test_each_batch_is_pinned_copied_awaited_and_recorded_in_that_order(gpu, options):
    ds = ArenaDataset.from_records(range(12))
    loader = Loader(ds, 4, collate_fn=odd_batch, device="cuda", **options)
    assert not gpu.calls
    for batch in loader:
        calls, me = list(gpu.calls), threading.get_ident()
        places = {(name, id(subject)): at for at, (name, _, subject) in enumerate(calls)}
        event, tensors = gpu.subjects("wait_for")[-1], moved_tensors(batch)
        recorded, awaited = places["record_event", id(event)], places["wait_for", id(event)]
        assert places["copy", id(tensors[0])] < recorded < awaited
        assert all(tensor.is_meta for tensor in tensors)
        assert all(places["record_stream", id(tensor)] > awaited for tensor in tensors)
        sender = [name for name, thread, _ in calls[:recorded] if thread == calls[recorded][1]]
        assert sender[-1] == "copy" and "pin" in sender
        on_the_callers = ("resolve", "side_stream", "wait_for", "record_stream")
        assert {thread for name, thread, _ in calls if name in on_the_callers} == {me}
    assert len(gpu.subjects("wait_for")) == 3


def test_there_is_one_stream_for_each_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: object())
    streams = [cuda.side_stream(torch.device("cuda", index)) for index in (61, 62, 61)]
    cuda.side_stream.cache_clear()
    assert streams[0] is streams[2] is not streams[1]


def test_no_other_file_of_the_loader_calls_cuda():
    files = (Path(dlstore.__file__).parent / "loader").rglob("*.py")
    calls = r"torch\.cuda|pin_memory=True|\.record_event\(\)|\.wait_event"
    assert [path.name for path in files if re.search(calls, path.read_text())] == ["cuda.py"]


def test_stored_fields_are_gathered_straight_into_pinned_memory(ds, gpu):
    recipe = {"image": [ops.ToTensor(), ops.ToDtype(torch.bfloat16)]}
    found = list(Loader(ds, 300, ops=recipe, pin_memory=True))
    pinned = set(map(id, gpu.subjects("pinned")))
    assert {id(tensor) for batch in found for tensor in batch} == pinned
    assert not gpu.subjects("side_stream")
    torch.testing.assert_close(found, list(Loader(ds, 300, ops=recipe)))


def test_without_a_gpu_pinning_warns_and_cuda_fails(ds, monkeypatch):
    monkeypatch.setattr(cuda, "count", lambda: 0)
    with pytest.warns(UserWarning, match="no GPU"):
        assert labels_of(Loader(ds, 400, pin_memory=True)) == list(range(1000))
    with pytest.raises(RuntimeError, match="CUDA has 0 devices"):
        Loader(ds, 4, device="cuda")


def test_batches_arrive_on_another_kind_of_device():
    (batch,) = Loader(range(4), 4, collate_fn=odd_batch, device="meta")
    assert all(tensor.is_meta for tensor in moved_tensors(batch))
    ds = ArenaDataset.from_records([{"x": torch.ones(i), "y": i, "name": "a"} for i in range(4)])
    (batch,) = Loader(ds, 4, device="meta")
    assert all(tensor.is_meta for tensor in (batch["y"], *batch["x"]))
    assert batch["name"] == ["a"] * 4


def test_tensors_that_cannot_be_moved_get_a_warning():
    class Holder:
        def __init__(self, samples):
            self.tensor = torch.tensor(samples)

    with pytest.warns(UserWarning, match=r"tensors in a Holder stay.*to\(device\)"):
        list(Loader(range(4), 4, collate_fn=Holder, device="meta"))
