"""Mappings, named tuples and dataclasses are stored as plain dicts and tuples."""

import io
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pytest
from PIL import Image
from transformers import BatchEncoding

import dlstore
from dlstore import ArenaDataset, ImageFile, Writer


class Pair(NamedTuple):
    left: Any
    right: Any


@dataclass(frozen=True, slots=True)
class Sample:
    value: Any
    label: int = 3


def reordered(**items):
    found = OrderedDict(items)
    found.move_to_end(next(iter(items)))
    return found


LARGE = np.arange(50_000)
CASES = [
    (BatchEncoding({"input_ids": [1, 2], "mask": LARGE}), {"input_ids": [1, 2], "mask": LARGE}),
    (reordered(a=1, b=2), {"b": 2, "a": 1}),
    (defaultdict(list, a=[1]), {"a": [1]}),
    (MappingProxyType({Pair(1, 2): "key"}), {(1, 2): "key"}),
    (Pair(b"mode", b"data"), (b"mode", b"data")),
    (Sample(LARGE), {"value": LARGE, "label": 3}),
    ([Pair(Sample(OrderedDict(a=Pair(1, 2))), 0)], [({"value": {"a": (1, 2)}, "label": 3}, 0)]),
]


@pytest.mark.parametrize(("given", "plain"), CASES)
def test_the_store_equals_that_of_plain_records(tmp_path, given, plain):
    for name, record in [("given", given), ("plain", plain)]:
        with Writer(tmp_path / name) as writer:
            writer.extend([record, {"inside": record}])
    assert (tmp_path / "given").read_bytes() == (tmp_path / "plain").read_bytes()
    assert repr(ArenaDataset(tmp_path / "given")[0]) == repr(plain)


def test_names_and_kinds_see_through_them(tmp_path):
    kinds = {("left", "value"): "xyxy"}
    with Writer(tmp_path / "a.dls", names=Pair._fields, kinds=kinds) as writer:
        writer.add(Pair(Sample(np.zeros((2, 4))), 7))
        with pytest.raises(ValueError, match="cannot be 'xyxy'"):
            writer.add(Pair(Sample(np.zeros((2, 3))), 8))
    assert ArenaDataset(tmp_path / "a.dls").column("right").tolist() == [7]
    assert len(ArenaDataset.from_records([Sample(np.zeros(4))], kinds={"value": "xyxy"})) == 1


@pytest.mark.parametrize("workers", [0, 1])
def test_build_finds_the_images_in_them(tmp_path, workers):
    Image.new("RGB", (40, 60)).save(file := io.BytesIO(), "JPEG")
    records = [Sample(defaultdict(lambda: 0, photo=ImageFile(file.getvalue())))]
    ds = dlstore.build(records, tmp_path / "a.dls", short_side=20, workers=workers, quiet=True)
    assert ds[0]["value"]["photo"].size == (20, 30)


def test_faults_in_them_are_refused_with_their_place(tmp_path):
    loop = OrderedDict()
    loop["again"] = Sample(loop)
    with Writer(tmp_path / "a.dls") as writer:
        with pytest.raises(TypeError, match=r"record 0, at \['value'\]\[1\]: type set"):
            writer.add(Sample(Pair(0, {1})))
        with pytest.raises(TypeError, match="dataclass cannot be a key"):
            writer.add({(0, Sample(1)): 2})
        with pytest.raises(TypeError, match="type type cannot"):
            writer.add(Sample)
        with pytest.raises(ValueError, match="contains itself"):
            writer.add(loop)
        writer.add(1)
    assert list(ArenaDataset(tmp_path / "a.dls")) == [1]
