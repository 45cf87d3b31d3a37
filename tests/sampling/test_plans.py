"""The samplers' plans: computed in C, and shared among the processes of a machine."""

import hashlib
import json
import pickle

import numpy as np
import pytest

from dlstore import ArenaDataset, BucketBatchSampler, Sampler, TokenBatchSampler, _core
from dlstore.store import plans

LENGTHS = np.arange(5000) ** 2 % 997
#: Of `samplers`, from before their plans were computed in C. Checkpoints depend on them.
ORDERS = [
    "b0cf16d76486",
    "468bfa2cb88f",
    "aadc678b749c",
    "44869140ece0",
    "c31600c74cc7",
    "a6a54d187b51",
    "a6a54d187b51",
]


class Labelled(list):
    def __init__(self, targets):
        super().__init__(range(len(targets)))
        self.targets = targets


def samplers():
    records, shapes = range(5000), np.c_[LENGTHS + 1, LENGTHS[::-1] + 1]
    yield TokenBatchSampler(records, 3000, LENGTHS, seed=1)
    yield TokenBatchSampler(records, 2**40, LENGTHS**4, max_batch_size=9, shuffle=False, seed=1)
    yield BucketBatchSampler(records, 8, shapes=shapes, seed=1)
    yield Sampler(records, weights=np.float32(LENGTHS / 7), seed=1)
    for labels in (LENGTHS // 90, LENGTHS * 10**6 - 5, LENGTHS.astype(str)):
        yield Sampler(Labelled(labels), weights="balanced", seed=1)


def digest(sampler):
    text = json.dumps([sampler.state_dict(), list(sampler), list(sampler)])
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@pytest.fixture
def sharing(monkeypatch, tmp_path):
    monkeypatch.setenv("DLSTORE_CACHE", str(tmp_path))
    monkeypatch.setattr(plans, "SMALLEST_SHARED", 1)


def test_orders_and_states_stay_as_they_were():
    assert list(map(digest, samplers())) == ORDERS


def test_a_second_rank_computes_nothing(sharing, monkeypatch):
    def weighted():
        return TokenBatchSampler(
            Labelled(LENGTHS % 3), 30.0, LENGTHS / 99, weights="balanced", seed=1
        )

    assert list(map(digest, samplers())) == ORDERS
    first = digest(weighted())
    for name in ("length_buckets", "sort_by_bucket", "balanced_sums"):
        monkeypatch.delattr(_core, name)
    assert list(map(digest, samplers())) == ORDERS
    assert digest(pickle.loads(pickle.dumps(weighted()))) == first


def test_other_columns_of_one_store_get_other_plans(sharing):
    ds = ArenaDataset.from_records({"id": i} for i in range(5000))
    for lengths in (LENGTHS, LENGTHS[::-1].copy()):
        joined = ds.with_columns(length=lengths, label=lengths // 900)
        for weights in (None, "balanced"):
            for batch in TokenBatchSampler(joined, 3000, "length", weights=weights):
                assert len(batch) * lengths[batch].max() <= 3000
        drawn = list(Sampler(joined, weights="balanced"))
        assert np.mean(lengths[drawn] >= 900) == pytest.approx(0.5, abs=0.03)
