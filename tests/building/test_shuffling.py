import itertools
import os
from collections import Counter

import numpy as np
import pytest

from dlstore.building import shuffling
from dlstore.building.shuffling import ShuffleKeys
from dlstore.dataset import reader_of
from tests.building.helpers import build, image_folder


def test_a_shuffle_keeps_every_record_and_depends_on_the_seed(tmp_path):
    first, again, other = (
        build(range(1000), tmp_path / f"{n}.dls", shuffle=True, seed=seed)
        for n, seed in enumerate([1, 1, 2])
    )
    assert sorted(first) == list(range(1000)) != list(first)
    assert list(first) == list(first.source_index) == list(again) != list(other)
    assert sorted(os.listdir(tmp_path)) == ["0.dls", "1.dls", "2.dls"]


def test_the_order_is_pinned(tmp_path):
    assert list(build(range(8), tmp_path / "a.dls", shuffle=True)) == [2, 4, 6, 5, 1, 7, 0, 3]


def test_all_orders_are_equally_likely():
    orders = Counter(tuple(sorted(range(4), key=ShuffleKeys(seed).of)) for seed in range(12_000))
    chi_squared = sum(
        (orders[order] - 500) ** 2 / 500 for order in itertools.permutations(range(4))
    )
    assert chi_squared < 49.7  # The 99.9th percentile for 23 degrees of freedom.


def test_a_sorted_source_mixes_like_a_full_shuffle(tmp_path):
    labels = np.repeat(np.arange(100), 64)
    stored = build(labels, tmp_path / "a.dls", shuffle=True).column()
    distinct = np.mean([len(set(batch)) for batch in stored.reshape(-1, 64)])
    assert distinct == pytest.approx(100 * (1 - 0.99**64), rel=0.02)


def test_the_order_does_not_depend_on_the_size_of_buckets(tmp_path, monkeypatch):
    build(range(2000), tmp_path / "a.dls", shuffle=True)
    monkeypatch.setattr(shuffling, "MAX_BUCKET_RECORDS", 20)
    monkeypatch.setattr(shuffling, "BUCKET_BITS", 2)
    build(range(2000), tmp_path / "b.dls", shuffle=True)
    assert (tmp_path / "a.dls").read_bytes() == (tmp_path / "b.dls").read_bytes()


def test_images_keep_their_names_and_labels(tmp_path):
    root = image_folder(tmp_path / "in", each=10)
    ds = build(root, tmp_path / "a.dls", shuffle=True)
    for index in range(len(ds)):
        image, label = reader_of(ds).stored(index)
        assert (image.data, image._mode) == (
            (root / reader_of(ds).view.core.name(index)).read_bytes(),
            "RGB",
        )
        assert reader_of(ds).view.core.name(index).startswith(ds.classes[label])
