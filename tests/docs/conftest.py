"""Small real files under the names that the manual's samples use."""

import gzip
import io
import json
import pickle
import struct
import tarfile

import lmdb
import numpy as np
import pytest
from PIL import Image

import dlstore
from tests.sources.written.make import HERE as WRITTEN

CLASSES = ("cat", "dog", "hen")
DATASET_MODULE = """
class TrainSet:
    def __len__(self):
        return 20

    def __getitem__(self, index):
        return {"id": index}
"""


def photo(seed):
    pixels = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(pixels).resize((400, 300))


def jpeg(seed):
    photo(seed).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data.encode() if isinstance(data, str) else data)


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    write(path, gzip.compress(header + array.astype(np.uint8).tobytes()))


def write_lmdb(path):
    keys = [b"%d" % i for i in range(6)]
    with lmdb.open(str(path)) as db, db.begin(write=True) as transaction:
        for i, key in enumerate(keys):
            transaction.put(key, pickle.dumps((jpeg(i), i % 3)))
        transaction.put(b"__keys__", pickle.dumps(keys))
        transaction.put(b"__len__", pickle.dumps(len(keys)))


def write_tar(path, keys):
    with tarfile.open(path, "w") as tar:
        for key in keys:
            for extension, data in (("jpg", jpeg(key)), ("cls", b"%d" % (key % 3))):
                member = tarfile.TarInfo(f"{key}.{extension}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))


def write_annotated(root):
    photo(0).quantize(5).save(mask := io.BytesIO(), "PNG")
    for name in ("VOC2012/SegmentationClass/1", "cityscapes/gtFine/train/ulm/1_gtFine_labelIds"):
        write(root / f"{name}.png", mask.getvalue())
    for name in ("VOC2012/JPEGImages/1.jpg", "cityscapes/leftImg8bit/train/ulm/1_leftImg8bit.png"):
        write(root / name, jpeg(0))
    write(root / "coco/val2017/1.jpg", jpeg(0))
    thing = {"category_id": 1, "bbox": [9, 9, 90, 90], "segmentation": [[9, 9, 99, 9, 9, 99]]}
    coco = {"images": [{"id": 1, "file_name": "1.jpg"}], "annotations": [thing | {"image_id": 1}]}
    write(root / "coco/annotations/instances_val2017.json", json.dumps(coco))


def write_damaged(path):
    dlstore.build((bytes([i]) * 4096 for i in range(50)), path, quiet=True).close()
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    """What a reader brings."""
    root = tmp_path_factory.mktemp("sources")
    for i in range(12):
        write(root / f"imagenet/train/{CLASSES[i % 3]}/{i}.jpg", jpeg(i))
    for i, name in enumerate(CLASSES):
        write(root / f"imagenet/val/{name}/{i}.jpg", jpeg(i))
        write(root / f"photos/{name}.jpg", jpeg(i))
    write(root / "labels.csv", "path,label\ncat.jpg,0\ndog.jpg,1\nhen.jpg,2\n")
    labels = np.arange(300) % 10
    shapes = np.random.default_rng(0).integers(0, 256, (10, 28, 28))
    for split in ("train", "t10k"):
        write_idx(root / f"{split}-images-idx3-ubyte.gz", shapes[labels])
        write_idx(root / f"{split}-labels-idx1-ubyte.gz", labels)
    write(root / "train.bin", np.arange(5000, dtype=np.uint16).tobytes())
    write(root / "tokenised.jsonl", json.dumps({"input_ids": [5, 6], "labels": [-100, 6]}))
    for name in ("web", "code"):
        texts = (f"{name} " * count for count in range(200))
        write(root / f"{name}.jsonl", "\n".join(json.dumps({"text": text}) for text in texts))
    for path in WRITTEN.glob("megatron/a_text_document.*"):
        write(root / f"corpus_text_document{path.suffix}", path.read_bytes())
    write(root / "annotations.json", json.dumps([{"id": 1}]))
    write(root / "my_project/data.py", DATASET_MODULE)
    write(root / "train.py", "sum(range(10**7))")
    write_lmdb(root / "train.lmdb")
    write_tar(root / "shard-000.tar", range(3))
    write_tar(root / "shard-001.tar", range(3, 6))
    write_annotated(root)
    write_damaged(root / "damaged.dls")
    return root


@pytest.fixture(scope="session")
def stores(tmp_path_factory, sources):
    """What a page takes as built, unless it shows how."""
    root = tmp_path_factory.mktemp("stores")
    for name, source in {
        "train.dls": sources / "imagenet/train",
        "mnist.dls": sorted(sources.glob("train-*-ubyte.gz")),
    }.items():
        dlstore.build(source, root / name, quiet=True).close()
    return root
